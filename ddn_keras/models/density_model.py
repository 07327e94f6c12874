"""What users hold: a model that predicts distributions, and is saved and exported whole."""

import json
from pathlib import Path
from typing import Self

import keras

from ddn_keras.data.encoding import Encoding
from ddn_keras.data.exposure import Given
from ddn_keras.data.reader import Features, Scaled
from ddn_keras.data.streams import Data
from ddn_keras.distributions import Distribution
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.named_weights import Store
from ddn_keras.models import replicas
from ddn_keras.models.calibrating import Calibrating
from ddn_keras.models.graph import Options
from ddn_keras.models.raw_data import RawDataModel
from ddn_keras.models.runners import prepare_rows
from ddn_keras.saving import files, migrations, schema
from ddn_keras.saving.export import export


class DensityModel(Calibrating, RawDataModel):
    """A functional model from features to the parameters of a distribution.

    Args:
        num_features: the number of feature columns, if `encoder` does not say.
        num_targets: the number of targets.
        encoder: a Keras model or a `FeatureSpace` that turns inputs of any shape and type into one vector a row,
            in place of the preset's own encoder.
        scale_features: whether to standardise the features. By default a flat float input is, unless the
            encoder has a layer that prepares it, such as `Normalization` or `Embedding`.
        learning_rate: the first learning rate of the preset's optimiser.
        jit_compile: whether TensorFlow compiles with XLA. By default it does, if it can.
        seed: makes the initial weights and the training noise repeatable.
        dtype: the name of a Keras dtype policy; by default the global one.
    """

    attachment: str | None = None  # JSON that is saved with the model, for the estimator that wraps it

    def predict_distribution(self, x: Data, exposure: Given = None) -> Distribution:
        """The distribution of the target(s) for each row of `x`: an array, a DataFrame or a dataset."""
        if self.encoding:
            return self.predict_encoded(self.encoding, self.encoding.read(x, exposure))
        if exposure is not None:
            raise ValueError("Only a model that `DDNRegressor` fitted with an exposure takes one.")
        return self._distribution(self.read_features(x), None)

    def predict_encoded(self, encoding: Encoding, values: dict[str, Tensor]) -> Distribution:
        """For what `encoding` has read."""
        return self._distribution(Scaled(encoding.features(values)), encoding.added_variance(values))

    def save(self, filepath: str | Path, overwrite: bool = True) -> None:
        """Saves the whole model to a `.keras` file. If that fails, a file already there stays whole."""
        if Path(filepath).suffix != ".keras":
            raise ValueError(f"The file's name must end in .keras; `export` writes a SavedModel. Received: {filepath}.")
        if not overwrite and Path(filepath).exists():
            raise FileExistsError(f"{filepath} exists, and `overwrite` is False.")
        with files.replacing(filepath) as draft, replicas.alone():
            super().save(draft)

    def export(self, filepath: str | Path, format: str | None = None) -> None:
        """Writes the model for serving: see `DDNRegressor.export`."""
        export(self, filepath, self.encoding, format)

    def get_config(self) -> Options:
        return self.arguments() | {
            "format_version": schema.FORMAT_VERSION,
            "name": self.name,
            "encoder": keras.saving.serialize_keras_object(self.encoder),
            "attachment": self.attachment,
        }

    @classmethod
    def from_config(cls, config: Options) -> Self:
        config, notes = migrations.upgrade_config(config)
        attachment = config.pop("attachment")
        model = cls(**config | {"encoder": keras.saving.deserialize_keras_object(config["encoder"])})
        if attachment:
            model.attachment = attachment
            model.encoding = Encoding.from_json(json.loads(attachment)["encoding"])
        if notes:
            model._adopt(notes)
        return model

    def get_compile_config(self) -> Options:
        return super().get_compile_config() | {"loss": keras.saving.serialize_keras_object(built_in_loss)}

    def compile_from_config(self, config: Options) -> None:
        config = keras.saving.deserialize_keras_object(migrations.upgrade_compile_config(config))
        self.compile(**config | {"loss": None})

    def save_own_variables(self, store: Store) -> None:
        schema.Notes(self.feature_names, self.target_names, self.calibration).write(store)

    def load_own_variables(self, store: Store) -> None:
        if schema.Notes.are_in(store):
            self._adopt(schema.Notes.read(store))
        else:
            migrations.upgrade_weights(self.parts.get("head"), self.layers, store)
        if schema.holds_optimizer_state(store, self.optimizer):
            self.build_optimizer()

    def _adopt(self, notes: schema.Notes) -> None:
        self.feature_names = notes.feature_names
        self.target_names = notes.target_names
        self.calibration = notes.calibration

    def _distribution(self, features: Features, variance: Tensor) -> Distribution:
        return Distribution(*prepare_rows(self, features, variance), self.scalings(), self.target_names)


@keras.saving.register_keras_serializable("ddn_keras")
def built_in_loss(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Keras's `clone_model` gives a plain model with this loss. With none, it would train on the KL term alone."""
    raise ValueError(
        "`clone_model` copies a density model's layers, but not its loss or its scaling. "
        "For a fresh model that trains, use `type(model).from_config(model.get_config())`."
    )
