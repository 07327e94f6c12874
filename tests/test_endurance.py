"""Many calls, in one process and from several threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ddn_keras import build_ddn
from ddn_keras.distributions import runner
from ddn_keras.distributions.families.observed import Observed
from ddn_keras.distributions.runner import compile_function
from ddn_keras.models import runners
from tests.conftest import fast, plain_group, plain_table

X, Y = plain_table(5000)


def small_model(seed, bins):
    model = build_ddn(3, members=2, hidden_units=8, filters=(), num_bins=bins, num_scales=1, seed=seed)
    model.adapt(X, Y)
    return model


def test_new_numbers_of_rows_do_not_each_compile(monkeypatch):
    monkeypatch.setattr(runner, "compile_function", compile_function)
    traces, log_prob = [], Observed.log_prob
    monkeypatch.setattr(Observed, "log_prob", lambda self, y: traces.append(y) or log_prob(self, y))
    model = small_model(0, 16)
    whole = model.predict_distribution(X).log_prob(Y)
    for rows in [*range(1, 20), *range(100, 5000, 347)]:
        np.testing.assert_allclose(model.predict_distribution(X[:rows]).log_prob(Y[:rows]), whole[:rows], atol=1e-5)
    assert len(traces) <= len(runner.CHUNK_ROWS) + 1


def test_threads_that_share_compiled_code_get_their_own_answers(monkeypatch):
    monkeypatch.setattr(runner, "compile_function", compile_function)
    models = [small_model(seed, 32) for seed in range(2)]
    jobs = [(models[i % 2], X[i : i + 200]) for i in range(24)]

    def answer(job):
        return job[0].predict_distribution(job[1]).quantile([0.1, 0.9])

    with ThreadPoolExecutor(8) as pool:  # before anything is compiled
        together = list(pool.map(answer, jobs))
    np.testing.assert_array_equal(together, [answer(job) for job in jobs])
    assert not np.allclose(together[0][1:], together[1][:-1])


def test_many_rows_are_answered_from_their_features_alike(monkeypatch):
    model = small_model(0, 16)
    expected = model.predict_distribution(X).log_prob(Y)
    monkeypatch.setattr(runners, "MAX_STORED_PARAMETERS", 0)
    np.testing.assert_allclose(model.predict_distribution(X).log_prob(Y), expected, atol=1e-5)
    with pytest.raises(ValueError, match="the limit is 268,435,456"):
        model.predict_distribution(X).cdf_grid(np.zeros(60_000))


@plain_group
def test_a_discarded_fit_is_freed():
    estimator = fast().fit(*plain_table())
    estimator.score(X, Y)
    model = weakref.ref(estimator.model_)
    del estimator
    gc.collect()
    assert model() is None
