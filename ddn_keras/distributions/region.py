"""Highest-density regions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ddn_keras.distributions.families.univariate import Cells


@dataclass(frozen=True)
class Region:
    """For each row, the smallest set of values that holds a given probability.

    Attributes:
        threshold: `(n,)`, the density at the region's edge.
        contains: given `y` as for `log_prob`, says for each row whether it is inside.
        intervals, length: with one target only: each row's disjoint intervals, and their total length.
    """

    threshold: np.ndarray
    contains: Callable[[ArrayLike], np.ndarray]


@dataclass(frozen=True)
class IntervalRegion(Region):
    """A region of one target. `intervals[i]` is row `i`'s `(k, 2)` array of disjoint closed intervals, in order."""

    intervals: list[np.ndarray]

    @property
    def length(self) -> np.ndarray:
        """`(n,)`, the total length of each row's intervals."""
        return np.array([np.diff(row).sum() for row in self.intervals])


def log_threshold(log_height: np.ndarray, mass: np.ndarray, coverage: float) -> np.ndarray:
    """The highest level such that the points at or above it hold `coverage` of the mass."""
    order = np.argsort(-log_height, axis=1)
    held = np.cumsum(np.take_along_axis(mass, order, axis=1), axis=1, dtype=float)
    last = np.minimum((held < coverage * held[:, -1:]).sum(axis=1, keepdims=True), order.shape[1] - 1)
    return np.take_along_axis(log_height, np.take_along_axis(order, last, axis=1), axis=1)[:, 0]


def mass_above(log_height: np.ndarray, mass: np.ndarray, level: np.ndarray, ties: float) -> np.ndarray:
    """With no `ties`, the inverse of `log_threshold`: a point at `level` is in every region of a greater coverage."""
    counted = (log_height > level[:, None]) + ties * (log_height == level[:, None])
    return np.sum(mass * counted, axis=1, dtype=float) / mass.sum(axis=1, dtype=float)


def height_of_cell(cells: Cells, y: np.ndarray) -> np.ndarray:
    """The log-height of the highest cell that holds each row's `y`."""
    holds = (cells.low <= y[:, None]) & (y[:, None] <= cells.high)
    return np.where(holds, cells.log_height, -np.inf).max(axis=1)


def merge_cells(cells: Cells, level: np.ndarray) -> list[np.ndarray]:
    """Each row's runs of cells that reach `level`, as intervals."""
    result = []
    for low, high, height, least in zip(cells.low, cells.high, cells.log_height, level, strict=True):
        chosen = height >= least
        real = (low < high) | (chosen & (low == high)) | ((low == high) & (np.roll(high, 1) < low))
        change = np.diff(chosen[real].astype(np.int8), prepend=0, append=0)
        result.append(np.stack([low[real][change[:-1] == 1], high[real][change[1:] == -1]], axis=1))
    return result
