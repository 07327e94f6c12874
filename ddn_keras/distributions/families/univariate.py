"""What a family of distributions over one number must supply, and all that follows from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor, constant, insert, safe_log, take, weighted_sum

MAX_LOG_ODDS = 28.0  # quadrature leaves out a mass of exp(-28) = 7e-13 in each tail
GAUSS_POINTS = (0.5 - 12**-0.5, 0.5 + 12**-0.5)  # on [0, 1]; exact for cubics


class Cells(NamedTuple):
    """A partition of the line, in order, into pieces of nearly even density."""

    low: Tensor
    high: Tensor
    point: Tensor
    mass: Tensor
    log_height: Tensor


def log_odds_grid(size: int) -> np.ndarray:
    """Levels, as log-odds, that are dense in the bulk and reach far into both tails."""
    return 2 * np.sinh(np.linspace(-1, 1, size) * np.arcsinh(MAX_LOG_ODDS / 2))


class Univariate(ABC):
    """A batch of distributions. Arguments and results have the shape `(*batch, points)`.

    Levels are given as log-odds, `log(p / (1 - p))`: float32 cannot hold `p = 1 - 1e-9`, but holds 20.7.
    """

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """`P(Y <= y)` and `P(Y > y)`, each accurate where it is small."""

    @abstractmethod
    def invert(self, log_odds: Tensor) -> Tensor:
        """The quantile function."""

    def tail_and_pdf(self, y: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """One of the `tails` at each point, and the density: what a step of Newton's method needs."""
        below, above = self.tails(y)
        return ops.where(upper, above, below), ops.exp(self.log_prob(y))

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        """`log P(low < Y <= high)`. `width` is `high - low` as it was before any rounding."""
        return safe_log(mass_between(self.tails(low), self.tails(high)))

    def draw(self, noise: Tensor) -> Tensor:
        """Samples, from standard logistic noise of shape `(*batch, points, 2)`."""
        return self.invert(noise[..., 0])

    def knots(self) -> Tensor:
        """Sorted points that span the distribution, between which the density changes little."""
        return self.invert(constant(log_odds_grid(513)))

    def cells(self) -> Cells:
        knots = self.knots()
        low, high = knots[..., :-1], knots[..., 1:]
        middle = (low + high) / 2
        return Cells(low, high, middle, self.masses(knots), self.log_prob(middle))

    def masses(self, edges: Tensor) -> Tensor:
        """The probability between each of the sorted `edges` and the next."""
        below, above = self.tails(edges)
        return mass_between((below[..., :-1], above[..., :-1]), (below[..., 1:], above[..., 1:]))

    def nodes(self) -> tuple[Tensor, Tensor]:
        """Points and weights such that `E[f(Y)] = sum(weights * f(points))` for smooth `f`."""
        cells = self.cells()
        return _gauss_points(cells.low, cells.high), ops.concatenate([cells.mass / 2] * 2, axis=-1)

    def expect(self, f: Callable[[Tensor], Tensor]) -> Tensor:
        points, weights = self.nodes()
        return weighted_sum(weights, f(points), axis=-1) / ops.sum(weights, axis=-1)

    def mean(self) -> Tensor:
        return self.expect(lambda y: y)

    def std(self) -> Tensor:
        mean = self.mean()[..., None]
        return ops.sqrt(self.expect(lambda y: ops.square(y - mean)))

    def mode(self) -> Tensor:
        cells = self.cells()
        return take(cells.point, ops.argmax(cells.log_height, axis=-1)[..., None])[..., 0]

    def crps(self, y: Tensor) -> Tensor:
        """The integral of `(F(t) - [t >= y])^2`, for one `y` a distribution. Exact for a histogram."""
        points, weights = _integration_rule(insert(self.knots(), y))
        below, above = self.tails(points)
        return weighted_sum(weights, ops.square(ops.where(points < y, below, above)), axis=-1)[..., None]

    def tail_mean(self, log_odds: Tensor) -> Tensor:
        """The mean of the quantiles above one level `p`: `q + (integral of P(Y > t) from q on) / (1 - p)`."""
        start = self.invert(log_odds)
        points, weights = _integration_rule(ops.maximum(insert(self.knots(), start), start))
        excess = weighted_sum(weights, self.tails(points)[1], axis=-1)[..., None]
        return start + excess / ops.sigmoid(-log_odds)


def mass_between(start: tuple[Tensor, Tensor], end: tuple[Tensor, Tensor]) -> Tensor:
    """The probability between two points, given their `tails`, from the tail that cancels less."""
    return ops.maximum(ops.where(start[0] < 0.5, end[0] - start[0], start[1] - end[1]), 0.0)


def _gauss_points(low: Tensor, high: Tensor) -> Tensor:
    return ops.concatenate([low + share * (high - low) for share in GAUSS_POINTS], axis=-1)


def _integration_rule(knots: Tensor) -> tuple[Tensor, Tensor]:
    low, high = knots[..., :-1], knots[..., 1:]
    return _gauss_points(low, high), ops.concatenate([(high - low) / 2] * 2, axis=-1)
