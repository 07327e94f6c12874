import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import keras
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import sklearn
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ddn_keras import DDNRegressor, load
from ddn_keras.ensemble import recipes
from tests.conftest import fast, needs_tensorflow, plain_group, plain_table, run_python

messy_group = pytest.mark.xdist_group("messy")


def messy_table(n, seed):
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(60, size=n), rng.normal(size=n)
    frame = pd.DataFrame(
        {
            "size m²": np.where(rng.random(n) < 0.1, np.nan, size),
            "colour": rng.choice(["red", "green", None], n),
            "shop": pd.Categorical([f"s{i}" for i in shop]),
            "open": rng.random(n) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D"),
            "constant": 1,
            "email": [f"user{i % 100}@example.com" for i in range(n)],
            "wild": np.where(rng.random(n) < 0.01, 1e12, rng.normal(size=n)),
        }
    )
    signal = 4 + size + 2 * (frame.colour == "red") + 2 * np.sin(shop) + frame.open
    return frame, pd.Series(np.where(rng.random(n) < 0.3, 0, np.abs(rng.normal(signal, 0.3))), name="spend")


@pytest.fixture(scope="module")
def messy():
    return fast().fit(*messy_table(1000, 0)).calibrate(*messy_table(199, 1))


@messy_group
def test_it_learns_from_every_kind_of_column_and_finds_the_zeros(messy):
    frame, y = messy_table(500, 2)
    dist = messy.predict_distribution(frame)
    assert np.corrcoef(dist.quantile(0.7)[y > 0], y[y > 0])[0, 1] > 0.9
    assert dist.pmf(0).mean() == pytest.approx(0.3, abs=0.05)
    samples = dist.sample(16, seed=0)
    assert samples.min() == 0 and np.mean(samples == 0) == pytest.approx(dist.pmf(0).mean(), abs=0.02)
    np.testing.assert_allclose(dist.log_prob(0), np.log(dist.pmf(0)), atol=1e-6)


@messy_group
def test_columns_are_found_by_name_and_new_levels_are_fine(messy):
    frame, _ = messy_table(9, 2)
    np.testing.assert_array_equal(messy.predict(frame.iloc[:, ::-1].assign(extra=1)), messy.predict(frame))
    assert np.isfinite(messy.predict(frame.assign(colour="mauve", shop="new", day=pd.NaT, wild=np.inf))).all()
    with pytest.raises(ValueError, match="colour"):
        messy.predict(frame.drop(columns="colour"))


@messy_group
def test_conformal_sets_cover_their_own_calibration_rows_and_new_ones(messy):
    for (frame, y), least, most in [(messy_table(199, 1), 180 / 199, 0.93), (messy_table(1000, 3), 0.85, 0.96)]:
        low, high = messy.predict_interval(frame, 0.9).T
        assert least <= np.mean((low <= y) & (y <= high)) <= most
        assert least <= messy.predict_region(frame, 0.9).contains(y).mean() <= most
    with pytest.raises(ValueError, match="at least 999 calibration rows"):
        messy.predict_interval(frame, 0.999)


@messy_group
def test_it_is_saved_whole(messy, tmp_path):
    frame, _ = messy_table(9, 2)
    messy.save(tmp_path / "model.keras")
    assert b"example.com" not in (tmp_path / "model.keras").read_bytes()  # a column that earns nothing
    joblib.dump(messy, tmp_path / "model.joblib")
    for twin in (load(tmp_path / "model.keras"), joblib.load(tmp_path / "model.joblib")):
        assert twin.get_params() == messy.get_params() and list(twin.feature_names_in_) == list(frame.columns)
        np.testing.assert_array_equal(twin.predict(frame), messy.predict(frame))
        np.testing.assert_array_equal(twin.predict_interval(frame), messy.predict_interval(frame))


@messy_group
def test_keras_opens_the_file_with_its_encoding(messy, tmp_path):
    frame, _ = messy_table(9, 2)
    messy.save(tmp_path / "model.keras")
    means = keras.saving.load_model(tmp_path / "model.keras").predict_distribution(frame).mean()
    np.testing.assert_array_equal(means, messy.predict(frame))


@messy_group
def test_every_library_of_tables_is_read_by_name(messy):
    frame = messy_table(9, 2)[0]
    for table in (polars.from_pandas(frame.iloc[:, ::-1]), pyarrow.table(frame.iloc[:, ::-1])):
        np.testing.assert_array_equal(messy.predict(table), messy.predict(frame))


@messy_group
@needs_tensorflow
def test_both_exports_take_raw_columns(messy, tmp_path):
    import tensorflow as tf

    frame, y = messy_table(16, 2)
    frame["shop"] = ["unseen", *frame.shop[1:]]
    messy.export(tmp_path / "export")
    served = tf.saved_model.load(str(tmp_path / "export"))
    cells = frame.assign(colour=frame.colour.fillna(""), day=(frame.day - pd.Timestamp(0)).dt.total_seconds())
    columns = {
        name: tf.constant(list(c) if name in ("colour", "shop", "email") else c.to_numpy(float))
        for name, c in cells.items()
    }
    columns["size_m"] = columns.pop("size m²")
    log_prob = served.signatures["log_prob"](**columns, y=y.to_numpy())["log_prob"]
    np.testing.assert_allclose(log_prob, messy.predict_distribution(frame).log_prob(y), atol=1e-4)
    np.testing.assert_allclose(served.signatures["serving_default"](**columns)["mean"], messy.predict(frame), atol=1e-4)
    interval = served.signatures["interval"](**columns, coverage=np.float64(0.8))["interval"]
    np.testing.assert_allclose(interval, messy.predict_interval(frame, 0.8), atol=1e-3)

    messy.export(tmp_path / "model.onnx", format="onnx")
    inputs = {
        name: [cell.decode() if name in ("colour", "shop", "email") else cell for cell in values.numpy()]
        for name, values in columns.items()
    }
    (tmp_path / "request.json").write_text(json.dumps(inputs | {"y": list(y), "levels": [0.01, 0.8]}))
    code = """
        import json, sys, numpy as np, onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")
        request = {name: np.array(values) for name, values in json.load(open("request.json")).items()}
        names = [output.name for output in session.get_outputs()]
        answers = dict(zip(names, session.run(None, request)))
        del request["y"], request["levels"]
        answers["bare mean"] = session.run(["mean"], request)[0]
        assert "tensorflow" not in sys.modules and "keras" not in sys.modules
        print(json.dumps({name: values.tolist() for name, values in answers.items()}))
    """
    answers = json.loads(run_python(code, tmp_path))
    dist = messy.predict_distribution(frame)
    expected = {"mean": dist.mean(), "bare mean": dist.mean(), "quantile": dist.quantile([0.01, 0.8])}
    expected |= {"cdf": dist.cdf(y), "log_prob": dist.log_prob(y), "interval": messy.predict_interval(frame)}
    assert set(answers) == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(answers[name], values, atol=1e-3, err_msg=name)


@plain_group
def test_it_is_accurate_and_repeatable(plain):
    x, y = plain_table(1000, 1)
    assert plain.score(x, y) > -0.215 - 0.12  # the true density scores -0.215
    assert plain.model_.members == 1
    with ThreadPoolExecutor(2) as pool:  # at once, and from a sparse matrix
        tables = [plain_table()[0], sparse.csr_matrix(plain_table()[0])]
        for again in pool.map(lambda table: clone(plain).fit(table, plain_table()[1]), tables):
            np.testing.assert_array_equal(again.predict(x), plain.predict(x))
    with pytest.raises(ValueError, match="calibrate"):
        plain.predict_interval(x)


@plain_group
@pytest.mark.parametrize(("a", "b"), [(1e-6, 0), (1e6, -1e6), (1, 1e9)])
def test_the_targets_units_do_not_matter(plain, a, b):
    (x, y), (x_test, y_test) = plain_table(), plain_table(1000, 1)
    assert fast().fit(x, a * y + b).score(x_test, a * y_test + b) + np.log(a) == pytest.approx(
        plain.score(x_test, y_test), abs=0.03
    )


@plain_group
def test_distributions_and_regions_pickle(plain):
    x, y = plain_table(5, 1)
    dist = plain.predict_distribution(x)
    twin, region = pickle.loads(pickle.dumps((dist, dist.hdr(0.5))))
    np.testing.assert_array_equal(twin.mean(), dist.mean())
    np.testing.assert_array_equal(region.contains(y), dist.hdr(0.5).contains(y))


@plain_group
def test_the_other_teachers_find_what_short_training_misses(monkeypatch):
    plan = recipes.SMALL_PLANS["fast"]
    monkeypatch.setitem(
        recipes.SMALL_PLANS, "fast", plan._replace(teachers=plan.teachers.lengthened(0), learners=recipes.LEARNERS)
    )
    x = plain_table(1500)[0]
    y = np.sin(2 * x[:, 0] + 2 * x[:, 1])
    model = fast().fit(x[:500], y[:500] + 0.1 * np.random.default_rng(1).normal(size=500))
    assert np.median(np.abs(model.predict(x[500:]) - y[500:])) < 0.15  # without them: over 0.5


@plain_group
def test_weights_have_no_units_and_zero_removes_a_row(plain):
    x, y = plain_table()
    weighted = fast().fit(np.vstack([x, [1e9] * 3]), np.append(y, 1e9), sample_weight=[1000] * 300 + [0])
    np.testing.assert_array_equal(weighted.predict(x), plain.predict(x))
    heavy = fast().fit(
        np.vstack([x, x]), np.append(y, y + 5), sample_weight=[1] * 300 + [4] * 300, groups=[*range(300)] * 2
    )
    assert np.mean(heavy.predict(x) - y) == pytest.approx(4, abs=0.4)


@plain_group
def test_features_that_only_tell_groups_apart_are_ignored():
    def table(seed):
        rng, groups = np.random.default_rng(seed), np.repeat(np.arange(60), 10)
        return rng.normal(size=(60, 3))[groups], rng.uniform(size=60)[groups] + 0.02 * rng.normal(size=600), groups

    x, y, groups = table(0)
    means = fast().fit(x, y, groups=groups).predict(table(1)[0])
    assert means.std() < 0.2 * y.std()


@plain_group
def test_fine_tuning(plain):
    x, y = plain_table(1000, 1)
    model = copy.deepcopy(plain)
    before = model.score(x, y + 1)
    assert model.set_params(warm_start=True).fit(plain_table()[0], plain_table()[1] + 1).score(x, y + 1) > before + 1


@plain_group
def test_it_works_in_a_pipeline_and_a_grid_search():
    search = GridSearchCV(
        make_pipeline(StandardScaler(), fast()), {"ddnregressor__random_state": [1]}, cv=2, refit=False
    )
    assert search.fit(*plain_table()).best_score_ > -0.6


@plain_group
def test_censoring_is_corrected_for():
    x, y = plain_table(1000)
    y = 0.3 * x[:, 0] + (y - x[:, 0]) / 0.3
    limit = np.random.default_rng(1).normal(size=1000)
    model = fast().fit(x, np.minimum(y, limit), y_upper=np.where(y > limit, np.inf, y))
    assert abs(np.mean(model.predict_distribution(x).quantile(0.5) - 0.3 * x[:, 0])) < 0.12  # ignored: -0.55
    truth = np.where(y > limit, stats.norm.logsf(limit, 0.3 * x[:, 0]), stats.norm.logpdf(y, 0.3 * x[:, 0])).mean()
    assert model.score(x, np.minimum(y, limit), y_upper=np.where(y > limit, np.inf, y)) == pytest.approx(
        truth, abs=0.04
    )
    with pytest.raises(ValueError, match="needs `y_upper`"):
        model.score(x, y)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(fast(), {"random_state": [0]}, cv=[(np.arange(700), np.arange(700, 1000))], refit=False)
        search.fit(x, np.minimum(y, limit), y_upper=np.where(y > limit, np.inf, y))
    assert search.best_score_ == pytest.approx(truth, abs=0.1)


def test_it_finds_a_wave_among_many_irrelevant_features():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (900, 120))
    y = x[:, 110] + np.sin(5 * x[:, 110]) + 0.3 * rng.normal(size=900)
    model = fast().fit(x[:600], y[:600])
    assert np.all(np.array(model.model_.get_layer("embedding").chosen)[:, 0] == 110)
    assert model.score(x[600:], y[600:]) > -0.5  # the truth: -0.215; a straight line: -1.15


def test_too_many_levels_are_refused():
    ids = np.arange(1_000_001)
    with pytest.raises(ValueError, match="'id' has 1,000,001 distinct values; the limit is 1,000,000"):
        fast().fit(pd.DataFrame({"id": pd.Categorical(ids)}), ids % 7)


def test_a_count_and_a_dependent_second_target():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(700, 1))
    visits = rng.poisson(1 + 4 * x[:, 0])
    y = pd.DataFrame({"visits": visits, "cost": visits + 0.1 * rng.normal(size=700)})
    model = fast().fit(x[:500], y[:500]).calibrate(x[500:540], y[500:540])
    assert model.score(x[540:], y[540:][["cost", "visits"]]) > -1.5  # the truth: -1.0; independent: -3.8
    dist = model.predict_distribution(x[:4])
    samples = dist.sample(256, seed=0)
    assert np.all(samples[..., 0] % 1 == 0) and np.median(np.abs(samples[..., 1] - samples[..., 0])) < 0.2
    np.testing.assert_allclose(sum(dist.marginal("visits").pmf(k) for k in range(60)), 1, atol=1e-4)
    assert model.predict_region(x[500:540], 0.8).contains(y[500:540]).sum() in (33, 34)
    assert model.predict_interval(x[:4], 0.8).shape == (4, 2, 2)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, {"y": pd.Series([1.0, np.nan, 2, 3], name="price")}, "missing value .* row 1, column 'price'"),
        ({"bounds": (1.5, None)}, {}, r"outside the bounds \(1.5, inf\) in row 0"),
        ({"bounds": 3}, {}, "bounds"),
        ({"quality": "great"}, {}, "quality"),
        ({"resolution": "fine"}, {}, "resolution"),
        ({"monotone": {"area": 1}}, {}, "names the column 'area'"),
        ({"monotone": {0: 2}}, {}, "1 or -1"),
        ({"monotone": {"c": 1}}, {"X": pd.DataFrame({"c": list("abab")})}, "no order"),
        ({}, {"exposure": [1, -1, 1, 1]}, "`exposure` is negative in row 1"),
        ({}, {"exposure": [1, 0, 1, 1]}, "is zero, though `y` is not, in row 1"),
        ({}, {"exposure": "years"}, "names the column 'years'"),
        ({}, {"time": "day"}, "`time` must be a column"),
        ({}, {"X": pd.DataFrame({"tags": [["p"]] * 4})}, "'tags' holds a list"),
        ({}, {"X": pd.DataFrame({"a": range(4)}), "y": pd.Series([1.0, 4, 2, 3]).sort_values()}, "different orders"),
        ({}, {"y": [2, 2, 2, 2]}, "constant"),
        ({}, {"y_upper": [0, 5, 5, 5]}, "lower end above its upper end in row 0"),
        ({}, {"groups": [1, 1, 1, 1]}, "two groups"),
        ({}, {"X": pd.DataFrame([[1, 2]] * 4, columns=["a", "a"])}, "more than one column named 'a'"),
        ({}, {"X": np.zeros((4, 5001))}, "limit is 5,000"),
        ({}, {"y": np.arange(4 * 33).reshape(4, 33)}, "at most 32 target"),
    ],
)
def test_bad_input_is_named(options, change, message):
    with pytest.raises(ValueError, match=message):
        DDNRegressor(**options).fit(**{"X": np.arange(4.0)[:, None], "y": [1.0, 2.5, 2, 3]} | change)
