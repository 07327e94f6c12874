"""Keras layers, each usable in a model of your own.

A layer that takes `members` holds that many independent copies of its weights, and its tensors have a
leading axis for them: `(members, batch, ...)`. That is how an ensemble trains in one graph.
"""

from ddn_keras.layers.bin_decoder import BinDecoder
from ddn_keras.layers.chain_head import ChainHead
from ddn_keras.layers.density_head import DensityHead
from ddn_keras.layers.exposure_head import ExposureHead
from ddn_keras.layers.feature_curves import FeatureCurves
from ddn_keras.layers.member_dense import MemberDense
from ddn_keras.layers.member_dropout import MemberDropout
from ddn_keras.layers.monotone_head import MonotoneHead
from ddn_keras.layers.multiscale_softmax_head import MultiscaleSoftmaxHead
from ddn_keras.layers.periodic_embedding import PeriodicEmbedding
from ddn_keras.layers.standardize import Standardize
from ddn_keras.layers.upsample_conv_block import UpsampleConvBlock1D, UpsampleConvBlock2D
from ddn_keras.layers.variational_bottleneck import VariationalBottleneck

__all__ = [
    "BinDecoder",
    "ChainHead",
    "DensityHead",
    "ExposureHead",
    "FeatureCurves",
    "MemberDense",
    "MemberDropout",
    "MonotoneHead",
    "MultiscaleSoftmaxHead",
    "PeriodicEmbedding",
    "Standardize",
    "UpsampleConvBlock1D",
    "UpsampleConvBlock2D",
    "VariationalBottleneck",
]
