"""Opens a saved file as the kind of object that was saved."""

from pathlib import Path
from typing import Any

import ddn_keras.baselines  # noqa: F401 (registers their classes)
from ddn_keras.models.files import load_model
from ddn_keras.tabular import DDNRegressor


def load(path: str | Path) -> Any:
    """The `DDNRegressor` or the Keras model in a `.keras` file, loaded in Keras's safe mode."""
    model = load_model(path)
    return DDNRegressor.from_model(model) if getattr(model, "attachment", None) else model
