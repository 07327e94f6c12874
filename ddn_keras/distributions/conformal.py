"""Split conformal prediction: how far to widen a model's own sets so that they cover as they should."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ddn_keras.distributions.distribution import Distribution, check_share
from ddn_keras.distributions.region import IntervalRegion, Region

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
        return self._spare_weight(coverage) >= 0

    def interval(self, dist: Distribution, coverage: float) -> np.ndarray:
        tails = np.array([self._threshold(scores, coverage) for scores in self.tails])
        tails = np.minimum(tails, 0.5) * (1 - ROUNDING)
        ends = dist.marginal_quantiles([tails, 1 - tails]).swapaxes(1, 2)
        ends[:, tails == 0] = [-np.inf, np.inf]
        return ends[:, 0] if dist.num_targets == 1 else ends

    def region(self, dist: Distribution, coverage: float) -> Region:
        outside = self._threshold(self.levels, coverage)
        if outside > 1e-9:
            return dist.hdr(1 - outside * (1 - ROUNDING))
        everything = (np.zeros(len(dist)), partial(_holds_anything, len(dist)))
        if dist.num_targets > 1:
            return Region(*everything)
        return IntervalRegion(*everything, [np.array([[-np.inf, np.inf]])] * len(dist))

    def _spare_weight(self, coverage: float) -> float:
        """The weight of the rows that a set may miss, once a new row, of typical weight, is counted as missed."""
        check_share("coverage", coverage)
        weights = np.array(self.weights)
        typical = np.average(weights, weights=weights)
        return (weights.sum() + typical) * (1 - coverage) - typical + 1e-9

    def _threshold(self, scores: list[float], coverage: float) -> float:
        """A new row's score is below this with a probability of at most `1 - coverage`."""
        if not self.can_cover(coverage):
            needed = math.ceil(1 / (1 - coverage) - 1e-9) - 1
            count = sum(self.weights) ** 2 / np.square(self.weights).sum()
            note = "" if min(self.weights) == 1 else ", allowing for their weights"
            raise ValueError(
                f"A coverage of {coverage} needs at least {needed} calibration rows, and there were {count:.3g}{note}."
            )
        order = np.argsort(scores)
        missed = np.searchsorted(np.cumsum(np.array(self.weights)[order]), self._spare_weight(coverage), "right")
        return scores[order[min(missed, len(order) - 1)]]


def _holds_anything(num_rows: int, y: ArrayLike) -> np.ndarray:
    return np.ones(num_rows, bool)
