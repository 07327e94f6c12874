"""The paper's Upsample-Conv-BatchNorm-LeakyReLU block, in one and two dimensions."""

import itertools
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.univariate import Tensor
from ddn_keras.layers.arguments import Shape, fan_in_uniform, member_axis, positive_int


def polyphase_weights(factor: int) -> np.ndarray:
    """`[n, p, k]`: the share of input `i + n - 1` in what tap `k` of output `i * factor + p` reads."""
    phase, tap = np.meshgrid(np.arange(factor), np.arange(3), indexing="ij")
    position = (phase + tap - 0.5) / factor - 0.5
    return np.maximum(1 - np.abs(position - np.arange(-1, 2)[:, None, None]), 0)


class UpsampleConvBlock(keras.Layer):
    """Linear upsampling, a convolution of width 3 that repeats the edges, batch norm and an activation.

    The first two are both linear, so they are computed as one product at the *low* resolution, with
    `factor * filters` outputs a position. The upsampled tensor is never made.

    Args:
        filters: the number of output channels.
        factor: how many times longer each spatial axis becomes; at least 2.
        batch_norm: whether to normalise before the activation.
        activation: by default LeakyReLU with slope 0.2. The last block of a decoder has none.
        members: see `ddn_keras.layers`. It excludes `batch_norm`.
        gain: scales the initial weights.
    """

    rank: int

    def __init__(
        self,
        filters: int,
        factor: int = 4,
        batch_norm: bool = True,
        activation: Any = "leaky_relu",
        members: int | None = None,
        gain: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters = positive_int("filters", filters)
        self.factor = positive_int("factor", factor)
        if factor < 2:
            raise ValueError(f"`factor` must be at least 2. Received: factor={factor}.")
        if batch_norm and members is not None:
            raise ValueError("Batch norm would mix the members: with `members`, pass `batch_norm=False`.")
        self.activation = keras.activations.get(activation)
        self.members, self.gain = members, gain
        self.norm = keras.layers.BatchNormalization(0, momentum=0.9, dtype=self.dtype_policy) if batch_norm else None
        self.input_spec = keras.InputSpec(ndim=len(member_axis(members)) + self.rank + 2)

    def build(self, input_shape: Shape) -> None:
        leading, channels = member_axis(self.members), input_shape[-1]
        shape = (*leading, *[3] * self.rank, channels, self.filters)
        self.kernel = self.add_weight(shape, fan_in_uniform(3**self.rank * channels, self.gain), name="kernel")
        if self.norm is None:
            self.bias = self.add_weight((*leading, self.filters), "zeros", name="bias")
        else:
            self.norm.build((self.filters, *[None] * (self.rank + 1)))

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        leading, sizes = member_axis(self.members), tuple(inputs.shape[-self.rank - 1 : -1])
        first, rank = len(leading), self.rank
        # Channels first and rows last, which vectorises. Between two blocks, XLA cancels the swaps.
        padded = self._pad(ops.swapaxes(inputs, first, -1))
        windows = itertools.product(*([slice(start, start + n) for start in range(3)] for n in sizes))
        neighbours = ops.concatenate([padded[..., *window, :] for window in windows], axis=first)
        outputs = ops.matmul(self._polyphase_kernel(), ops.reshape(neighbours, (*leading, neighbours.shape[first], -1)))
        outputs = ops.reshape(outputs, (*leading, self.filters, *[self.factor] * rank, *sizes, -1))
        for axis in range(rank):  # put each axis's phase after its position
            outputs = ops.stack(ops.unstack(outputs, self.factor, axis=first + 1), axis=first + 1 + rank + axis)
        outputs = ops.reshape(outputs, (*leading, self.filters, *(size * self.factor for size in sizes), -1))
        if self.norm is None:
            outputs += ops.reshape(self.bias, (*leading, self.filters, *[1] * (rank + 1)))
        else:
            outputs = self.norm(outputs, training=training)
        return ops.swapaxes(self.activation(outputs), first, -1)

    def _polyphase_kernel(self) -> Tensor:
        """Upsampling and convolution as one matrix, `(filters * phases, neighbours * channels)`."""
        leading, taps, channels = member_axis(self.members), 3**self.rank, self.kernel.shape[-2]
        spread = ops.convert_to_tensor(
            reduce(np.kron, [polyphase_weights(self.factor)] * self.rank), self.compute_dtype
        )
        kernel = ops.einsum("npk,mkcf->mfpnc", spread, ops.reshape(self.kernel, (-1, taps, channels, self.filters)))
        return ops.reshape(kernel, (*leading, -1, taps * channels))

    def _pad(self, values: Tensor) -> Tensor:
        """Repeats the edges of each spatial axis."""
        for axis in range(-self.rank - 1, -1):
            rest = (slice(None),) * (-axis - 1)
            values = ops.concatenate([values[..., :1, *rest], values, values[..., -1:, *rest]], axis=axis)
        return values

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sizes = input_shape[-self.rank - 1 : -1]
        return (*input_shape[: -self.rank - 1], *(size * self.factor for size in sizes), self.filters)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "filters": self.filters,
            "factor": self.factor,
            "batch_norm": self.norm is not None,
            "activation": keras.activations.serialize(self.activation),
            "members": self.members,
            "gain": self.gain,
        }


@keras.saving.register_keras_serializable("ddn_keras")
class UpsampleConvBlock1D(UpsampleConvBlock):
    """An `UpsampleConvBlock` from `(batch, length, channels)` to `(batch, length * factor, filters)`."""

    rank = 1


@keras.saving.register_keras_serializable("ddn_keras")
class UpsampleConvBlock2D(UpsampleConvBlock):
    """An `UpsampleConvBlock` from `(batch, h, w, channels)` to `(batch, h * factor, w * factor, filters)`."""

    rank = 2
