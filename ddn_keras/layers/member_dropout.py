"""Dropout for an ensemble, with few random numbers."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Shape


@keras.saving.register_keras_serializable("ddn_keras")
class MemberDropout(keras.Layer):
    """Drops units of `(members, batch, units)` in training, at a rate for each member.

    A draw for every entry would cost more on a CPU than the layer before it. So there is one for each row
    and one for each unit, and an entry's own is the fractional part of a large multiple of their product.
    """

    def __init__(self, rates: Sequence[float], **kwargs: object) -> None:
        super().__init__(**kwargs)
        if not all(0 <= rate < 1 for rate in rates):
            raise ValueError(f"Each dropout rate must be from 0 up to, but not including, 1. Received: {rates}.")
        self.rates = tuple(float(rate) for rate in rates)
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not any(self.rates):
            return inputs
        shapes = [(ops.shape(inputs)[1], 1), (inputs.shape[2],)]
        rows, units = (keras.random.uniform(shape, 1, 32, "float32", self.seed_generator) for shape in shapes)
        draws, rates = (rows * units - ops.floor(rows * units), np.reshape(self.rates, (-1, 1, 1)).astype("float32"))
        return inputs * ops.cast(ops.where(draws >= rates, 1 / (1 - rates), 0.0), inputs.dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"rates": self.rates}
