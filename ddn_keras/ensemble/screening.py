"""Finds the features that matter, for the members that are shown only those."""

import numpy as np
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from ddn_keras.ensemble.folds import Folds, Rows

SCREENING_ROWS = 2_000  # or more, in a narrow table
SCREENING_CELLS = 40_000


def screen_folds(rows: Rows, folds: Folds, rng: np.random.Generator) -> np.ndarray:
    """`(folds, features)`: each fold's `screen`, of its own training rows."""
    y = rows.labels.values
    return np.array([screen(rows.x, y, np.flatnonzero(own), rng) for own in folds.trains_on(rows).T])


def screen(x: np.ndarray, y: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How much more useful a small forest finds each feature than the best of some shuffled copies."""
    rows = rng.permutation(rows)[: max(SCREENING_ROWS, SCREENING_CELLS // x.shape[1])]
    x = x[rows]
    ranks = stats.rankdata(y[rows], axis=0) / len(rows) - 0.5
    decoys = rng.permuted(x[:, rng.integers(x.shape[1], size=min(x.shape[1], 100))], axis=0)
    leaf = max(5, len(rows) // 200)
    forest = ExtraTreesRegressor(32, min_samples_leaf=leaf, max_features=0.5, random_state=rng.integers(2**31))
    forest.fit(np.hstack([x, decoys]), np.hstack([ranks, np.abs(ranks)]))  # both location and spread
    real, shuffled = np.split(forest.feature_importances_, [x.shape[1]])
    return real - shuffled.max()
