"""The paper's Upsample-Conv-BatchNorm-LeakyReLU block, in one and two dimensions."""

from functools import reduce

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Activation, Shape, fan_in_uniform, member_axis, positive_int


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
    channel_axis: int  # of the layout in which it computes

    def __init__(
        self,
        filters: int,
        factor: int = 4,
        batch_norm: bool = True,
        activation: Activation = "leaky_relu",
        members: int | None = None,
        gain: float = 1.0,
        **kwargs: object,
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
        self.norm = (
            keras.layers.BatchNormalization(self.channel_axis, momentum=0.9, dtype=self.dtype_policy)
            if batch_norm
            else None
        )
        self.input_spec = keras.InputSpec(ndim=len(member_axis(members)) + self.rank + 2)

    def build(self, input_shape: Shape) -> None:
        leading, channels = member_axis(self.members), input_shape[-1]
        shape = (*leading, *[3] * self.rank, channels, self.filters)
        self.kernel = self.add_weight(shape, fan_in_uniform(3**self.rank * channels, self.gain), name="kernel")
        if self.norm is None:
            self.bias = self.add_weight((*leading, self.filters), "zeros", name="bias")
        else:
            self.norm.build(tuple(self.filters if axis == self.channel_axis else None for axis in range(self.rank + 2)))

    def _polyphase_kernel(self, axes: str) -> Tensor:
        """Upsampling and convolution in one. `axes` orders the (n)eighbours, (c)hannels, (p)hases and (f)ilters."""
        spread = reduce(np.kron, [polyphase_weights(self.factor)] * self.rank)
        kernel = ops.reshape(self.kernel, (-1, 3**self.rank, *self.kernel.shape[-2:]))
        return ops.einsum(f"npk,mkcf->m{axes}", ops.convert_to_tensor(spread, self.compute_dtype), kernel)

    def _finish(self, outputs: Tensor, bias_shape: Shape, training: bool) -> Tensor:
        if self.norm is not None:
            return self.activation(self.norm(outputs, training=training))
        return self.activation(outputs + ops.reshape(self.bias, (*member_axis(self.members), *bias_shape)))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        sizes = input_shape[-self.rank - 1 : -1]
        return (*input_shape[: -self.rank - 1], *(size * self.factor for size in sizes), self.filters)

    def get_config(self) -> dict[str, object]:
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

    rank, channel_axis = 1, 0

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if self.members is None and not training:
            return self._infer(inputs)
        leading = member_axis(self.members)
        length, channels = inputs.shape[-2:]
        # Channels first and rows last, which vectorises. Between two blocks, XLA cancels the swaps.
        padded = _repeat_edges(ops.swapaxes(inputs, -3, -1), -2)
        neighbours = ops.concatenate([padded[..., i : i + length, :] for i in range(3)], axis=-3)
        kernel = ops.reshape(self._polyphase_kernel("fpnc"), (*leading, -1, 3 * channels))
        outputs = ops.matmul(kernel, ops.reshape(neighbours, (*leading, 3 * channels, -1)))
        phases = ops.unstack(ops.reshape(outputs, (*leading, self.filters, self.factor, length, -1)), self.factor, -3)
        outputs = ops.reshape(ops.stack(phases, axis=-2), (*leading, self.filters, length * self.factor, -1))
        return ops.swapaxes(self._finish(outputs, (self.filters, 1, 1), training), -3, -1)

    def _infer(self, inputs: Tensor) -> Tensor:
        """With many channels and no gradient to take, it is several times faster to leave the channels last."""
        length, channels = inputs.shape[1:]
        kernel = ops.reshape(self._polyphase_kernel("cnpf"), (channels, -1))
        products = ops.matmul(ops.reshape(_repeat_edges(inputs, -2), (-1, channels)), kernel)
        products = ops.reshape(products, (-1, length + 2, 3, self.factor * self.filters))
        outputs = sum(products[:, i : i + length, i] for i in range(3))
        outputs = ops.reshape(outputs, (-1, length * self.factor, self.filters))
        if self.norm is None:
            return self.activation(outputs + self.bias)
        norm = self.norm
        weights = (norm.moving_mean, norm.moving_variance, norm.beta, norm.gamma)
        mean, variance, beta, gamma = (ops.cast(weight, outputs.dtype) for weight in weights)
        return self.activation(ops.batch_normalization(outputs, mean, variance, -1, beta, gamma, norm.epsilon))


@keras.saving.register_keras_serializable("ddn_keras")
class UpsampleConvBlock2D(UpsampleConvBlock):
    """An `UpsampleConvBlock` from `(batch, h, w, channels)` to `(batch, h * factor, w * factor, filters)`."""

    rank, channel_axis = 2, 3

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        leading, (height, width, channels), factor = member_axis(self.members), inputs.shape[-3:], self.factor
        padded = _repeat_edges(_repeat_edges(inputs, -2), -3)
        kernel = self._polyphase_kernel("ncpf")
        # Nine shifted copies are slow on TensorFlow; a convolution's gradient is far slower in JAX's loops.
        if not leading and keras.backend.backend() == "tensorflow":
            outputs = ops.conv(padded, ops.reshape(kernel, (3, 3, channels, -1)), data_format="channels_last")
        else:
            shifted = [padded[..., i : i + height, j : j + width, :] for i in range(3) for j in range(3)]
            neighbours = ops.reshape(ops.concatenate(shifted, axis=-1), (*leading, -1, 9 * channels))
            outputs = ops.matmul(neighbours, ops.reshape(kernel, (*leading, 9 * channels, -1)))
        outputs = ops.swapaxes(ops.reshape(outputs, (-1, width, factor, factor * self.filters)), 1, 2)
        outputs = ops.reshape(outputs, (*leading, -1, height * factor, width * factor, self.filters))
        return self._finish(outputs, (1, 1, 1, self.filters), training)


def _repeat_edges(values: Tensor, axis: int) -> Tensor:
    rest = (slice(None),) * (-axis - 1)
    return ops.concatenate([values[..., :1, *rest], values, values[..., -1:, *rest]], axis=axis)
