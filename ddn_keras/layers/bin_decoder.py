"""The default model's deconvolutional decoder."""

from collections.abc import Sequence

import keras
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Shape, positive_int
from ddn_keras.layers.upsample_conv_block import UpsampleConvBlock1D

LATENT_CHANNELS = 4


@keras.saving.register_keras_serializable("ddn_keras")
class BinDecoder(keras.Layer):
    """Upsamples a latent vector, `(members, batch, latent_dim)`, to logits, `(members, batch, num_bins)`.

    Args:
        latent_dim: the size of the input: 4 channels at each of its positions.
        num_bins: the positions times a power of two.
        filters: the channels of each block before the last.
        members: see `ddn_keras.layers`.
    """

    def __init__(self, latent_dim: int, num_bins: int, filters: Sequence[int], members: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.latent_dim = latent_dim
        self.num_bins = num_bins
        self.filters = tuple(filters)
        self.members = members
        self.side, factors = plan_upsampling(latent_dim, (num_bins,), len(filters) + 1)
        shared = {"batch_norm": False, "members": members, "dtype": self.dtype_policy}
        self.blocks = [
            UpsampleConvBlock1D(channels, factor, activation="silu", name=f"block_{i}", **shared)
            for i, (channels, factor) in enumerate(zip(filters, factors, strict=False))
        ]
        self.blocks.append(UpsampleConvBlock1D(1, factors[-1], activation=None, gain=0.1, name="last", **shared))

    def build(self, input_shape: Shape) -> None:
        shape = (self.members, None, self.side, LATENT_CHANNELS)
        for block in self.blocks:
            block.build(shape)
            shape = block.compute_output_shape(shape)

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.reshape(inputs, (self.members, -1, self.side, LATENT_CHANNELS))
        for block in self.blocks:
            x = block(x)
        return ops.squeeze(x, -1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.num_bins)

    def get_config(self) -> dict[str, object]:
        own = {"latent_dim": self.latent_dim, "num_bins": self.num_bins, "filters": self.filters}
        return super().get_config() | own | {"members": self.members}


def plan_upsampling(latent_dim: int, bins: tuple[int, ...], num_blocks: int) -> tuple[int, list[int]]:
    """The latent map's side, and each block's factor: powers of two, as even as they can be, largest first."""
    rank = len(bins)
    side = round((positive_int("latent_dim", latent_dim) / LATENT_CHANNELS) ** (1 / rank))
    if side**rank * LATENT_CHANNELS != latent_dim:
        raise ValueError(
            f"`latent_dim` must be 4 times {'a square' if rank == 2 else 'a whole number'}. Received: {latent_dim}."
        )
    doublings = (bins[0] // side).bit_length() - 1
    if doublings < num_blocks or side << doublings != bins[0]:
        raise ValueError(
            f"`num_bins` must be the {side} latent positions times a power of two, and at least "
            f"{side << num_blocks} with {num_blocks} blocks. Received: num_bins={bins[0]}."
        )
    return side, [2 ** (doublings // num_blocks + (i < doublings % num_blocks)) for i in range(num_blocks)]
