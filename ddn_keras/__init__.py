"""Conditional density estimation with Deconvolutional Density Networks."""

from ddn_keras import baselines, datasets, layers, metrics, plots, zoo
from ddn_keras.data.shard_dataset import read_shards
from ddn_keras.distributions import Distribution, Region
from ddn_keras.loading import load
from ddn_keras.models import DensityModel, build_ddn
from ddn_keras.tabular import DDNRegressor

__version__ = "0.3.0"

__all__ = [
    "DDNRegressor",
    "DensityModel",
    "Distribution",
    "Region",
    "baselines",
    "build_ddn",
    "datasets",
    "layers",
    "load",
    "metrics",
    "plots",
    "read_shards",
    "zoo",
]
