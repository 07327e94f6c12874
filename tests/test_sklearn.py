"""scikit-learn's own checks. They test the interface, so they run on a recipe cut to a few steps."""

from dataclasses import replace

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ddn_keras import DDNRegressor
from ddn_keras.ensemble import recipes
from ddn_keras.tabular.regressor import EXPECTED_FAILED_CHECKS

pytestmark = pytest.mark.xdist_group("sklearn")


@parametrize_with_checks([DDNRegressor("fast", verbose=False)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_check(estimator, check, monkeypatch):
    tiny = {"depth": 1, "hidden_units": 8, "filters": (), "num_bins": 16, "num_scales": 1}
    recipe = replace(recipes.SMALL_RECIPES["fast"], kinds=(recipes.PRECISE,), folds=2, steps=50, network=tiny)
    monkeypatch.setitem(recipes.SMALL_RECIPES, "fast", recipe)
    check(estimator)
