"""scikit-learn's own checks. They test the interface, so only a release has them train, and then for a few steps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ddn_keras import DDNRegressor
from ddn_keras.ensemble import building, distilling, recipes, trainer, training
from ddn_keras.tabular import regressor

pytestmark = pytest.mark.xdist_group("sklearn")
TINY = {"depth": 1, "hidden_units": 8, "filters": (), "num_bins": 16, "num_scales": 1}
TEACHERS = recipes.Recipe((recipes.PRECISE,), 1, 2, 16, TINY)
STUDENT = recipes.Recipe((recipes.STUDENT,), 1, 2, 16, TINY)
TRAINERS = {}


def random_model(data, quality, earlier, session):
    model = building.new_networks(STUDENT, data, np.ones((1, data.rows.x.shape[1])), session.rng)
    kernel = model.head.parts["grid"].kernel  # so that the answers depend on the row
    kernel.assign(session.rng.normal(0, 0.1, kernel.shape).astype("float32"))
    return model, pd.DataFrame()


@parametrize_with_checks(
    [DDNRegressor("fast", verbose=False)], expected_failed_checks=lambda _: regressor.EXPECTED_FAILED_CHECKS
)
def test_check(estimator, check, monkeypatch, request):
    monkeypatch.setitem(recipes.SMALL_PLANS, "fast", recipes.Plan(TEACHERS, (), STUDENT))
    for module in (recipes, training, distilling):
        monkeypatch.setattr(module, "STEPS_PER_CALL", 2)
    monkeypatch.setattr(trainer, "USES_XLA", False)
    monkeypatch.setattr(trainer, "_IDLE", TRAINERS)
    if not request.config.getoption("--release"):
        monkeypatch.setattr(regressor, "fit_model", random_model)
    check(estimator)
