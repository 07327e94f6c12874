"""Reading columns and targets, and holding rows out: all that needs no training."""

import numpy as np
import pandas as pd
import pytest

from ddn_keras.data.encoding import Encoding, find_kinds, read_typed
from ddn_keras.distributions.recognition import infer_support, recording_step
from ddn_keras.distributions.support import Support
from ddn_keras.ensemble import folds, screening
from ddn_keras.ensemble.training_set import Block, Declared, TrainingSet

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=2000)


def encode(column, y=None):
    frame = pd.DataFrame({"c": column})
    kinds = find_kinds(frame)
    return Encoding.fit(
        read_typed(frame, kinds), kinds, (NORMAL[: len(frame)] if y is None else y)[:, None], np.arange(len(frame)) % 10
    )


def test_a_level_does_not_leak_its_own_target():
    _, features = encode([f"id{i % 701}" for i in range(2000)])
    assert np.abs([np.corrcoef(column, NORMAL)[0, 1] for column in features.T]).max() < 0.1
    effect = RNG.normal(size=700)[np.arange(2000) // 3]
    _, features = encode([f"id{i // 3}" for i in range(2000)], effect)
    assert np.corrcoef(features[:, -2], effect)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("clean", "other"),
    [
        ([1.0, 2.0, np.nan, 4.0], pd.array([1, 2, None, 4], "Int64")),
        ([1.5, 2.0, np.nan, 4.0], ["1.5", " 2", "", "4"]),
        ([1.0, 0.0, np.nan, 1.0], [True, False, None, True]),
        (pd.Categorical([1, 2, 1, 2]), [1.0, 2.0, 1.0, 2.0]),
        (["yes", "no", "yes", "no"], [True, False, True, False]),
        (["None", "1", "x"] * 2, ["None", "1.0", "x"] * 2),
        (["a", "b", "a", "b"], ["a ", " b", "a", "b"]),
        (pd.to_datetime(["2024-01-01", "2024-02-03"]), ["2024-01-01", "2024-02-03T01:00+01:00"]),
    ],
)
def test_other_forms_of_a_column_give_the_same_features(clean, other):
    encoding, features = encode(clean)
    assert np.ptp(features, axis=0).any()
    np.testing.assert_allclose(encoding.features(encoding.read(pd.DataFrame({"c": other}))), features)


def test_a_stray_cell_is_reported_and_codes_stay_labels():
    with pytest.raises(ValueError, match="'c' holds 'abc' in row 30"):
        encode([*np.linspace(0, 1, 30), "abc"])
    assert encode(["01234", "10115"] * 5)[0].columns[0].levels == ["01234", "10115"]


def test_outliers_and_offsets_do_not_flatten_a_column():
    for column in (np.append(NORMAL[:99], 1e15), 1.7e9 + NORMAL[:100]):
        assert 0.3 < encode(column)[1][:99].std() < 2


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (NORMAL, {}),
        (NORMAL.round(1), {}),
        (np.exp(NORMAL), {"low": 0}),
        (RNG.beta(2, 2, 2000), {"low": 0, "high": 1}),
        (100 * RNG.beta(5, 1, 2000), {"low": 0, "high": 100}),
        (RNG.poisson(20, 2000), {"resolution": 1, "low": 0}),
        (RNG.integers(1, 6, 2000), {"resolution": 1, "low": 1, "high": 5}),
        (RNG.integers(1, 11, 2000) / 2, {"resolution": 0.5, "low": 0.5, "high": 5}),
        (np.maximum(NORMAL, 0), {"point_masses": (0,), "low": 0}),
        (np.minimum(NORMAL, 1.5), {"point_masses": (1.5,), "high": 1.5}),
        (NORMAL * (RNG.random(2000) < 0.8), {"point_masses": (0,)}),
    ],
)
def test_the_support_is_recognised(y, expected):
    support = infer_support(y * 1.0, y * 1.0, "auto", None)
    assert support == Support(**expected, origin=support.origin, inferred=True)


def test_resolution_and_bounds_override_what_is_recognised():
    y = RNG.poisson(200, 300) * 1.0
    assert infer_support(y, y, None, (100, None)) == Support(low=100)
    assert infer_support(y, y, 5, (None, None)) == Support(5)


def test_the_recording_step_ignores_units():
    assert recording_step(NORMAL) == 0
    assert recording_step(3e-6 * NORMAL.round(2) + 7) == pytest.approx(3e-8, rel=1e-4)


def test_no_group_is_split_and_no_held_out_row_is_trained_on():
    groups = RNG.integers(40, size=30_000)
    parts = folds.Parts(np.arange(len(groups)), groups, RNG)
    rows = folds.Rows(groups, None, parts.of_rows, None, None)
    five = folds.Folds(5, parts.count, False)
    positions, owners = five.held_out(rows, False, RNG)
    for fold, trains_on in enumerate(five.trains_on(rows).T):
        assert np.any(owners == fold) and not set(groups[positions[owners == fold]]) & set(groups[trains_on])


def test_copies_make_no_edge_and_stay_together():
    x, y = np.repeat(RNG.random((50, 1)), 10, axis=0), np.repeat(RNG.poisson(50, 50), 10)
    data = TrainingSet(Block(x, y), Declared("auto", None, None, None), None, RNG)
    assert data.supports[0].limits == (0, np.inf)
    assert np.ptp(data.rows.parts.reshape(50, 10), axis=1).max() == 0


def test_a_column_that_was_empty_may_hold_anything():
    encoding, _ = encode([np.nan] * 4)
    assert encoding.features(encoding.read(pd.DataFrame({"c": ["late"]}))).tolist() == [[0]]


def test_screening_keeps_what_matters_in_a_wide_table():
    x = RNG.normal(size=(500, 100))
    useful = screening.screen(x, (x[:, 0] + x[:, 1] + 0.3 * NORMAL[:500])[:, None], np.arange(500), RNG) > 0
    assert useful[:2].all() and useful.sum() < 10
