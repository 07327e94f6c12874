"""Queries and metrics against SciPy. An untrained default model with flat bins is exactly a logistic."""

import numpy as np
import pytest
from scipy import stats

from ddn_keras import build_ddn, metrics
from ddn_keras.distributions.families.univariate import Cells
from ddn_keras.distributions.region import merge_cells

pytestmark = pytest.mark.xdist_group("distribution")


def flat_model(y, **options):
    model = build_ddn(1, jit_compile=False, **{"members": 1, "bounds": (None, None)} | options)
    model.adapt(np.linspace(0, 1, len(y)), y)
    last = model.head.parts["decoder"].blocks[-1]
    last.set_weights([0 * weight for weight in last.get_weights()])
    model.head.target_links.free_tails()
    return model


def logistic_behind(dist):
    low, median, high = dist.quantile([0.25, 0.5, 0.75])[0]
    return stats.logistic(median, (high - low) / (2 * np.log(3)))


@pytest.fixture(scope="module")
def model():
    return flat_model(np.random.default_rng(0).normal(10, 3, 500), members=2)


@pytest.fixture(scope="module")
def dist(model):
    return model.predict_distribution(np.zeros(3))


def test_shapes(dist):
    assert dist.log_prob(1).shape == dist.cdf([1, 2, 3]).shape == dist.sf(np.ones((3, 1))).shape == (3,)
    assert dist.quantile(0.5).shape == dist.mode().shape == (3,)
    assert dist.interval(0.9).shape == dist.pdf_grid([1, 2]).shape == dist.sample(2).shape == (3, 2)
    assert [len(part) for part in (dist[0], dist[-1], dist[1:], dist[[0, 2]], dist[np.arange(3) > 0])] == [
        1,
        1,
        2,
        2,
        2,
    ]
    assert len(list(dist)) == 3
    np.testing.assert_array_equal(dist.sample(4, seed=1), dist.sample(4, seed=1))
    np.testing.assert_array_equal(dist.quantile([1, 0])[0], [np.inf, -np.inf])
    np.testing.assert_array_equal(dist.cdf_grid([-np.inf, np.inf])[0], [0, 1])


def test_summaries_and_decisions_match_scipy(dist):
    true = logistic_behind(dist)
    pairs = [
        (dist.std(), true.std()),
        (dist.entropy(), true.entropy()),
        (dist.prob(8, 15), true.cdf(15) - true.cdf(8)),
        (dist.prob(high=8), true.cdf(8)),
        (dist.expect(lambda y: np.maximum(y - 12, 0)), true.expect(lambda y: y - 12, lb=12)),
        (dist.expected_shortfall(0.95), true.expect(lb=true.ppf(0.95), conditional=True)),
        (dist.hdr_level(true.ppf(0.9)), 0.8),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, rtol=5e-3)
    region = dist.hdr(0.9)
    np.testing.assert_allclose(region.intervals[0], [true.interval(0.9)], atol=0.1)
    np.testing.assert_allclose(region.threshold, true.pdf(true.ppf(0.95)), rtol=0.03)


def test_tails_are_accurate_to_one_in_a_billion(dist):
    true = logistic_behind(dist)
    np.testing.assert_allclose([dist.sf(true.isf(1e-9)), dist.cdf(true.ppf(1e-9))], 1e-9, rtol=1e-3)
    np.testing.assert_allclose(dist.prob(true.isf(2e-9), true.isf(1e-9)), 1e-9, rtol=1e-3)
    np.testing.assert_allclose(dist.quantile([1e-9, 1 - 1e-9])[0], [true.ppf(1e-9), true.isf(1e-9)], rtol=1e-4)


def test_a_censored_row_scores_its_probability():
    y = np.random.default_rng(0).normal(10, 3, 500)
    model = flat_model(np.stack([y, y], axis=1), censored=True)
    true = logistic_behind(model.predict_distribution([0.0]))
    rows = {(12, np.inf): true.logsf(12), (-np.inf, 4): true.logcdf(4), (9, 9): true.logpdf(9)}
    for ends, expected in (rows | {(8, 11): np.log(true.cdf(11) - true.cdf(8))}).items():
        assert -model.test_on_batch([0.0], [ends], return_dict=True)["nll"] == pytest.approx(expected, abs=1e-4)
        model.reset_metrics()


def test_large_counts_stay_whole_and_keep_their_probability():
    y = np.random.default_rng(0).normal(5e7, 1e7, 500).round()
    dist = flat_model(y, resolution=1).predict_distribution([0.0])
    assert np.all(dist.sample(50, seed=0) % 1 == 0)
    np.testing.assert_allclose(dist.log_prob(6e7), logistic_behind(dist).logpdf(6e7), atol=1e-3)


def test_metrics(model):
    dist = model.predict_distribution(np.zeros(2000))
    true, grid = logistic_behind(dist), np.linspace(0, 20, 9)
    y = true.ppf((np.arange(2000) + 0.5) / 2000)
    assert metrics.log_likelihood(dist, y) == pytest.approx(-true.entropy(), abs=1e-3)
    assert metrics.crps(dist[:200], y[5::10]) == pytest.approx(true.std() * 3**0.5 / np.pi, rel=0.01)
    np.testing.assert_allclose(metrics.pit(dist, y), true.cdf(y), atol=1e-5)
    assert metrics.coverage(dist, y, 0.8) == pytest.approx(0.8, abs=1e-3)
    assert metrics.calibration_error(dist, y) < 1e-4
    # With every y far above, no PIT is under a level but the last.
    assert metrics.calibration_error(dist, 1e3) == pytest.approx(np.sum((np.arange(100) / 100) ** 2))
    assert metrics.sse(dist[:2], grid, np.tile(true.pdf(grid) + 0.1, (2, 1))) == pytest.approx(0.09, rel=1e-3)
    errors = [metrics.calibration_error(dist[:50], true.rvs(50, random_state=seed)) for seed in range(200)]
    assert np.mean(errors) == pytest.approx(metrics.calibration_floor(50), rel=0.2)


def test_separate_modes_give_separate_intervals():
    edges, heights = np.arange(6.0)[None], np.array([[0, 5, 5, 0, 5]])
    cells = Cells(edges[:, :-1], edges[:, 1:], None, None, heights)
    np.testing.assert_array_equal(merge_cells(cells, np.array([1]))[0], [[1, 3], [4, 5]])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda d: d.log_prob([1, 2]), "pdf_grid"),
        (lambda d: d.cdf(np.nan), "NaN"),
        (lambda d: d.pdf(np.ones((3, 2))), "shape"),
        (lambda d: d.quantile(95), "from 0 to 1"),
        (lambda d: d.interval(90), "between 0 and 1"),
        (lambda d: d.prob(2, 1), "exceed"),
        (lambda d: d.sample(10**9), "limit"),
        (lambda d: d.marginal("price"), "No target"),
    ],
)
def test_a_bad_query_is_explained(dist, query, message):
    with pytest.raises(ValueError, match=message):
        query(dist)
