"""Opens a saved file as the kind of object that was saved."""

from pathlib import Path

from ddn_keras.models import DensityModel
from ddn_keras.saving.files import load_model
from ddn_keras.tabular import DDNRegressor


def load(path: str | Path) -> DDNRegressor | DensityModel:
    """The `DDNRegressor` or the Keras model in a `.keras` file, loaded in Keras's safe mode."""
    model = load_model(path)
    return DDNRegressor.from_model(model) if getattr(model, "attachment", None) else model
