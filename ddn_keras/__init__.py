"""Conditional density estimation with Deconvolutional Density Networks."""

import sys
from pathlib import Path

# Importing these registers the classes that saved models need, and loads Keras, which takes seconds.
# The `ddn` command must answer `--help` at once, so it alone imports what it needs when it needs it.
if Path(sys.argv[0] if sys.argv else "").name != "ddn":
    from ddn_keras import baselines, datasets, layers, metrics, plots, zoo
    from ddn_keras.distributions import Distribution, Region
    from ddn_keras.loading import load
    from ddn_keras.models import DensityModel, build_ddn
    from ddn_keras.tabular import DDNRegressor, read_shards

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
