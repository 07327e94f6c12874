"""Writes a model for serving, in either format."""

from pathlib import Path
from typing import Protocol

import keras

from ddn_keras.data.encoding import Encoding
from ddn_keras.data.reader import Features, Reader
from ddn_keras.distributions.conformal import Calibration
from ddn_keras.distributions.families.joint import Family
from ddn_keras.distributions.tensors import Tensor

FORMATS = ("saved_model", "onnx")


class Exportable(Protocol):
    inputs: list[keras.KerasTensor]
    layers: list[keras.Layer]
    weights: list[keras.Variable]
    calibration: Calibration | None

    def __call__(self, inputs: Features, training: bool) -> Tensor: ...
    def family(self, outputs: Tensor, variance: Tensor = None) -> Family: ...
    def reader(self) -> Reader: ...
    def row_cost(self) -> int: ...


def export(model: Exportable, path: str | Path, encoding: Encoding | None, format: str | None) -> None:
    """With an `encoding`, the inputs are its raw columns."""
    path = Path(path)
    if format is None:
        format = "onnx" if path.suffix.lower() == ".onnx" else "saved_model"
    if format not in (*FORMATS, "tf_saved_model"):  # Keras's name for the first
        raise ValueError(f"`format` must be one of {list(FORMATS)}. Received: format={format!r}.")
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError("`export` needs the TensorFlow backend. Save the model, and load it there to export.")
    from ddn_keras.saving import onnx_file, saved_model, serving  # they import TensorFlow

    writer = onnx_file if format == "onnx" else saved_model
    writer.write(serving.Server(model, encoding), path)
