"""A decoder block with a convolution of any width, for the ablation. The library's own is always 3 wide."""

import numpy as np
from keras import ops

from ddn_keras.layers import UpsampleConvBlock1D
from ddn_keras.layers.arguments import fan_in_uniform

WIDTH = 7


class WideBlock(UpsampleConvBlock1D):
    def build(self, input_shape):
        members, _, length, channels = input_shape
        initializer = fan_in_uniform(WIDTH * channels, self.gain)
        self.kernel = self.add_weight((members, WIDTH, channels, self.filters), initializer, name="kernel")
        self.bias = self.add_weight((members, self.filters), "zeros", name="bias")
        taps = np.arange(length * self.factor)[:, None] + np.arange(WIDTH) - WIDTH // 2
        places = np.clip((taps + 0.5) / self.factor - 0.5, 0, length - 1)
        self.reads = np.maximum(1 - np.abs(places[..., None] - np.arange(length)), 0).astype("float32")

    def call(self, inputs, training=False):
        matrix = ops.einsum("oki,mkcf->micof", self.reads, self.kernel)
        return self.activation(ops.einsum("mbic,micof->mbof", inputs, matrix) + self.bias[:, None, None])
