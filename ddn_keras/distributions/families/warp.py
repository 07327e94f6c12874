"""A power transform that draws in long tails."""

from typing import NamedTuple

import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor

POWERS = (0.6, 0.35, 0.2)  # never 0: under a logarithm, logistic tails can make the mean infinite
WIDTHS = (1.0, 0.2)  # of the straight part, as shares of the distance to the median
MIN_GAIN = 0.15  # nats a row that a warp must add to the marginal likelihood


class Warp(NamedTuple):
    """`z = (g((y - centre) / width) - shift) / spread`, where `g(v) = sign(v) ((1 + |v|)^power - 1) / power`."""

    centre: Tensor
    width: Tensor
    power: Tensor
    shift: Tensor
    spread: Tensor

    def forward(self, y: Tensor) -> Tensor:
        v = (y - self.centre) / self.width
        bent = ops.sign(v) * ops.expm1(self.power * ops.log1p(ops.abs(v))) / self.power
        return (ops.where(self.power == 1, v, bent) - self.shift) / self.spread

    def inverse(self, z: Tensor) -> Tensor:
        g = z * self.spread + self.shift

        def unbend() -> Tensor:  # most of the cost of a mean, so a straight warp skips it
            return ops.sign(g) * ops.expm1(ops.log1p(self.power * ops.abs(g)) / self.power)

        return self.centre + self.width * ops.cond(self.power == 1, lambda: g, unbend)

    def log_slope(self, y: Tensor) -> Tensor:
        bend = (self.power - 1) * ops.log1p(ops.abs(y - self.centre) / self.width)
        return bend - ops.log(self.width * self.spread)


def typical_values(y: np.ndarray, weights: np.ndarray, size: int = 10_000) -> np.ndarray:
    """Sorted values that stand for weighted `y`, not all equal unless `y` is."""
    values = np.quantile(y, (np.arange(size) + 0.5) / size, weights=weights, method="inverted_cdf")
    values[0], values[-1] = y.min(), y.max()
    return values


def root_warp(y: np.ndarray, step: float | None) -> Warp:
    """About the square root of `y`, which is never negative. It steadies a variance that grows as the mean does."""
    width = 0.4 * step if step and np.median(y[y > 0]) < 100 * step else 0.02 * np.median(y[y > 0])
    roots = 2 * (np.sqrt(1 + y / width) - 1)
    return Warp(0.0, width, 0.5, roots.mean(), roots.std())


def fit_warp(y: np.ndarray, powers: tuple[float, ...] = POWERS) -> Warp:
    """The warp under which sorted values `y`, not all equal, look most like a normal sample."""
    distinct = np.unique(y)
    low, median, high = np.quantile(distinct if np.ptp(np.quantile(y, [0.25, 0.75])) == 0 else y, [0.25, 0.5, 0.75])

    def score(centre: float, width: float, power: float) -> tuple[float, Warp]:
        v = (y - centre) / width
        g = np.sign(v) * np.expm1(power * np.log1p(np.abs(v))) / power
        # A few wild values must not set the units, so the spread is that of winsorised values.
        tame = np.clip(g, *np.quantile(g, [0.01, 0.99]))
        tame = tame if tame.std() > 0 else g
        log_likelihood = (power - 1) * np.log1p(np.abs(v)).mean() - np.log(width * g.std())
        return log_likelihood, Warp(centre, width, power, tame.mean(), tame.std())

    plain = score(median, high - low, 1.0)
    anchors = [(median, high - low), (y[0], median - y[0]), (y[-1], y[-1] - median)]
    bent = [
        score(centre, share * reach, power)
        for centre, reach in anchors
        if reach > 0
        for share in WIDTHS
        for power in powers
    ]
    best = max(bent, key=lambda candidate: candidate[0])
    return best[1] if best[0] > plain[0] + MIN_GAIN else plain[1]
