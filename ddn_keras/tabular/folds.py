"""Which rows each member is validated on, and which features it sees."""

import numpy as np
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

MAX_HELD_OUT = 2_000  # rows in one fold: more would cost time and change no decision
WIDE = 20  # features, from which screening starts
SCREENING_ROWS = 2_000


def assign_parts(num_rows: int, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Labels each row with one of 5, 10 or 20 equal parts, more as evidence grows. No group is split."""
    codes = np.arange(num_rows) if groups is None else groups
    units = int(codes.max()) + 1
    if units < 2:
        raise ValueError("`groups` must hold at least two groups, so that one can be held out.")
    count = 20 if units >= 5_000 else 10 if units >= 250 else min(5, units)
    return (rng.permutation(units) % count)[codes]


def hold_out(
    parts: np.ndarray, folds: int, whole_parts: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks, `(rows, folds)`: the rows that each fold trains on, and those that it is validated on.

    With `whole_parts`, a fold trains on nothing of its part, even if that has more rows than it needs.
    """
    in_part = parts[:, None] == np.arange(folds) % (parts.max() + 1)
    held = np.zeros_like(in_part)
    for fold in range(folds):
        held[rng.permutation(np.flatnonzero(in_part[:, fold]))[:MAX_HELD_OUT], fold] = True
    return ~(in_part if whole_parts else held), held


def screen(x: np.ndarray, y: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Which features a small forest finds more useful than shuffled copies of them."""
    if x.shape[1] < WIDE:
        return np.ones(x.shape[1], bool)
    rows = rng.permutation(rows)[:SCREENING_ROWS]
    x, ranks = x[rows], stats.rankdata(y[rows], axis=0) / len(rows) - 0.5
    decoys = rng.permuted(x[:, rng.integers(x.shape[1], size=min(x.shape[1], 100))], axis=0)
    forest = ExtraTreesRegressor(32, min_samples_leaf=5, max_features=0.5, random_state=rng.integers(2**31))
    forest.fit(np.hstack([x, decoys]), np.hstack([ranks, np.abs(ranks)]))  # both location and spread
    real, shuffled = np.split(forest.feature_importances_, [x.shape[1]])
    return real > shuffled.max()
