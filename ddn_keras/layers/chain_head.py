"""The default model's head for several targets."""

from functools import partial

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.families.joint import Chain
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.layers.arguments import Shape, positive_int
from ddn_keras.layers.density_head import DensityHead
from ddn_keras.layers.member_dense import MemberDense

MAX_TARGETS = 32


@keras.saving.register_keras_serializable("ddn_keras")
class ChainHead(DensityHead):
    """Predicts each target from the features and the earlier targets, with one shared `DensityHead`.

    Its output is its input, `(members, batch, width)`, with the batch first: the context from which every
    target's parameters follow once the earlier targets are known.
    """

    def __init__(self, num_targets: int, width: int, **kwargs: object) -> None:
        self.__dict__.update(num_targets=positive_int("num_targets", num_targets, MAX_TARGETS), width=width)
        super().__init__(**kwargs)  # type: ignore[arg-type]
        if self.censored:
            raise ValueError("Censoring is supported for one target only.")

    def make_parts(self) -> dict[str, keras.Layer]:
        parts = super().make_parts()
        conditioner = partial(MemberDense, self.width, self.members, "silu", dtype=self.dtype_policy)
        return {
            "grid": parts.pop("grid"),
            **parts,
            "conditioner_0": conditioner(),
            "conditioner_1": conditioner(),
            "regression": MemberDense(self.num_targets, self.members, gain=0.0, dtype="float32"),
        }

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.parts["conditioner_0"].build((self.width + 2 * self.num_targets,))
        self.parts["conditioner_1"].build((self.width,))
        self.parts["regression"].build((self.num_targets,))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return ops.cast(ops.transpose(inputs, (1, 0, 2)), "float32")

    def compute_output_spec(self, inputs: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((inputs.shape[-2], self.members, self.width), "float32")

    def family(self, outputs: Tensor, variance: Tensor = None) -> Chain:
        context = ops.transpose(outputs, (1, 0, 2))
        links = self.target_links.links()

        def parameters(target: int, earlier: list[Tensor]) -> Tensor:
            known = ops.zeros((1, 1, 1, self.num_targets))
            if earlier:
                later = [ops.zeros_like(earlier[0])] * (self.num_targets - len(earlier))
                known = ops.stack(earlier + later, axis=-1)
            own, _ = self._condition(context, known, np.array([target]), training=False)
            return self.widened(own, target, variance)

        return Chain(parameters, partial(self.latent_of, variance=variance), links, self.log_weights())

    def given_earlier(self, outputs: Tensor, known: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        context = ops.transpose(outputs, (1, 0, 2))
        parameters, penalty = self._condition(context, known[None, :, None], np.arange(self.num_targets), training)
        return parameters, ops.sum(penalty, axis=-1)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"num_targets": self.num_targets, "width": self.width}

    def _condition(self, context: Tensor, known: Tensor, targets: np.ndarray, training: bool) -> tuple[Tensor, Tensor]:
        """The parameters of `targets`, and their KL terms, given all targets' features `known`, of which each
        reads the earlier ones only. `known` broadcasts with `(members, rows, len(targets), num_targets)`."""
        parts, count = self.parts, self.num_targets
        which = constant(np.eye(count)[targets])
        known = ops.clip(known, -20.0, 20.0) * constant(np.tri(count, k=-1)[targets])
        zeros = ops.zeros_like(known[..., :1] + context[:, :, None, :1])
        batch = (self.members, ops.shape(zeros)[1], ops.shape(zeros)[2])

        def flat(values: Tensor) -> Tensor:
            return ops.reshape(values + zeros, (self.members, -1, values.shape[-1]))

        def unflat(values: Tensor) -> Tensor:
            return ops.cast(ops.reshape(values, (*batch, values.shape[-1])), "float32")

        x = ops.concatenate([flat(context[:, :, None]), flat(known), flat(which)], axis=-1)
        x = parts["conditioner_1"](parts["conditioner_0"](x))
        x = x + ops.cast(flat(context[:, :, None]), x.dtype)

        grid = unflat(parts["grid"](self.seen_by_grid(x)))
        loc = grid[..., :count] + unflat(parts["regression"](self.seen_by_grid(flat(known))))
        own_grid = [ops.sum(values * which, axis=-1, keepdims=True) for values in (loc, grid[..., count:])]

        z, penalty = parts["bottleneck"].encode(x, training)
        tilt = ops.take(self.tilt, targets, axis=1)[:, None]
        logits = unflat(parts["decoder"](z)) + tilt
        log_masses = unflat(parts["partition"](ops.reshape(logits, (self.members, -1, self.num_bins))))
        return ops.concatenate([*own_grid, log_masses], axis=-1), unflat(penalty[..., None])[..., 0]
