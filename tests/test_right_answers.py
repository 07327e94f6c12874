"""Means, tails, edges and coverage on awkward tables, against the values that the tables were made from."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ddn_keras.distributions.families.observed import Interval
from ddn_keras.ensemble.reach import Reach
from tests.conftest import fast, padded, plain_group, plain_table, share_inside

pytestmark = plain_group


def contaminated(x, rng):
    return 1000 + 5000 * x + rng.normal(0, 20, len(x)) + (rng.random(len(x)) < 0.1) * rng.uniform(5e3, 2e4, len(x))


def clustered(x, rng):
    return np.where(rng.random(len(x)) < 0.05, 0, 90 + 5 * x + rng.normal(size=len(x)))


def capped(x, rng):
    return np.minimum(np.exp(11 + 2 * x + rng.normal(0, 0.7, len(x))), 500_001)


def huge_integers(x, rng):
    return np.round(1e8 * np.exp(2 * x + rng.normal(0, 0.3, len(x))))


def heavy_tailed(x, rng):
    return np.exp(x + rng.normal(0, 2, len(x)))


def zero_heavy(x, rng):
    return (rng.random(len(x)) < 0.15) * np.exp(5 + x + rng.normal(0, 1.5, len(x)))


def two_sided(x, rng):
    return 10 * x + rng.standard_t(2, len(x))


@pytest.mark.parametrize(
    ("seed", "target"),
    list(enumerate([contaminated, clustered, capped, huge_integers, heavy_tailed, zero_heavy, two_sided])),
)
def test_means_and_quantiles_stay_sane(seed, target):
    rng = np.random.default_rng(seed)
    x = rng.random((int(rng.integers(500, 1000)), 3))
    y = target(x[:, 0], rng).astype(rng.choice(["float32", "float64"]))
    model = fast(random_state=seed).fit(x, y)
    assert model.predict(x).sum() == pytest.approx(y.sum(dtype=float), rel=0.05)

    new = rng.random((1000, 3))
    dist = model.predict_distribution(new)
    reach = np.ptp(y)
    assert y.min() <= dist.mean().min() and dist.mean().max() <= y.max()
    assert np.all(np.abs(dist.quantile([0.001, 0.999]) - np.median(y)) < 3 * reach)
    assert y.min() < 0 or dist.quantile(1e-6).min() >= 0
    assert 0.85 < share_inside(dist.interval(0.9), target(new[:, 0], rng).astype(y.dtype)) < 0.99
    if target is huge_integers:
        ends = model.predict([[0.05, 0.5, 0.5], [0.95, 0.5, 0.5]])
        np.testing.assert_allclose(ends, 1.046e8 * np.exp([0.1, 1.9]), rtol=0.15)


def test_a_distant_pile_that_the_features_give_away_is_predicted():
    def table(rng):
        x = rng.random((800, 3))
        is_idle = rng.random(800) < 0.04
        x[is_idle, 1] -= 2
        return x, np.where(is_idle, 0, np.round(np.minimum(99 - 40 * x[:, 0] ** 3 + rng.normal(size=800), 99)))

    model = fast().fit(*table(np.random.default_rng(0)))
    x, y = table(np.random.default_rng(1))
    dist = model.predict_distribution(x[y == 0])
    assert dist.pmf(0).mean() > 0.85 and dist.mean().max() < 30


def test_how_far_past_a_pile_a_teacher_puts_its_mass_makes_no_difference():
    lows, highs = np.array([[-1e9, 0.5, 2], [-1, 0.5, 2]])[..., None, None]
    reach = Reach.of(Interval(lows, highs, highs - lows, 0 * lows, lows == highs))
    levels = np.array([0.125, 0.375, 0.625, 0.875])
    near, far = np.array([[[-8, -7, -6, 3]], [[-800, -700, -600, 3]]], float)
    assert reach.centres(near) == reach.centres(far) == 0
    np.testing.assert_allclose(reach.drawn_in(far, levels), [[-4.5, -3.5, -2.5, 3]])


def test_copies_of_a_row_do_not_narrow_the_answers():
    x, y = plain_table(150)
    model = fast().fit(np.tile(x, (4, 1)), np.tile(y, 4))
    new, outcomes = plain_table(1000, 1)
    assert share_inside(model.predict_distribution(new).interval(0.9), outcomes) > 0.84


def test_a_plausible_count_has_its_probability_and_ties_are_centred():
    rng = np.random.default_rng(0)
    x = rng.random((600, 3))
    y = np.round(rng.normal(20, 0.9, 600)).clip(max=22)
    dist = fast().fit(x, y).predict_distribution(x)
    assert 0.0005 < dist.pmf(23).mean() < 0.012  # the truth: 0.003
    assert dist.hdr_level(y).mean() == pytest.approx(0.5, abs=0.04)


def test_levels_in_float32_are_levels_and_may_sit_on_a_bound():
    rng = np.random.default_rng(0)
    x = rng.random((400, 3))
    y = (1000 + rng.integers(1, 9, 400) / 10).astype("float32")
    pmf = fast(bounds=(1000.1, 1000.8)).fit(x, y).predict_distribution(x).pmf(y)
    assert pmf.min() > 0.04 and pmf.mean() == pytest.approx(1 / 8, abs=0.02)


def test_fine_tuning_moves_an_edge_that_was_only_inferred():
    rng = np.random.default_rng(0)
    x = rng.random((300, 3))
    y = rng.integers(1, 6, 300)
    model = fast(warm_start=True).fit(x, y)
    assert model.predict_distribution(x).pmf(6).max() == 0
    assert model.fit(x, y + 1).predict_distribution(x).pmf(6).mean() > 0.05


def test_weights_count_in_calibration(plain):
    x, y = plain_table(4000, 1)
    weights = np.where(np.arange(4000) % 5 == 0, 50, 1)
    y = x[:, 0] + (y - x[:, 0]) * np.where(weights > 1, 2, 1)
    try:
        intervals = plain.calibrate(x[:2000], y[:2000], weights[:2000]).predict_interval(x[2000:])
    finally:
        plain.calibration = None
    assert share_inside(intervals, y[2000:], weights[2000:]) == pytest.approx(0.9, abs=0.04)
    by_hand = np.average(plain.predict_distribution(x).log_prob(y), weights=weights)
    assert plain.score(x, y, weights) == pytest.approx(by_hand)


def test_odd_cells_are_flagged_and_widen_the_answer(plain):
    rows = padded([0.0, np.nan, 7.0, 100.0, -999.0])
    assert plain.unfamiliar(rows).tolist() == [[False] * 3] + [[True, False, False]] * 4
    intervals = plain.predict_distribution(rows).interval(0.9)
    usual, missing, *far = np.diff(intervals)[:, 0]
    np.testing.assert_allclose(intervals[1], stats.norm(0, 1.044).interval(0.9), atol=0.35)
    assert usual < missing / 2 and missing <= far[0] < far[1] and missing < far[2]


def drifting_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = x + np.cumsum(rng.normal(0, 0.1, 1500)) + rng.normal(size=1500)
    return pd.DataFrame({"t": np.arange(1500), "x": x, "noise": rng.normal(size=1500)}), y


def test_answers_widen_past_the_last_time():
    x, y = drifting_table()
    model = fast().fit(x[:1000], y[:1000], time="t")
    assert model.encoding_.drift.rows == 200
    assert share_inside(model.predict_distribution(x[1000:]).interval(0.9), y[1000:]) > 0.8


def test_validating_on_the_latest_rows_is_no_worse_than_a_plain_fit():
    x, y = drifting_table()
    validated = fast().fit(x[:800], y[:800], validation_data=(x[800:1000], y[800:1000]))
    plain = fast().fit(x[:1000], y[:1000]).score(x[1000:], y[1000:])
    assert validated.score(x[1000:], y[1000:]) > max(plain - 0.12, -2.05)  # the gap varies by 0.06 from seed to seed
    assert validated.encoding_.drift.column == "t"


def test_validation_rows_set_the_width():
    x, y = plain_table(200, 1)
    model = fast().fit(*plain_table(), validation_data=(x, x[:, 0] + 2 * (y - x[:, 0])))
    assert model.predict_distribution(x).std().mean() == pytest.approx(0.6, rel=0.3)  # without them: 0.3
