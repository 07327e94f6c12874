"""Which rows each member is validated on, and which features it sees."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

MAX_HELD_OUT = 2_000  # rows in one fold: more would cost time and change no decision
SCREENING_ROWS = 2_000  # or more, in a narrow table
SCREENING_CELLS = 40_000


class Parts:
    """Divides rows into 5, 10 or 20 equal parts, more as evidence grows. No group is split."""

    def __init__(self, num_rows: int, groups: np.ndarray | None, rng: np.random.Generator) -> None:
        self.groups: pd.Index | None
        codes, self.groups = (np.arange(num_rows), None) if groups is None else pd.factorize(pd.Index(groups))
        units = int(codes.max()) + 1
        if units < 2:
            raise ValueError("`groups` must hold at least two groups, so that one can be held out.")
        self.count = 20 if units >= 5_000 else 10 if units >= 250 else min(5, units)
        self._of_units = rng.permutation(units) % self.count
        self.of_rows = self._of_units[codes]

    def of_groups(self, groups: np.ndarray | None, num_rows: int) -> np.ndarray:
        """The parts of further rows: their group's, or -1 for none."""
        if (groups is None) != (self.groups is None):
            raise ValueError("Give `groups` for all of the rows, those of `more_rows` too, or for none.")
        if self.groups is None:
            return np.full(num_rows, -1)
        codes = self.groups.get_indexer(groups)
        return np.where(codes < 0, -1, self._of_units[codes])

    def held_by(self, parts: np.ndarray, folds: int) -> np.ndarray:
        """`(rows, folds)`: whether each of `parts` is the one that each fold holds out."""
        return parts[:, None] == np.arange(folds) % self.count

    def hold_out(self, folds: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Two masks, `(rows, folds)`: the rows that each fold trains on, and those that it is validated on.

        With groups, a fold trains on nothing of its part, even if that has more rows than it needs.
        """
        own = self.held_by(self.of_rows, folds)
        held = np.zeros_like(own)
        for fold in range(folds):
            held[rng.permutation(np.flatnonzero(own[:, fold]))[:MAX_HELD_OUT], fold] = True
        return ~(held if self.groups is None else own), held


def screen(x: np.ndarray, y: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """How much more useful a small forest finds each feature than the best of some shuffled copies."""
    rows = rng.permutation(rows)[: max(SCREENING_ROWS, SCREENING_CELLS // x.shape[1])]
    x, ranks = x[rows], stats.rankdata(y[rows], axis=0) / len(rows) - 0.5
    decoys = rng.permuted(x[:, rng.integers(x.shape[1], size=min(x.shape[1], 100))], axis=0)
    leaf = max(5, len(rows) // 200)
    forest = ExtraTreesRegressor(32, min_samples_leaf=leaf, max_features=0.5, random_state=rng.integers(2**31))
    forest.fit(np.hstack([x, decoys]), np.hstack([ranks, np.abs(ranks)]))  # both location and spread
    real, shuffled = np.split(forest.feature_importances_, [x.shape[1]])
    return real - shuffled.max()
