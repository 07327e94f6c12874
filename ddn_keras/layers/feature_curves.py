"""Straightens skewed features."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor, weighted_sum
from ddn_keras.layers.arguments import Shape

MAX_PIECES = 34


@keras.saving.register_keras_serializable("ddn_keras")
class FeatureCurves(keras.Layer):
    """Maps each feature through a piecewise-linear curve of its own, which is level beyond its ends."""

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Shape) -> None:
        shape = (MAX_PIECES + 1, input_shape[-1])
        self.knots = self.add_weight(shape, "zeros", trainable=False, name="knots")
        self.values = self.add_weight(shape, "zeros", trainable=False, name="values")
        self.set_curves([([-12.0, 12.0], [-12.0, 12.0])] * shape[1])

    def set_curves(self, curves: Sequence[tuple[Sequence[float], Sequence[float]]]) -> None:
        """Each feature's rising knots, and its values there."""
        for variable, rows in zip((self.knots, self.values), zip(*curves, strict=True), strict=True):
            padded = [np.pad(row, (0, MAX_PIECES + 1 - len(row)), "edge") for row in rows]
            variable.assign(np.array(padded, "float32").T)

    def call(self, inputs: Tensor) -> Tensor:
        lengths = ops.maximum(self.knots[1:] - self.knots[:-1], 1e-20)
        passed = ops.clip((inputs[:, None] - self.knots[:-1]) / lengths, 0.0, 1.0)
        return self.values[0] + weighted_sum(self.values[1:] - self.values[:-1], passed, axis=1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
