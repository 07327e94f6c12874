"""The core of every model: a graph from features to a distribution's parameters, and the likelihood as its loss."""

import json
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import keras
import numpy as np
from keras import ops, tree

from ddn_keras.data.reader import Features, Scaled
from ddn_keras.data.summary import Summary
from ddn_keras.distributions.families.joint import Family, marginals
from ddn_keras.distributions.families.observed import Latents
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.runtime import check_runtime
from ddn_keras.distributions.support import Scaling, Support
from ddn_keras.distributions.tensors import Tensor, Tensors
from ddn_keras.layers import Standardize
from ddn_keras.layers.arguments import positive_int
from ddn_keras.layers.density_head import RowLosses
from ddn_keras.models import building, replicas

Options: TypeAlias = dict[str, Any]  # a model's own arguments, as JSON values
Network: TypeAlias = tuple[keras.KerasTensor, dict[str, keras.Layer]]


class DensityGraph(keras.Model):
    """See `DensityModel`. A subclass supplies the methods that are left open here."""

    max_targets = 2
    members = 1
    censored = False
    point_cost = 1  # see `Runner`
    target_scaler: Standardize

    def __init__(
        self,
        num_features: int | None,
        num_targets: int,
        options: Options,
        encoder: keras.Model | None = None,
        scale_features: bool | None = None,
        learning_rate: float | None = None,
        jit_compile: bool | str = "auto",
        seed: int | None = None,
        dtype: str | None = None,
        name: str | None = None,
    ) -> None:
        check_runtime()
        if positive_int("num_targets", num_targets) > self.max_targets:
            hint = " The default preset of `build_ddn` takes more." if self.max_targets < 3 else ""
            raise ValueError(f"This model takes at most {self.max_targets} target(s). Received: {num_targets}.{hint}")
        encoder = building.as_model(encoder)
        inputs = building.make_inputs(num_features, encoder)
        scale_features = building.decide_scaling(scale_features, inputs, encoder)
        with building.building(seed, dtype):
            feature_scaler = Standardize(name="standardize") if scale_features else None
            scaled = feature_scaler(inputs) if feature_scaler else inputs
            features = scaled if encoder is None else keras.layers.Flatten()(encoder(scaled))
            outputs, parts = self.network(features, num_targets, encoder is not None, options)
            super().__init__(inputs=inputs, outputs=outputs, name=name)
        self.parts = parts
        self.encoder = encoder
        self.feature_scaler = feature_scaler
        self.num_targets = num_targets
        self.nll_metric = keras.metrics.Mean(name="nll")
        self.kl_metric = keras.metrics.Mean(name="kl")
        # Functions, as Keras would track and save a dict or a model that it found in an attribute.
        self._arguments = lambda: {"num_features": num_features, "scale_features": scale_features} | options
        self._from_scaled = keras.Model(scaled, outputs).call if feature_scaler else None
        self.compile(self.default_optimizer(learning_rate), jit_compile=jit_compile)

    @classmethod
    def network(cls, features: keras.KerasTensor, num_targets: int, encoded: bool, options: Options) -> Network:
        """The symbolic outputs, and by name the layers that the other methods need, as `self.parts`."""
        raise NotImplementedError

    def family(self, outputs: Tensor, variance: Tensor = None) -> Family:
        """The distributions of the scaled targets. See `DensityHead.family` for `variance`."""
        raise NotImplementedError

    def row_losses(self, outputs: Tensor, targets: Tensors, training: bool) -> RowLosses:
        """`targets` are `Targets`, or for the default model also `Latents`."""
        raise NotImplementedError

    def adapt_to(self, summary: Summary) -> None:
        """Sets the scaling of features and targets."""
        raise NotImplementedError

    def default_optimizer(self, learning_rate: float | None) -> keras.Optimizer:
        raise NotImplementedError

    def scale_targets(self, y: Tensor) -> Targets:
        """For a training loop of the user's own, whose targets are tensors in their own units."""
        scaled = self.target_scaler.call(ops.reshape(ops.cast(y, "float32"), (-1, self.num_targets)))
        return Targets(scaled, scaled)

    def mix_members(self, log_likelihoods: Tensor) -> Tensor:
        return log_likelihoods

    @property
    def supports(self) -> Sequence[Support]:
        """Which values each target can take."""
        return [Support()] * self.num_targets

    @property
    def adapted(self) -> bool:
        return bool(self.target_scaler.get_statistics()[1].all())

    def scalings(self) -> list[Scaling]:
        offsets, scales = self.target_scaler.get_statistics().tolist()
        return [Scaling(*target) for target in zip(offsets, scales, self.supports, strict=True)]

    def row_cost(self) -> int:
        """A rough count of the floats that the network needs for one row."""
        return 16 * int(np.prod(self.output.shape[1:]))

    def architecture(self, with_supports: bool = True) -> str:
        """Equal for two models without an `encoder` that differ only in the values of their variables.

        Functions of `Latents` alone can be shared more widely: they do not depend on the supports.
        """
        frozen = [layer.trainable for layer in self.layers]  # it orders the weights
        arguments = self.arguments() | {"supports": [each.structure() for each in self.supports if with_supports]}
        return json.dumps([type(self).__name__, frozen, arguments], default=float)

    def arguments(self) -> Options:
        """Those that make a model of this shape, but for the `encoder`."""
        return self._arguments() | {"num_targets": self.num_targets, "dtype": self.dtype_policy.name}

    def blank_copy(self) -> Self:
        """A model of the same `architecture`, which holds nothing that this one has learned."""
        copy = type(self)(**self.arguments(), seed=0)
        for layer, original in zip(copy.layers, self.layers, strict=True):
            layer.trainable = original.trainable
        return copy

    def call(self, inputs: Features, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if isinstance(inputs, Scaled) and self._from_scaled:
            return self._from_scaled(inputs.values, training=training)
        return super().call(inputs, training=training, mask=mask)

    def compile(self, optimizer: keras.Optimizer | str | None = None, loss: None = None, **kwargs: object) -> None:
        """As in Keras, but there is no `loss` to give, `metrics` score the mean, and XLA is used on a CPU too."""
        if loss is not None:
            raise ValueError("A density model's loss is built in: call `compile` without `loss`.")
        if kwargs.get("jit_compile", "auto") == "auto":
            distributed = getattr(self, "_distribute_strategy", None) is not None
            has_text = any(spec.dtype == "string" for spec in self.inputs)
            able = all(layer.supports_jit for layer in building.all_layers(self)) and not has_text
            kwargs["jit_compile"] = able and not distributed and not kwargs.get("run_eagerly")
        self._scores_the_mean = bool(kwargs.get("metrics") or kwargs.get("weighted_metrics"))
        super().compile(optimizer or self.default_optimizer(None), None, **kwargs)

    def compute_loss(
        self,
        x: Features = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        """The weighted mean over rows of the loss and the KL term. Weights may also be `(rows, members)`."""
        targets = y if isinstance(y, Targets | Latents) else self.scale_targets(y)
        loss, log_likelihood, penalty = self.row_losses(ops.cast(y_pred, "float32"), targets, training)
        weight = ops.ones_like(loss)
        if sample_weight is not None:  # Keras repeats it for each part of `y`
            weight *= ops.transpose(ops.cast(tree.flatten(sample_weight)[0], "float32"))
        penalty += ops.zeros_like(loss)
        others = []
        for term in (ops.cast(term, "float32") for term in self.losses):
            if len(term.shape) == len(loss.shape):  # the bottleneck's, already divided by the number of rows
                penalty += term * ops.cast(ops.shape(loss)[-1], "float32")
            else:
                others.append(ops.sum(term))
        if not training:
            log_likelihood = self.mix_members(log_likelihood) + ops.zeros_like(loss)
        for metric, values in [(self.nll_metric, -log_likelihood), (self.kl_metric, penalty)]:
            metric.update_state(ops.ravel(values), ops.ravel(weight))  # Keras takes the first axis for the rows
        return replicas.own_share(ops.mean(replicas.weighted_mean(loss + penalty, weight)) + sum(others))

    def compute_metrics(
        self, x: Features, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        """Metrics given to `compile` compare the targets with the predicted means, in the targets' own units."""
        if not self._scores_the_mean:
            return self.get_metrics_result()
        targets = y if isinstance(y, Targets) else self.scale_targets(y)
        means = ops.stack([one.mean() for one in marginals(self.family(ops.cast(y_pred, "float32")))], axis=1)
        if sample_weight is not None:
            weights = tree.flatten(sample_weight)[0]
            sample_weight = ops.max(ops.reshape(weights, (ops.shape(weights)[0], -1)), axis=1)
        restore = self.target_scaler.restore
        return super().compute_metrics(x, restore(targets.low), restore(means), sample_weight)
