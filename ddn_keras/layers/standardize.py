"""Centring and scaling, with statistics that keep float64's precision."""

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Shape


@keras.saving.register_keras_serializable("ddn_keras")
class Standardize(keras.Layer):
    """`(inputs - offset) / scale` along the last axis.

    Unlike those of `keras.layers.Normalization`, the statistics are read from variables on every call, so
    traced graphs follow `set_weights`. Each is held as a sum of three float32 terms: JAX has no float64.
    """

    def __init__(self, **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Shape) -> None:
        self.terms = self.add_weight((3, 2, input_shape[-1]), "zeros", trainable=False, name="terms")

    def call(self, inputs: Tensor) -> Tensor:
        scale = self.terms[0, 1]
        return (inputs - self.terms[0, 0] - self.terms[1, 0]) / ops.where(scale > 0, scale, 1.0)

    def restore(self, scaled: Tensor) -> Tensor:
        """The inverse of `call`."""
        return scaled * self.terms[0, 1] + self.terms[0, 0]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_statistics(self) -> np.ndarray:
        """The offsets and the scales, `(2, size)`. The scales are zero until they are set."""
        return np.array(self.terms).astype(float).sum(axis=0)

    def set_statistics(self, offset: np.ndarray, scale: np.ndarray) -> None:
        rest, terms = np.array([offset, scale], float), []
        for _ in range(3):
            terms.append(rest.astype("float32"))
            rest = rest - terms[-1]
        self.terms.assign(np.stack(terms))
