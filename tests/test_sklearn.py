"""scikit-learn's own checks. They test the interface, so they run on a recipe cut to a few steps."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ddn_keras import DDNRegressor
from ddn_keras.ensemble import distilling, recipes, trainer, training
from ddn_keras.tabular.regressor import EXPECTED_FAILED_CHECKS

pytestmark = pytest.mark.xdist_group("sklearn")
TRAINERS = {}


@parametrize_with_checks([DDNRegressor("fast", verbose=False)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS)
def test_check(estimator, check, monkeypatch):
    tiny = {"depth": 1, "hidden_units": 8, "filters": (), "num_bins": 16, "num_scales": 1}
    teachers = recipes.Recipe((recipes.PRECISE,), 1, 2, 16, tiny)
    student = recipes.Recipe((recipes.STUDENT,), 1, 2, 16, tiny)
    monkeypatch.setitem(recipes.SMALL_PLANS, "fast", recipes.Plan(teachers, (), student))
    for module in (recipes, training, distilling):
        monkeypatch.setattr(module, "STEPS_PER_CALL", 2)
    monkeypatch.setattr(trainer, "USES_XLA", False)
    monkeypatch.setattr(trainer, "_IDLE", TRAINERS)
    check(estimator)
