"""A histogram over the quantiles of a base distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from keras import ops
from scipy.special import logit, roots_laguerre

from ddn_keras.distributions.families.bin_table import BinTable
from ddn_keras.distributions.families.univariate import GAUSS_POINTS, MAX_LOG_ODDS, Univariate, mass_between
from ddn_keras.distributions.tensors import TINY, Tensor, constant, safe_log, weighted_sum

TAIL_NODES = 8


@dataclass
class Histogram(Univariate):
    """`N` bins that are equally likely under `base`, reweighted to the masses `exp(log_masses)`.

    The density is `base(y) * N * mass[bin of y]`. `log_masses` has the shape `(*batch, N)`.
    """

    base: Univariate
    log_masses: Tensor

    def __post_init__(self) -> None:
        self.num_bins = self.log_masses.shape[-1]
        self.bins = BinTable(self.log_masses)

    def log_prob(self, y: Tensor) -> Tensor:
        log_mass = self.bins.log_mass(bin_index(self.base, y, self.num_bins))
        return self.base.log_prob(y) + log_mass + float(np.log(self.num_bins))

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        below, above = self.base.tails(y)
        return self._reweight(below, False)[0], self._reweight(above, True)[0]

    def tail_and_pdf(self, y: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        tail, pdf = self.base.tail_and_pdf(y, upper)
        tail, height = self._reweight(tail, upper)
        return tail, pdf * height

    def _reweight(self, base_tail: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """The mass of a tail of the base, and the relative height of the bin in which it ends."""
        position = base_tail * self.num_bins
        count = ops.clip(ops.cast(position, "int32"), 0, self.num_bins - 1)
        index = self._index(count, upper)
        mass = self.bins.mass(index)
        tail = self.bins.beyond(index, upper) + mass * (position - ops.cast(count, "float32"))
        return ops.minimum(tail, 1.0), mass * self.num_bins

    def _index(self, count: Tensor, upper: Tensor) -> Tensor:
        """Of the bin that has `count` others between it and the lower end, or the `upper`."""
        return ops.where(upper, self.num_bins - 1 - count, count)

    def invert(self, log_odds: Tensor) -> Tensor:
        # Count bins and mass from the nearer end, where the sums are small and so accurate.
        upper, level = log_odds > 0, ops.sigmoid(-ops.abs(log_odds))
        count = ops.zeros_like(level, "int32")
        for bit in reversed(range((self.num_bins - 1).bit_length())):  # a binary search
            trial = ops.minimum(count + 2**bit, self.num_bins - 1)
            count = ops.where(self.bins.beyond(self._index(trial, upper), upper) < level, trial, count)
        index = self._index(count, upper)
        share = (level - self.bins.beyond(index, upper)) / ops.maximum(self.bins.mass(index), TINY)
        count, share = ops.cast(count, "float32"), ops.clip(share, 0.0, 1.0)
        near = safe_log(count + share) - ops.log(ops.maximum(self.num_bins - count - share, 1e-7))
        return self.base.invert(ops.where(upper, -near, near))

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        # The base's mass times the mean height: unlike a difference of CDFs, exact however narrow the interval.
        start, end = _bin_positions(self.base, low, high, self.num_bins)
        first, last = (ops.minimum(ops.cast(at, "int32"), self.num_bins - 1) for at in (start, end))
        second = ops.minimum(first + 1, last)
        whole_bins = mass_between(
            (self.bins.beyond(second, False), self.bins.beyond(first, True)),
            (self.bins.beyond(last, False), self.bins.beyond(ops.maximum(last - 1, first), True)),
        )
        in_first = ops.minimum(end, ops.cast(first + 1, "float32")) - start
        in_last = ops.where(last > first, end - ops.cast(last, "float32"), 0.0)
        mass = self.bins.mass(first) * in_first + whole_bins + self.bins.mass(last) * in_last
        return self.base.log_mass(low, high, width) + safe_log(mass / (end - start) * self.num_bins)

    def knots(self) -> Tensor:
        pieces = max(self.num_bins, 512) // self.num_bins * self.num_bins  # each bin's edges are among them
        inner = logit(np.arange(1, pieces) / pieces)
        tail = inner[-1] + (MAX_LOG_ODDS - inner[-1]) * np.linspace(0, 1, 65)[1:] ** 2
        knots = self.base.invert(constant(np.concatenate([-tail[::-1], inner, tail])))
        return knots + ops.zeros_like(self.log_masses[..., :1])

    def nodes(self) -> tuple[Tensor, Tensor]:
        log_odds, bins, shares = _quadrature(self.num_bins)
        weights = self.bins.mass(ops.convert_to_tensor(bins, "int32")) * constant(shares)
        return self.base.invert(constant(log_odds)) + ops.zeros_like(weights), weights

    def expect_in_bins(self, f: Callable[[Tensor], Tensor]) -> Tensor:
        """`E[f(Y)]` given each bin, `(*batch, N)`."""
        log_odds, bins, shares = _quadrature(self.num_bins)
        values = f(self.base.invert(constant(log_odds)))
        return ops.matmul(values, constant(shares[:, None] * np.eye(self.num_bins)[bins]))

    def rough_moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance, `(*batch, 1)`, as if each bin's mass were at its middle."""
        middles = self.base.invert(constant(logit((np.arange(self.num_bins) + 0.5) / self.num_bins)))
        masses = ops.exp(self.log_masses)
        mean = weighted_sum(masses, middles, -1)[..., None]
        return mean, weighted_sum(masses, ops.square(middles - mean), -1)[..., None]


def _quadrature(num_bins: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's level under the base, its bin, and its share of that bin.

    Two Gauss-Legendre nodes in each inner bin; Gauss-Laguerre in the two that decay exponentially.
    """
    depths, tail_shares = roots_laguerre(TAIL_NODES)
    tail = logit(np.exp(-depths) / num_bins)
    inner_bins = np.arange(1, num_bins - 1)
    inner = [logit((inner_bins + share) / num_bins) for share in GAUSS_POINTS]
    bins = np.concatenate([[0] * TAIL_NODES, inner_bins, inner_bins, [num_bins - 1] * TAIL_NODES])
    shares = np.concatenate([tail_shares, np.full(2 * len(inner_bins), 0.5), tail_shares])
    return np.concatenate([tail, *inner, -tail]), bins, shares


def bin_index(base: Univariate, y: Tensor, num_bins: int) -> Tensor:
    return ops.clip(ops.cast(base.tails(y)[0] * num_bins, "int32"), 0, num_bins - 1)


def _bin_positions(base: Univariate, low: Tensor, high: Tensor, num_bins: int) -> tuple[Tensor, Tensor]:
    least = num_bins * 2.0**-20  # a few float32 steps, so that even a point has a width
    start = ops.minimum(base.tails(low)[0] * num_bins, num_bins - least)
    return start, ops.maximum(ops.minimum(base.tails(high)[0], 1.0) * num_bins, start + least)


def bin_shares(base: Univariate, low: Tensor, high: Tensor, num_bins: int) -> Tensor:
    """How an interval's probability under `base` divides among the bins: `(..., num_bins)`, summing to 1.

    No gradient passes. Moving an interval across the steps of a histogram would give `base` a noisy one.
    """
    start, end = (at[..., None] for at in _bin_positions(base, low, high, num_bins))
    edges = constant(np.arange(num_bins))
    overlap = ops.clip(end - edges, 0.0, 1.0) - ops.clip(start - edges, 0.0, 1.0)
    return ops.stop_gradient(overlap / (end - start))
