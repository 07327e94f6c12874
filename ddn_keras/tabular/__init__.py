"""From a table as users have it to an ensemble of default models: `DDNRegressor`."""

from ddn_keras.io.shards import read_shards
from ddn_keras.tabular.regressor import DDNRegressor

__all__ = ["DDNRegressor", "read_shards"]
