"""A dense layer for each member of an ensemble."""

import keras
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Activation, Shape, fan_in_uniform, positive_int


@keras.saving.register_keras_serializable("ddn_keras")
class MemberDense(keras.Layer):
    """Maps `(members, batch, size)`, or a shared `(batch, size)`, to `(members, batch, units)`.

    `gain` scales the initial weights; 0 starts the layer at zero.
    """

    def __init__(
        self, units: int, members: int, activation: Activation = None, gain: float = 1.0, **kwargs: object
    ) -> None:
        super().__init__(**kwargs)
        self.units = positive_int("units", units)
        self.members = positive_int("members", members)
        self.activation = keras.activations.get(activation)
        self.gain = gain

    def build(self, input_shape: Shape) -> None:
        size = input_shape[-1]
        self.kernel = self.add_weight((self.members, size, self.units), fan_in_uniform(size, self.gain), name="kernel")
        self.bias = self.add_weight((self.members, 1, self.units), "zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(ops.matmul(inputs, self.kernel) + self.bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (self.members, input_shape[-2], self.units)

    def get_config(self) -> dict[str, object]:
        activation = keras.activations.serialize(self.activation)
        own = {"units": self.units, "members": self.members, "activation": activation, "gain": self.gain}
        return super().get_config() | own
