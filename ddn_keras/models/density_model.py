"""What all the models share: raw-unit data in, a weighted likelihood, distributions out, saving."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

import cachetools
import keras
import numpy as np
from keras import ops, tree

from ddn_keras.data import streams
from ddn_keras.data.inputs import Reader, Scaled, Targets, column_names
from ddn_keras.data.summary import Summary, check_varies, summarize
from ddn_keras.distributions import Distribution
from ddn_keras.distributions.support import LARGEST, Scaling, Support
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers import Standardize
from ddn_keras.layers.arguments import positive_int
from ddn_keras.models import files, replicas
from ddn_keras.models.building import make_inputs, prepares_its_input, seeded
from ddn_keras.models.export import export_model
from ddn_keras.models.runners import prepare_rows


class RowLosses(NamedTuple):
    """Each is `(rows,)`, or `(members, rows)`."""

    loss: Tensor
    log_likelihood: Tensor  # in the targets' own units
    penalty: Tensor = 0.0  # a KL term that arose outside the graph


class DensityModel(keras.Model):
    """A functional model from features to the parameters of a distribution.

    Args:
        num_features: the number of feature columns, if `encoder` does not say.
        num_targets: the number of targets.
        encoder: a Keras model that turns inputs of any shape into one vector a row, in place of the
            preset's own encoder.
        scale_features: whether to standardise the features. By default a flat float input is, unless the
            encoder has a `Normalization` or an `Embedding` layer.
        learning_rate: the first learning rate of the preset's optimiser.
        jit_compile: whether TensorFlow compiles with XLA. By default it does, if it can.
        seed: makes the initial weights and the training noise repeatable.

    A subclass supplies `network`, `family`, `row_losses`, `fit_scaling` and `default_optimizer`.
    """

    max_targets = 2
    supports: Sequence[Support] = ()
    censored = False
    point_cost = 1  # see `Runner`

    def __init__(
        self,
        num_features: int | None,
        num_targets: int,
        options: dict[str, Any],
        encoder: keras.Model | None = None,
        scale_features: bool | None = None,
        learning_rate: float | None = None,
        jit_compile: bool | str = "auto",
        seed: int | None = None,
        name: str | None = None,
    ) -> None:
        if positive_int("num_targets", num_targets) > self.max_targets:
            hint = " The default preset of `build_ddn` takes more." if self.max_targets < 3 else ""
            raise ValueError(f"This model takes at most {self.max_targets} target(s). Received: {num_targets}.{hint}")
        inputs = make_inputs(num_features, encoder)
        flat = not tree.is_nested(inputs) and len(inputs.shape) == 2 and inputs.dtype == "float32"
        if scale_features is None:
            scale_features = flat and not prepares_its_input(encoder)
        if scale_features and not flat:
            raise ValueError("`scale_features` needs one float input of shape (rows, features).")
        feature_scaler = Standardize(name="standardize") if scale_features else None
        scaled = feature_scaler(inputs) if feature_scaler else inputs
        with seeded(seed):
            features = scaled if encoder is None else keras.layers.Flatten()(encoder(scaled))
            outputs, parts = self.network(features, num_targets, encoder is not None, **options)
        super().__init__(inputs=inputs, outputs=outputs, name=name)

        self.parts = parts
        self.encoder, self.feature_scaler = encoder, feature_scaler
        self.target_scaler = Standardize(name="target_scaling")
        self.target_scaler.build((None, num_targets))
        self.num_targets = num_targets
        self.feature_names: tuple[str, ...] | None = None
        self.target_names: tuple[str, ...] | None = None
        self.nll_metric, self.kl_metric = keras.metrics.Mean(name="nll"), keras.metrics.Mean(name="kl")
        # Functions, as Keras would track and save a dict or a model that it found in an attribute.
        self._arguments = lambda: {"num_features": num_features, "scale_features": scale_features} | options
        self._from_scaled = keras.Model(scaled, outputs).call if feature_scaler else None
        self.own_runners: Any = cachetools.LRUCache(8)  # a model with an encoder shares none
        self.attachment: str | None = None  # JSON that is saved with the model, for whatever wraps it
        self.compile(self.default_optimizer(learning_rate), jit_compile=jit_compile)

    @classmethod
    def network(cls, features: Any, num_targets: int, encoded: bool, **options: Any) -> tuple[Any, dict[str, Any]]:
        """The symbolic outputs, and by name the layers that the other methods need, as `self.parts`."""
        raise NotImplementedError

    def family(self, outputs: Tensor) -> Any:
        """The `Univariate` or `Joint` distributions of the scaled targets."""
        raise NotImplementedError

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        raise NotImplementedError

    def fit_scaling(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        """The targets' offsets and scales."""
        raise NotImplementedError

    def default_optimizer(self, learning_rate: float | None) -> keras.Optimizer:
        raise NotImplementedError

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Tensor:
        if isinstance(inputs, Scaled) and self._from_scaled:
            return self._from_scaled(inputs.values, training=training)
        return super().call(inputs, training=training, mask=mask)

    def compile(self, optimizer: Any = None, loss: Any = None, *args: Any, **kwargs: Any) -> None:
        """As in Keras, but there is no `loss` to give, and XLA is used on a CPU too."""
        if loss is not None:
            raise ValueError("A density model's loss is built in: call `compile` without `loss`.")
        if kwargs.get("jit_compile", "auto") == "auto":
            distributed = getattr(self, "_distribute_strategy", None) is not None
            able = all(layer.supports_jit for layer in self._flatten_layers())
            kwargs["jit_compile"] = able and not distributed and not kwargs.get("run_eagerly")
        super().compile(optimizer or self.default_optimizer(None), None, *args, **kwargs)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """The weighted mean over rows of the loss and the KL term. Weights may also be `(rows, members)`."""
        if not isinstance(y, Targets):  # a training loop of the user's own
            y = ops.reshape(ops.cast(y, "float32"), (-1, 2 if self.censored else self.num_targets))
            ends = ops.split(y, 2, axis=1) if self.censored else (y, y)
            y = Targets(*(ops.clip(self.target_scaler.call(end), -LARGEST, LARGEST) for end in ends))
        loss, log_likelihood, penalty = self.row_losses(ops.cast(y_pred, "float32"), y, training)
        weight = ops.ones_like(loss)
        if sample_weight is not None:  # Keras repeats it for each part of `y`
            weight *= ops.transpose(ops.cast(tree.flatten(sample_weight)[0], "float32"))
        penalty, others = penalty + ops.zeros_like(loss), []
        for term in self.losses:
            if len(term.shape) == len(loss.shape):  # the bottleneck's, already divided by the number of rows
                penalty += term * ops.cast(ops.shape(loss)[-1], "float32")
            else:
                others.append(ops.sum(ops.cast(term, "float32")))
        for metric, values in [(self.nll_metric, -log_likelihood), (self.kl_metric, penalty)]:
            metric.update_state(ops.ravel(values), ops.ravel(weight))  # Keras takes the first axis for the rows
        return replicas.own_share(ops.mean(replicas.weighted_mean(loss + penalty, weight)) + sum(others))

    def log_target_scales(self) -> Tensor:
        return ops.log(self.target_scaler.terms[0, 1])

    @property
    def adapted(self) -> bool:
        return bool(self.target_scaler.get_statistics()[1].all())

    def adapt(self, x: Any, y: Any = None, sample_weight: Any = None, steps: int | None = None) -> None:
        """Learns the scaling of features and targets. The first `fit` calls it, unless you have.

        A dataset that ends is read whole; of an endless one, `steps` batches or 100,000 rows if that is more.
        """

        def read() -> Iterator[tuple[np.ndarray, ...]]:
            reader = None
            for batch in streams.survey(x, steps) if streams.is_stream(x) else [(x, y, sample_weight)]:
                if reader is None:
                    reader = self._reader()
                    features = column_names(batch[0]) if not tree.is_nested(reader.inputs) else None
                    reader.feature_names = self.feature_names = tuple(features) if features else None
                    targets = None if self.censored or len(batch) < 2 else column_names(batch[1])
                    reader.target_names = self.target_names = tuple(targets) if targets else None
                yield reader.raw_batch(*batch)

        if streams.is_dataset(x):
            streams.check_dataset(x, self._reader())
        self.adapt_to(summarize(read(), self.feature_scaler is not None))

    def adapt_to(self, summary: Summary) -> None:
        check_varies(summary.targets, self.target_names)
        if self.feature_scaler:
            self.feature_scaler.set_statistics(summary.feature_mean, summary.feature_std)
        self.target_scaler.set_statistics(*self.fit_scaling(summary))

    def fit(self, x: Any = None, y: Any = None, batch_size: int | None = None, epochs: int = 1, **kwargs: Any) -> Any:
        """Keras's `fit`, on arrays, DataFrames or datasets in raw units."""
        weights, validation = kwargs.pop("sample_weight", None), kwargs.pop("validation_data", None)
        share = kwargs.pop("validation_split", 0.0)
        if share and validation is None:  # split here, so that the held-out rows do not inform the scaling
            (x, y, weights), validation = streams.split_off(share, x, y, weights)
        if not self.adapted:
            self.adapt(x, y, weights, kwargs.get("steps_per_epoch"))
        for callback in tree.flatten(kwargs.get("callbacks")):  # Keras cannot tell which way the NLL improves
            if getattr(callback, "monitor", None) in ("nll", "val_nll") and getattr(callback, "mode", None) == "auto":
                callback.mode = "min"
        if streams.is_dataset(x):
            kwargs.setdefault("shuffle", False)  # Keras cannot shuffle one, and warns about its own default
        if not self.optimizer.built:  # or TensorFlow traces the training step twice
            with self.distribute_strategy.scope() if keras.backend.backend() == "tensorflow" else nullcontext():
                self.optimizer.build(self.trainable_variables)
        with streams.reading(self.reader()) as read:
            if validation is not None:
                validation = read(validation)[0] if streams.is_stream(validation) else read(*validation)
            x, y, weights = read(x, y, weights)
            return super().fit(x, y, batch_size, epochs, sample_weight=weights, validation_data=validation, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, batch_size: int | None = None, **kwargs: Any) -> Any:
        if kwargs.get("_use_cached_eval_dataset"):  # the call from `fit`, which has read the data
            return super().evaluate(x, y, batch_size, **kwargs)
        with streams.reading(self.reader()) as read:
            x, y, weights = read(x, y, kwargs.pop("sample_weight", None))
            return super().evaluate(x, y, batch_size, sample_weight=weights, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Any:
        return super().train_on_batch(*self.reader().batch(x, y, sample_weight), **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, **kwargs: Any) -> Any:
        return super().test_on_batch(*self.reader().batch(x, y, sample_weight), **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """Keras's raw output: the parameters of each row's distribution. See `predict_distribution`."""
        return super().predict(self._read_features(x), *args, **kwargs)

    def predict_distribution(self, x: Any) -> Distribution:
        """The distribution of the target(s) for each row of `x`: an array, a DataFrame or a dataset."""
        return Distribution(*prepare_rows(self, self._read_features(x)), self.scalings(), self.target_names)

    def row_cost(self) -> int:
        """A rough count of the floats that the network needs for one row."""
        return 16 * int(np.prod(self.output.shape[1:]))

    def scalings(self) -> list[Scaling]:
        supports = self.supports or [Support()] * self.num_targets
        statistics = self.target_scaler.get_statistics().T.tolist()
        return [Scaling(offset, scale, support) for (offset, scale), support in zip(statistics, supports, strict=True)]

    def reader(self) -> Reader:
        if not self.adapted:
            raise ValueError("The model has not been fitted: call `fit` (or `adapt`) first.")
        return self._reader()

    def save(self, filepath: str | Path, overwrite: bool = True) -> None:
        """Saves the whole model to a `.keras` file. If that fails, a file already there stays whole."""
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"The file's name must end in .keras; `export` writes a SavedModel. Received: {filepath}.")
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and `overwrite` is False.")
        with files.replacing(filepath) as draft, replicas.alone():
            super().save(draft)

    def export(self, filepath: str | Path) -> None:
        """Writes a TensorFlow SavedModel with the signatures mean, log_prob, cdf, quantile and sample."""
        export_model(self, filepath)

    def architecture(self) -> str:
        """Equal for two models without an `encoder` that differ only in the values of their variables."""
        frozen = [layer.trainable for layer in self.layers]  # it orders the weights
        arguments = self._arguments() | {"supports": [support.structure() for support in self.supports]}
        return json.dumps(
            [type(self).__name__, self.num_targets, self.dtype_policy.name, frozen, arguments], default=float
        )

    def get_compile_config(self) -> dict[str, Any]:
        return super().get_compile_config() | {"optimizer_built": self.optimizer.built}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        built = config.pop("optimizer_built")
        self.compile(**config)
        if built:
            self.optimizer.build(self.trainable_variables)

    def get_config(self) -> dict[str, Any]:
        return self._arguments() | {
            "format_version": files.FORMAT_VERSION,
            "name": self.name,
            "num_targets": self.num_targets,
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "feature_names": self.feature_names,
            "target_names": self.target_names,
            "attachment": self.attachment,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        files.check_format(config.pop("format_version"))
        names = [config.pop(key) for key in ("feature_names", "target_names")]
        attachment = config.pop("attachment")
        model = cls(**config | {"encoder": keras.saving.deserialize_keras_object(config["encoder"])})
        model.feature_names, model.target_names = (tuple(some) if some else None for some in names)
        model.attachment = attachment
        return model

    def _reader(self) -> Reader:
        statistics = self.feature_scaler.get_statistics() if self.feature_scaler else None
        names = (self.feature_names, self.target_names)
        return Reader(self.input, self.num_targets, self.censored, *names, statistics, self.scalings())

    def _read_features(self, x: Any) -> Any:
        reader = self.reader()
        if not streams.is_stream(x):
            return reader.features(x)
        if streams.is_dataset(x) and x.cardinality() == -1:
            raise ValueError("The dataset repeats without end, so its predictions would too.")
        parts = [reader.features(batch[0]) for batch in streams.batches(x)]
        if not parts:
            raise ValueError("The dataset is empty.")
        return tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)
