"""Split conformal prediction: how far to widen a model's own sets so that they cover as they should."""

import math
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from ddn_keras.distributions.distribution import Distribution, check_share
from ddn_keras.distributions.region import IntervalRegion, Region
from ddn_keras.distributions.tensors import Tensor

ROUNDING = 1e-4  # sets are widened by this share, so that float32 cannot drop a value on their edge


@dataclass
class Calibration:
    """How surprising the held-out rows were: the lower a score, the more.

    Attributes:
        tails: for each target and row, the smaller of `P(Y <= y)` and `P(Y >= y)`.
        levels: for each row, the probability outside the smallest region that holds it.
        weights: how much each row counts.
    """

    tails: list[list[float]]
    levels: list[float]
    weights: list[float]

    @classmethod
    def fit(cls, dist: Distribution, y: np.ndarray, weights: np.ndarray) -> "Calibration":
        counted = weights > 0
        tails = np.minimum(*dist[counted].marginal_tails(y[counted]))
        levels = 1 - dist[counted].hdr_level(y[counted], ties=0)
        return cls(tails.T.tolist(), levels.tolist(), (weights[counted] / weights.max()).tolist())

    def can_cover(self, coverage: float) -> bool:
        check_share("coverage", coverage)
        return self._spare_weight(coverage) >= 0

    def tail_levels(self, coverage: Tensor, xp: ModuleType = np) -> Tensor:
        """For each target, the probability to leave out on either side. At 0, no finite interval would do."""
        tails = xp.stack([self._threshold(scores, coverage, xp) for scores in self.tails])
        return xp.minimum(tails, np.float64(0.5)) * np.float64(1 - ROUNDING)

    def interval(self, dist: Distribution, coverage: float) -> np.ndarray:
        self._check_enough_rows(coverage)
        tails = self.tail_levels(coverage)
        ends = dist.marginal_quantiles([tails, 1 - tails]).swapaxes(1, 2)
        ends[:, tails == 0] = [-np.inf, np.inf]
        return ends[:, 0] if dist.num_targets == 1 else ends

    def region(self, dist: Distribution, coverage: float) -> Region:
        self._check_enough_rows(coverage)
        outside = self._threshold(self.levels, coverage, np)
        if outside > 1e-9:
            return dist.hdr(1 - outside * (1 - ROUNDING))
        everything = (np.zeros(len(dist)), partial(_holds_anything, len(dist)))
        if dist.num_targets > 1:
            return Region(*everything)
        return IntervalRegion(*everything, [np.array([[-np.inf, np.inf]])] * len(dist))

    def _spare_weight(self, coverage: Tensor) -> Tensor:
        """The weight of the rows that a set may miss, once a new row, of typical weight, is counted as missed."""
        weights = np.array(self.weights)
        typical = np.average(weights, weights=weights)
        return (1 - coverage) * (weights.sum() + typical) - typical + np.float64(1e-9)

    def _threshold(self, scores: list[float], coverage: Tensor, xp: ModuleType) -> Tensor:
        """A new row's score is below this with a probability of at most `1 - coverage`."""
        order = np.argsort(scores)
        weight_before = np.cumsum([0.0, *np.array(self.weights)[order[:-1]]])
        is_within_reach = self._spare_weight(coverage) >= weight_before
        return xp.max(xp.where(is_within_reach, np.array(scores)[order], np.float64(0)))

    def _check_enough_rows(self, coverage: float) -> None:
        if not self.can_cover(coverage):
            needed = math.ceil(1 / (1 - coverage) - 1e-9) - 1
            count = sum(self.weights) ** 2 / np.square(self.weights).sum()
            note = "" if min(self.weights) == 1 else ", allowing for their weights"
            raise ValueError(
                f"A coverage of {coverage} needs at least {needed} calibration rows, and there were {count:.3g}{note}."
            )


def _holds_anything(num_rows: int, y: ArrayLike) -> np.ndarray:
    return np.ones(num_rows, bool)
