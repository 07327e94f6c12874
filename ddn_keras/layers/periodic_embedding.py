"""Learned periodic features, which let a small network follow sharp changes in one column."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Shape, fan_in_uniform, positive_int

SOFT_LIMIT = 8.0  # in standard deviations: a wild value saturates here, rather than swamping the network


@keras.saving.register_keras_serializable("ddn_keras")
class PeriodicEmbedding(keras.Layer):
    """Maps standardised `(batch, features)` to `(members, batch, features * (1 + units))`.

    Each feature is kept, beside `units` learned combinations of waves of learned frequency and phase.

    Args:
        frequency_scales: for each member, the standard deviation of the initial frequencies, in cycles
            a unit. At 0, that member sees the plain features only.
        num_waves: waves for each feature.
        units: combinations for each feature.
        noise: the standard deviation of noise added to the features in training, or one for each member.
        num_chosen: how many features each member embeds, if not all. The output is then their
            `num_chosen * (1 + units)` columns, followed by all the plain features.

    `layer.visible`, `(members, features)`, is a variable of ones; a zero hides a feature from a member.
    `layer.chosen`, `(members, num_chosen)`, holds the positions of the embedded features: at first, the first ones.
    """

    def __init__(
        self,
        frequency_scales: Sequence[float],
        num_waves: int = 16,
        units: int = 4,
        noise: float | Sequence[float] = 0.0,
        num_chosen: int | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.frequency_scales = tuple(float(scale) for scale in frequency_scales)
        self.members = positive_int("len(frequency_scales)", len(self.frequency_scales))
        self.num_waves = positive_int("num_waves", num_waves)
        self.units = positive_int("units", units)
        self.noise = tuple(np.broadcast_to(noise, self.members).astype(float).tolist())
        self.num_chosen = None if num_chosen is None else positive_int("num_chosen", num_chosen)
        self.seed_generator = keras.random.SeedGenerator()
        self.input_spec = keras.InputSpec(ndim=2)

    def build(self, input_shape: Shape) -> None:
        count = positive_int("num_chosen", self.num_chosen or input_shape[-1], input_shape[-1])
        shape = (self.members, count, self.num_waves, 1)
        self.frequencies = self.add_weight(shape, keras.initializers.RandomNormal(stddev=1.0), name="frequencies")
        self.frequencies.assign(np.array(self.frequencies) * np.reshape(self.frequency_scales, (-1, 1, 1, 1)))
        self.phases = self.add_weight(shape, keras.initializers.RandomUniform(0, 1), name="phases")
        shape = (self.members, count, self.units, self.num_waves)
        self.kernel = self.add_weight(shape, fan_in_uniform(self.num_waves, 0.7), name="kernel")
        self.visible = self.add_weight((self.members, input_shape[-1]), "ones", trainable=False, name="visible")
        if self.num_chosen:  # floats, as TensorFlow keeps int32 variables off a GPU
            self.chosen = self.add_weight(shape[:2], "zeros", "float32", trainable=False, autocast=False, name="chosen")
            self.chosen.assign(np.broadcast_to(np.arange(count, dtype="float32"), shape[:2]))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        x = ops.clip(inputs / SOFT_LIMIT, -100, 100)
        x = ops.transpose(SOFT_LIMIT * x * ops.rsqrt(1 + x * x))[None, :, None]  # rows last, which vectorises
        if training and any(self.noise):
            sizes = ops.convert_to_tensor(np.reshape(self.noise, (-1, 1, 1, 1)), self.compute_dtype)
            x += sizes * keras.random.normal(ops.shape(x), dtype=x.dtype, seed=self.seed_generator)
        else:
            x = ops.repeat(x, self.members, axis=0)
        visible = self.visible[:, :, None, None]
        if not self.num_chosen:
            return ops.swapaxes(self._embed(x, visible), 1, 2)
        index = ops.cast(self.chosen, "int32") + inputs.shape[-1] * np.arange(self.members, dtype="int32")[:, None]
        own = (ops.take(ops.reshape(each, (self.members * inputs.shape[-1], 1, -1)), index, 0) for each in (x, visible))
        return ops.swapaxes(ops.concatenate([self._embed(*own), (x * visible)[:, :, 0]], axis=1), 1, 2)

    def _embed(self, x: Tensor, visible: Tensor) -> Tensor:
        """From `(members, features, 1, rows)` to `(members, features * (1 + units), rows)`."""
        lines = ops.concatenate([self.frequencies, self.phases], axis=-1)
        cycles = ops.matmul(lines, ops.concatenate([x, ops.ones_like(x)], axis=2))
        turn = cycles - ops.stop_gradient(ops.floor(cycles)) - 0.5
        waves = 8 * turn * (1 - 2 * ops.abs(turn))  # a sine drawn with parabolas: far cheaper under XLA
        active = ops.convert_to_tensor(np.reshape(self.frequency_scales, (-1, 1, 1, 1)) > 0, self.compute_dtype)
        embedded = ops.matmul(self.kernel * active, waves)
        both = ops.concatenate([x, embedded], axis=2) * visible
        return ops.reshape(both, (self.members, self.kernel.shape[1] * (1 + self.units), -1))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        embedded, plain = (self.num_chosen, input_shape[1]) if self.num_chosen else (input_shape[1], 0)
        return (self.members, input_shape[0], embedded * (1 + self.units) + plain)

    def get_config(self) -> dict[str, object]:
        own = {"frequency_scales": self.frequency_scales, "num_waves": self.num_waves, "units": self.units}
        return super().get_config() | own | {"noise": self.noise, "num_chosen": self.num_chosen}
