"""The paper's network made of stock Keras layers: what the library's own are checked and timed against."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ddn_keras.layers import UpsampleConvBlock1D, UpsampleConvBlock2D
from ddn_keras.models import PaperDDN


def stock_block(x: Any, block: Any, repeat_edges: bool) -> Any:
    """Applies stock layers that have `block`'s weights. Padding with zeros instead is a little cheaper."""
    flat = block.rank == 1
    x = layers.Reshape((x.shape[1], 1, x.shape[2]))(x) if flat else x  # `UpSampling1D` only repeats
    x = layers.UpSampling2D((block.factor, 1 if flat else block.factor), interpolation="bilinear")(x)
    x = layers.Reshape((x.shape[1], x.shape[3]))(x) if flat else x
    if repeat_edges:
        x = ops.pad(x, [(0, 0), *[(1, 1)] * block.rank, (0, 0)], mode="symmetric")
    kind = layers.Conv1D if flat else layers.Conv2D
    conv = kind(block.filters, 3, padding="valid" if repeat_edges else "same", use_bias=block.norm is None)
    x = conv(x)
    conv.set_weights(block.get_weights()[: len(conv.weights)])
    if block.norm is not None:
        norm = layers.BatchNormalization(momentum=0.9)
        x = norm(x)
        norm.set_weights(block.norm.get_weights())
    return layers.Activation(block.activation)(x)


def stock_twin(model: PaperDDN, repeat_edges: bool = True) -> keras.Model:
    """From raw features to logits. It shares the encoder and the variational layer with `model`."""
    x = inputs = keras.Input(model.input.shape[1:])
    for layer in model.layers[1:-1]:
        is_block = isinstance(layer, UpsampleConvBlock1D | UpsampleConvBlock2D)
        x = stock_block(x, layer, repeat_edges) if is_block else layer(x)
    return keras.Model(inputs, x)


def stock_loss(bins: Any, logits: Any) -> Any:
    """The paper's equation 4, for 1024 bins."""
    bins, total = ops.cast(ops.reshape(bins, (-1,)), "int32"), 0.0
    for size in 2 ** np.arange(8):
        pooled = ops.average_pool(logits[:, :, None], int(size), int(size))[:, :, 0] if size > 1 else logits
        total += ops.sparse_categorical_crossentropy(bins // int(size), pooled, from_logits=True)
    return total
