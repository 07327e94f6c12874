"""What holds for any parameters of a distribution, and for any table. The examples are the same on every run."""

import json

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from keras import ops
from scipy import special

from ddn_keras.data.encoding import Encoding, find_kinds, read_typed
from ddn_keras.distributions.families.histogram import Histogram
from ddn_keras.distributions.families.logistic import Logistic
from ddn_keras.distributions.families.mixture import Mixture
from ddn_keras.distributions.families.warp import Warp, fit_warp
from ddn_keras.distributions.runner import compile_function
from ddn_keras.io import cells, sheets

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)
MEMBERS, BINS, POINTS, ROWS = 3, 24, 8, 40


def floats(shape, low, high):
    return arrays("float32", shape, elements=st.floats(low, high, width=32))


mixtures = st.tuples(
    floats((MEMBERS, 1, 1), -5, 5), floats((MEMBERS, 1, 1), -2, 2), floats((MEMBERS, 1, BINS), -4, 4),
    floats((MEMBERS, 1, 1), -4, 4),
)  # fmt: skip


def ask(_, loc, log_scale, logits, member_logits, points):
    components = Histogram(Logistic(loc, log_scale), ops.log_softmax(logits))
    mixture = Mixture(components, ops.log_softmax(member_logits, axis=0))
    log_mass = mixture.log_mass(points, points + 0.5, ops.ones_like(points) / 2)
    return {"tails": mixture.tails(points), "log_mass": log_mass, "invert": mixture.invert(points)}


ask = compile_function(ask, True)


def exact_tails(loc, log_scale, logits, member_logits, y):
    """By interpolation in float64: the CDF is linear between the bins' edges, on the logistic's scale."""
    z, masses = (np.asarray(y, float) - loc[:, 0]) / np.exp(log_scale[:, 0]), special.softmax(logits[:, 0] + 0.0, 1)
    weights, edges = special.softmax(member_logits.ravel().astype(float)), np.linspace(0, 1, BINS + 1)
    return [
        weights @ [np.interp(special.expit(side * v), edges, np.cumsum([0, *m[::side]])) for v, m in zip(z, masses)]  # noqa: B905
        for side in (1, -1)
    ]


@seeded
@given(mixtures, floats((1, POINTS), -20, 20))
def test_tails_and_masses_match_float64(parameters, points):
    answers = ask([], *parameters, points)
    (below, above), (next_below, next_above) = (exact_tails(*parameters, points + shift) for shift in (0, 0.5))
    np.testing.assert_allclose(np.array(answers["tails"])[:, 0], [below, above], rtol=2e-3, atol=1e-30)
    between = np.where(below < 0.5, next_below - below, above - next_above)
    np.testing.assert_allclose(np.exp(answers["log_mass"])[0], between, rtol=5e-3, atol=1e-6)


@seeded
@given(mixtures, floats((1, POINTS), -20, 20))
def test_a_quantile_has_its_level_however_far_out(parameters, log_odds):
    below, above = exact_tails(*parameters, ask([], *parameters, log_odds)["invert"])
    np.testing.assert_allclose(below, special.expit(log_odds[0]), atol=5e-5)
    np.testing.assert_allclose(np.log(below / above), log_odds[0], atol=5e-3)


@seeded
@given(arrays(float, ROWS, elements=st.integers(-(10**6), 10**6), unique=True), st.sampled_from([1, 3]))
def test_a_warp_rises_and_is_undone_by_its_inverse(values, power):
    y = np.sort(values / 1e6) ** power
    warp = Warp(*(ops.convert_to_tensor(value, "float32") for value in fit_warp(y)))
    z = warp.forward(ops.convert_to_tensor(y, "float32"))
    assert np.all(np.diff(z) >= 0)
    np.testing.assert_allclose(warp.inverse(z), y, atol=1e-5 * np.abs(y).max())


def column(elements):
    return st.lists(st.none() | elements, min_size=ROWS, max_size=ROWS)


labels = st.text('ab ,;"é', max_size=3).map(lambda text: f"<{text}>")
tables = st.fixed_dictionaries(
    {
        "number": column(st.floats(-1e30, 1e30, allow_subnormal=False)).map(lambda values: np.array(values, float)),
        "label": column(labels),
        "flag": column(st.booleans()),
        "day": column(st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2200").date())).map(pd.to_datetime),
    }
).map(pd.DataFrame)


@seeded
@given(tables, tables)
def test_any_table_is_encoded_in_bounds_row_by_row_and_alike_after_saving(table, new):
    kinds = find_kinds(table)
    encoding, own = Encoding.fit(read_typed(table, kinds), kinds, np.arange(ROWS)[:, None], np.arange(ROWS) % 5)
    new = new.where(np.tile(table.notna().any(), (ROWS, 1)))  # a column that was empty has no known kind
    features = encoding.features(encoding.read(new))
    assert np.abs(own).max() <= 12 and np.abs(features).max() <= 12
    reloaded = Encoding.from_json(json.loads(json.dumps(encoding.to_json())))
    np.testing.assert_array_equal(reloaded.features(reloaded.read(new.iloc[::-3, ::-1])), features[::-3])


@settings(seeded, max_examples=15)
@given(tables, st.sampled_from([(",", "."), (";", ","), ("\t", ".")]))
def test_a_table_comes_back_from_its_file(tmp_path_factory, table, marks):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    table.assign(id=np.arange(ROWS) + 0.5).to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    text = sheets.read_table(path)
    read = cells.parse(
        text, {"number": cells.NUMBER, "label": cells.CATEGORY, "day": cells.Kind("date")}, cells.decimal_mark(text)
    )
    np.testing.assert_allclose(read.number, table.number, rtol=1e-12)
    assert read.label.tolist() == table.label.fillna("").tolist()
    assert read.day.dropna().dt.date.tolist() == table.day.dropna().dt.date.tolist()
