"""Exposure, monotone features and explanations, through the estimator, a saved file, the command and the exports."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ddn_keras import build_ddn, load
from ddn_keras.ensemble.thinning import other_exposures
from tests.conftest import ddn, fast, needs_tensorflow, plain_group, plain_table

pytestmark = plain_group
LEVELS = [0.001, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999]


def policies(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"power": rng.random(n), "age": rng.random(n), "years": rng.uniform(0.2, 2, n)})
    rate = np.exp(-0.7 + 1.2 * table.power - 0.5 * table.age)
    table["claims"] = rng.poisson(rate * table.years)
    table["cost"] = rng.gamma(2 * table.claims, 500)
    return table, rate


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    """Fitted by the command, with both an exposure and a monotone feature."""
    folder = tmp_path_factory.mktemp("priced")
    policies(2500, 0)[0].to_csv(folder / "policies.csv", index=False)
    options = ["--exposure", "years", "--increasing", "POWER", "--ignore", "claims", "--holdout", "0"]
    printed = ddn("fit", folder / "policies.csv", "-t", "cost", *options, "--quality", "fast", "-o", folder / "m.keras")
    assert "number, increasing" in printed and "EXPOSURE" in printed
    return folder, load(folder / "m.keras")


def test_counts_scale_with_exposure():
    train = policies(2500, 0)[0]
    model = fast().fit(train[["power", "age"]], train.claims, exposure=train.years.to_numpy())
    test, rate = policies(256, 1)
    truth = stats.poisson.logpmf(test.claims, rate * test.years).mean()
    assert model.score(test, test.claims, exposure=test.years) > truth - 0.02
    test, rate = test[:16], rate[:16]
    for years in (0.05, 1, 5):
        dist = model.predict_distribution(test, exposure=years)
        assert dist.mean().sum() == pytest.approx(years * rate.sum(), rel=0.05)
        assert dist.pmf(0).mean() == pytest.approx(np.exp(-years * rate).mean(), abs=0.03)
        assert dist.std().mean() == pytest.approx(np.sqrt(years * rate).mean(), rel=0.2)
    years = np.geomspace(1e-3, 1e3, 16)
    np.testing.assert_allclose(model.predict(test, exposure=years), years * model.predict(test, exposure=1), rtol=1e-3)
    with pytest.raises(ValueError, match="needs one"):
        model.predict(test)


def test_amounts_scale_with_exposure(priced):
    test, rate = policies(16, 1)
    model = priced[1]
    yearly = model.predict(test, exposure=1)
    assert yearly.sum() == pytest.approx(1000 * rate.sum(), rel=0.07)
    np.testing.assert_allclose(model.predict(test), yearly * test.years, rtol=1e-3)
    for years in (0.05, 5):
        dist = model.predict_distribution(test, exposure=years)
        np.testing.assert_allclose(dist.mean(), years * yearly, rtol=1e-3)
        assert dist.pmf(0).mean() == pytest.approx(np.exp(-years * rate).mean(), abs=0.03)
        assert dist.std().mean() == pytest.approx(np.sqrt(1.5e6 * years * rate).mean(), rel=0.3)
    np.testing.assert_allclose(model.predict(test, exposure=1000), 1000 * yearly, rtol=1e-3)
    assert model.predict(test, exposure=0).max() < 1e-3


def test_thinning_and_adding_keep_a_poisson_count_poisson():
    draws = stats.poisson.ppf((np.arange(96) + 0.5) / 96, 3)[None]
    ratios, sums = other_exposures(draws, 40_000, True, np.random.default_rng(0))
    assert np.mean(np.square(sums - 3 * ratios) / (3 * ratios)) == pytest.approx(1, abs=0.06)
    assert np.mean(sums == 0) == pytest.approx(np.exp(-3 * ratios).mean(), abs=0.01)


def test_the_command_takes_an_exposure_and_explains(priced):
    folder, model = priced
    test = policies(5, 1)[0]
    test.to_csv(folder / "new.csv", index=False)
    answers = pd.read_csv(io.StringIO(ddn("predict", folder / "m.keras", folder / "new.csv", "--mean", "--explain")))
    np.testing.assert_allclose(answers.cost_mean, model.predict(test), rtol=1e-3)
    np.testing.assert_allclose(answers.filter(like="_share_").sum(axis=1), answers.cost_mean, rtol=1e-3)
    yearly = pd.read_csv(io.StringIO(ddn("predict", folder / "m.keras", folder / "new.csv", "--mean", "--exposure", 1)))
    np.testing.assert_allclose(yearly.cost_mean * test.years, answers.cost_mean, rtol=1e-3)
    test.assign(years=[1, 1, -1, 1, 1]).to_csv(folder / "new.csv", index=False)
    with pytest.raises(ValueError, match="negative in data row 3"):
        ddn("evaluate", folder / "m.keras", folder / "new.csv")


@needs_tensorflow
def test_both_exports_take_an_exposure(priced):
    import onnxruntime
    import tensorflow as tf

    folder, model = priced
    test = policies(9, 1)[0]
    inputs = {"power": test.power.to_numpy(), "age": test.age.to_numpy(), "exposure": test.years.to_numpy()}
    ddn("export", folder / "m.keras", "-o", folder / "served")
    ddn("export", folder / "m.keras", "-o", folder / "m.onnx", "--format", "onnx")
    signature = tf.saved_model.load(str(folder / "served")).signatures["quantile"]
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    inputs["levels"] = np.array([0.9])
    expected = model.predict_distribution(test).quantile([0.9])
    for ask in (lambda given: signature(**given)["quantile"], lambda given: session.run(["quantile"], given)[0]):
        np.testing.assert_allclose(ask(inputs), expected, rtol=2e-3)
        with pytest.raises(Exception, match="exposure must not be negative"):
            ask(inputs | {"exposure": -inputs["exposure"]})


@pytest.fixture(scope="module")
def constrained():
    """The data break both constraints."""
    x, y = plain_table(600)
    y = np.exp(0.5 * (y + np.sin(3 * x[:, 0]) + np.square(x[:, 1]) / 2))
    return fast(monotone={0: 1, 1: -1}).fit(x, y)


cells = st.floats(-30, 30) | st.just(np.nan)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(cells, cells, st.floats(0.01, 20))
def test_no_quantile_moves_the_wrong_way(constrained, priced, first, second, years):
    line = np.concatenate([[-1e9, -50], np.linspace(-7, 7, 96), [50, 1e9]])
    rising = np.column_stack([line, np.full(100, first), np.full(100, second)])
    falling = rising[::-1, [1, 0, 2]]
    stronger = pd.DataFrame({"power": line / 5, "age": first / 10, "years": years})
    for model, rows in [(constrained, rising), (constrained, falling), (priced[1], stronger)]:
        quantiles = model.predict_distribution(rows).quantile(LEVELS)
        assert np.all(np.diff(quantiles, axis=0) >= -2e-5 * quantiles.max())


def test_a_constrained_model_still_learns_and_is_saved_whole(constrained, tmp_path):
    x = plain_table(200, 1)[0]
    assert stats.spearmanr(constrained.predict(x), x[:, 0]).statistic > 0.7
    constrained.save(tmp_path / "model.keras")
    loaded = load(tmp_path / "model.keras")
    assert loaded.monotone == {0: 1, 1: -1}
    np.testing.assert_array_equal(loaded.predict(x), constrained.predict(x))


def test_a_keras_model_is_monotone_whatever_its_weights():
    model = build_ddn(3, monotone=[0, -1, 0], members=2, seed=0)
    model.adapt(*plain_table())
    for weight in model.trainable_weights:
        weight.assign_add(np.random.default_rng(0).normal(0, 0.1, weight.shape).astype("float32"))
    quantiles = model.predict_distribution(np.linspace([0, -9, 1], [0, 9, 1], 50)).quantile(LEVELS)
    assert np.all(np.diff(quantiles, axis=0) < 1e-3) and np.all(quantiles[0] > quantiles[-1] + 0.1)


def test_explanations_recover_an_additive_truth_and_add_up():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(-1, 1, (1000, 3)), columns=["line", "bowl", "noise"])
    model = fast().fit(x, 2 * x.line + 3 * np.square(x.bowl) + 0.2 * rng.normal(size=1000))
    rows = x[100:130]
    shares = model.explain(rows)
    truth = pd.DataFrame({"base": 1.0, "line": 2 * rows.line, "bowl": 3 * np.square(rows.bowl) - 1, "noise": 0.0})
    assert (shares - truth).abs().mean().max() < 0.1
    dist = model.predict_distribution(rows)
    for of, answers in [("mean", dist.mean()), ("std", dist.std()), (0.9, dist.quantile(0.9))]:
        np.testing.assert_allclose(model.explain(rows, of).sum(axis=1), answers, atol=1e-4)
    np.testing.assert_allclose(model.explain(rows[:1]), shares[:1], atol=1e-4)
    np.testing.assert_allclose(model.explain(rows[:1], background=rows[:1]).iloc[0, 1:], 0, atol=1e-5)
    with pytest.raises(ValueError, match="`of` must be"):
        model.explain(rows, "median")
