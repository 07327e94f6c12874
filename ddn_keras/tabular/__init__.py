"""The scikit-learn estimator."""

from ddn_keras.tabular.regressor import DDNRegressor

__all__ = ["DDNRegressor"]
