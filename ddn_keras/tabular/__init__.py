"""From a table as users have it to an ensemble of default models: `DDNRegressor`."""

from ddn_keras.tabular.regressor import DDNRegressor
from ddn_keras.tabular.shards import read_shards

__all__ = ["DDNRegressor", "read_shards"]
