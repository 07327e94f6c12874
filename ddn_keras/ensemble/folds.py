"""Which rows each fold trains on, and on which it is checked."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ddn_keras.data.reader import take_rows
from ddn_keras.distributions.observations import Labels

MAX_HELD_OUT = 2_000  # rows in one fold: more would cost time and change no decision
NO_PART = -1


class Rows(NamedTuple):
    """Encoded features, and targets in their own units.

    Attributes:
        parts: each fold leaves out one part of the rows.
        probed: the rows that the *probe* leaves out: the latest, or the user's validation rows.
        originals: equal for rows that are copies of each other.
    """

    x: np.ndarray
    labels: Labels
    parts: np.ndarray
    probed: np.ndarray
    originals: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return take_rows(self, rows)


class Parts:
    """Divides rows into 5, 10 or 20 equal parts, more as evidence grows. No group is split, nor a row's copies."""

    def __init__(self, originals: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> None:
        units = find_units(originals, groups)
        num_units = int(units.max()) + 1
        if num_units < 2:
            raise ValueError("`groups` must hold at least two groups, so that one can be held out.")
        self.count = 20 if num_units >= 5_000 else 10 if num_units >= 250 else min(5, num_units)
        self.of_rows = (rng.permutation(num_units) % self.count)[units]

    def by_key(self, keys: np.ndarray) -> pd.Series:
        """For finding the parts of further rows, from each of these rows' group or hash."""
        parts = pd.Series(self.of_rows, keys)
        return parts[~parts.index.duplicated()]


def find_units(originals: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Numbers the sets of rows that must stay together, from 0."""
    copies = pd.factorize(originals)[0]
    if groups is None:
        return copies
    codes = pd.factorize(pd.Index(groups))[0]
    size = len(codes)
    links = sparse.coo_array((np.ones(size), (codes, size + copies)), (2 * size, 2 * size))
    joined = pd.factorize(connected_components(links, directed=False)[1][codes])[0]
    return joined if 2 * joined.max() >= codes.max() else codes  # a few common rows can chain all groups into one


@dataclass
class Folds:
    """`count` folds, and then, if there is one, the probe. It is a fold that is only checked, and is not kept."""

    count: int
    num_parts: int
    has_probe: bool

    def __len__(self) -> int:
        return self.count + self.has_probe

    def trains_on(self, rows: Rows) -> np.ndarray:
        """`(rows, len(self))`."""
        mask = rows.parts[:, None] != np.arange(self.count) % self.num_parts
        return np.column_stack([mask, ~rows.probed]) if self.has_probe else mask

    def held_out(self, rows: Rows, of_probe: bool, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The positions of rows that were left out, by the probe or else by the others, and the fold of each."""
        left_out = ~self.trains_on(rows)
        folds = [self.count] if of_probe else list(range(self.count))
        limit = MAX_HELD_OUT * (self.count if of_probe else 1)
        chosen = [rng.permutation(np.flatnonzero(left_out[:, fold]))[:limit] for fold in folds]
        return np.concatenate(chosen), np.repeat(folds, list(map(len, chosen)))
