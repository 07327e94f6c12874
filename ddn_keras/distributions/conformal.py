"""Split conformal prediction: how far to widen a model's own sets so that they cover as they should."""

import math
from dataclasses import dataclass

import numpy as np

from ddn_keras.distributions import Distribution, Region
from ddn_keras.distributions.distribution import check_share
from ddn_keras.distributions.region import IntervalRegion

ROUNDING = 1e-4  # sets are widened by this share, so that float32 cannot drop a value on their edge


@dataclass
class Calibration:
    """The held-out rows' sorted scores, most surprising first.

    `tails[j]` is, for target `j`, the smaller of `P(Y <= y)` and `P(Y >= y)`; `levels` is `1 - hdr_level(y)`.
    """

    tails: list[list[float]]
    levels: list[float]

    @classmethod
    def fit(cls, dist: Distribution, y: np.ndarray) -> "Calibration":
        marginals = [(dist.marginal(j), y[:, j]) for j in range(dist.num_targets)]
        tails = [np.minimum(one.cdf(value), one.sf(value) + one.pmf(value)) for one, value in marginals]
        return cls(np.sort(tails).tolist(), np.sort(1 - dist.hdr_level(y)).tolist())

    def interval(self, dist: Distribution, coverage: float) -> np.ndarray:
        results = []
        for j, tails in enumerate(self.tails):
            tail = min(tails[self._rank(coverage)], 0.5) * (1 - ROUNDING)
            ends = dist.marginal(j).quantile([tail, 1 - tail])
            results.append(ends if tail > 0 else np.full_like(ends, np.inf) * [-1, 1])
        return results[0] if dist.num_targets == 1 else np.stack(results, axis=1)

    def region(self, dist: Distribution, coverage: float) -> Region:
        outside = self.levels[self._rank(coverage)]
        if outside > 1e-9:
            return dist.hdr(1 - outside * (1 - ROUNDING))
        everything = (np.zeros(len(dist)), lambda y: np.ones(len(dist), bool))
        if dist.num_targets > 1:
            return Region(*everything)
        return IntervalRegion(*everything, [np.array([[-np.inf, np.inf]])] * len(dist))

    def _rank(self, coverage: float) -> int:
        """A new row's score is below the one at this index with a probability of at most `1 - coverage`."""
        check_share("coverage", coverage)
        rank = math.floor((len(self.levels) + 1) * (1 - coverage) + 1e-9)
        if rank < 1:
            needed = math.ceil(1 / (1 - coverage) - 1e-9) - 1
            raise ValueError(
                f"A coverage of {coverage} needs at least {needed} calibration rows, and there were {len(self.levels)}."
            )
        return rank - 1
