"""Counts, point masses, bounds and censoring, as monotone views of one continuous latent variable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from keras import ops

from ddn_keras.distributions.families.univariate import Cells, Univariate
from ddn_keras.distributions.families.warp import Warp
from ddn_keras.distributions.support import LARGEST, LATTICE_TOLERANCE, POINT_MASS_WIDTH, Support
from ddn_keras.distributions.tensors import FAR, Tensor, insert, safe_log

GAP = 0.5  # the stretch of the latent line that a point mass between the bounds owns
POINT_WIDTH = 1e-9  # an exact value is an interval this narrow, so that one likelihood serves all rows
LOG_STRAY = -30.0  # the log-density outside inferred bounds


class Interval(NamedTuple):
    """Where an observation puts the latent variable. Its log-likelihood is `log P(interval) + log_factor`."""

    low: Tensor
    high: Tensor
    width: Tensor
    log_factor: Tensor
    is_density: Tensor  # whether that likelihood is per unit of the target


class Latents(NamedTuple):
    """What training needs to know of the targets. It has the same form whatever values they can take.

    Attributes:
        seen: `(rows, targets, 1)`. A teacher gives several exact points for each, in place of the 1.
        known: `(rows, targets)`: each target as an input to the later ones.
        grid_weights: `(rows, targets)`: how much each counts in placing the grid.
        means: `(rows, targets)`: unbiased estimates of the scaled means, such as the targets themselves.
    """

    seen: Interval
    known: Tensor
    grid_weights: Tensor
    means: Tensor


@dataclass
class Link:
    """The monotone map from the latent variable to a scaled target. `landmarks` are `Scaling.landmarks`."""

    support: Support
    warp: Warp
    landmarks: Tensor

    def __post_init__(self) -> None:
        support = self.support
        self.low, self.high = self.landmarks[0], self.landmarks[1]
        self.point_masses = [self.landmarks[2 + i] for i in range(len(support.point_masses))]
        inside = [value not in support.limits for value in support.point_masses]
        self.gaps = [mass for mass, is_inside in zip(self.point_masses, inside, strict=True) if is_inside]

    def edge(self, y: Tensor, inclusive: bool) -> Tensor:
        """The latent value that has `P(Y <= y)` below it, or if not `inclusive`, `P(Y < y)`."""
        if self.support.resolution:
            y = ops.floor(y + LATTICE_TOLERANCE) if inclusive else ops.ceil(y - LATTICE_TOLERANCE)
            z = self.warp.forward(y + (0.5 if inclusive else -0.5))
        else:
            z = self._stretch(y, inclusive)
        if self.support.piles_on(self.support.low):
            z = ops.where(y < self.low if inclusive else y <= self.low, -FAR, z)
        if self.support.piles_on(self.support.high):
            z = ops.where(y >= self.high if inclusive else y > self.high, FAR, z)
        return z

    def observe(self, z: Tensor) -> Tensor:
        starts = [self._stretch(mass, inclusive=False) for mass in self.gaps]
        y = self.warp.inverse(z - sum(ops.clip(z - start, 0.0, GAP) for start in starts))
        for start, mass in zip(starts, self.gaps, strict=True):
            y = ops.where((z >= start) & (z <= start + GAP), mass, y)
        y = ops.round(y) if self.support.resolution else y
        return ops.minimum(ops.maximum(y, self.low), self.high)

    def interval(self, low: Tensor, high: Tensor) -> Interval:
        """For the observation `low <= Y <= high`. The two are equal unless it is censored."""
        exact = low == high
        if self.support.resolution:
            low, high = ops.where(exact, ops.round(low), low), ops.where(exact, ops.round(high), high)
        start, end = self.edge(low, inclusive=False), self.edge(high, inclusive=True)
        log_slope = self.warp.log_slope(low)
        if self.support.resolution:  # among large counts, the ends of one step round to the same float
            width = ops.where(exact & (end - start < 1e-2), ops.exp(log_slope), end - start)
            return Interval(start, end, width, ops.zeros_like(width), exact)
        point = exact & ~self.is_point_mass(low)
        log_factor = ops.where(point, log_slope - float(np.log(POINT_WIDTH)), 0.0)
        return Interval(start, end, ops.where(point, POINT_WIDTH, end - start), log_factor, point)

    def is_point_mass(self, y: Tensor) -> Tensor:
        result = ops.zeros_like(y, "bool")
        for mass in self.point_masses:
            result = result | (y == mass)
        return result

    def cuts(self) -> tuple[Tensor, Tensor]:
        """Where the latent variable is truncated: at the bounds on which no mass gathers."""
        low, high = (
            ops.convert_to_tensor(far) if bound is None or self.support.piles_on(bound) else self._stretch(at, True)
            for bound, at, far in [(self.support.low, self.low, -FAR), (self.support.high, self.high, FAR)]
        )
        return low, high

    def feature(self, y: Tensor) -> Tensor:
        """`y` as an input to a network, with each point mass set apart from its neighbours."""
        return self.warp.forward(y) + sum(GAP * ops.sign(y - mass) for mass in self.point_masses)

    def _stretch(self, y: Tensor, inclusive: bool) -> Tensor:
        passed = (mass <= y if inclusive else mass < y for mass in self.gaps)
        return self.warp.forward(y) + sum(GAP * ops.cast(is_passed, "float32") for is_passed in passed)


@dataclass
class Observed(Univariate):
    """The distribution of `link.observe(Z)`, where `Z` follows `latent`."""

    latent: Univariate
    link: Link

    def log_prob(self, y: Tensor) -> Tensor:
        link, support = self.link, self.link.support
        seen = link.interval(y, y)
        if support.resolution:
            y, result = ops.round(y), self.latent.log_mass(seen.low, seen.high, seen.width)
        else:
            result = self.latent.log_prob(seen.low) + link.warp.log_slope(y)
        for mass in link.point_masses:
            result = ops.where(y == mass, self._log_height_at(mass + ops.zeros_like(y[..., :1])), result)
        return ops.where((y < link.low) | (y > link.high), LOG_STRAY if support.inferred else -np.inf, result)

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        below, above = self.latent.tails(self.link.edge(y, inclusive=True))
        under, over = (y < self.link.low) | (y <= -LARGEST), y >= self.link.high
        return ops.where(under, 0.0, ops.where(over, 1.0, below)), ops.where(under, 1.0, ops.where(over, 0.0, above))

    def invert(self, log_odds: Tensor) -> Tensor:
        return self.link.observe(self.latent.invert(log_odds))

    def draw(self, noise: Tensor) -> Tensor:
        return self.link.observe(self.latent.draw(noise))

    def knots(self) -> Tensor:
        return self.link.observe(self.latent.knots())

    def cells(self) -> Cells:
        link = self.link
        if link.support.resolution:  # runs of whole values; a run is empty, with low > high, if a knot repeats
            high = self.knots()
            low = ops.concatenate([high[..., :1], high[..., :-1] + 1], axis=-1)
            edges = ops.concatenate([link.edge(low[..., :1], False), link.edge(high, True)], axis=-1)
            mass = self.latent.masses(edges)
            log_height = safe_log(mass / ops.maximum(high - low + 1, 1.0))
            return Cells(low, high, ops.floor((low + high) / 2), mass, log_height)
        knots = self.latent.knots()
        for value in link.point_masses:
            for inclusive in (False, True):
                edge = ops.maximum(link.edge(value, inclusive), knots[..., :1])
                knots = insert(knots, ops.minimum(edge, knots[..., -1:]))
        ends, point = link.observe(knots), link.observe((knots[..., :-1] + knots[..., 1:]) / 2)
        return Cells(ends[..., :-1], ends[..., 1:], point, self.latent.masses(knots), self.log_prob(point))

    def nodes(self) -> tuple[Tensor, Tensor]:
        if self.link.support.resolution:  # a run's middle may fall between two values, which then share its mass
            cells = self.cells()
            points = ops.concatenate([cells.point, cells.low + cells.high - cells.point], axis=-1)
            points = ops.minimum(points, ops.concatenate([cells.high] * 2, axis=-1))
            return points, ops.concatenate([cells.mass / 2] * 2, axis=-1)
        points, weights = self.latent.nodes()
        return self.link.observe(points), weights

    def expect(self, f: Callable[[Tensor], Tensor]) -> Tensor:
        if self.link.support.resolution:
            return super().expect(f)
        return self.latent.expect(lambda z: f(self.link.observe(z)))

    def _log_height_at(self, point_mass: Tensor) -> Tensor:
        seen = self.link.interval(point_mass, point_mass)
        return self.latent.log_mass(seen.low, seen.high, seen.width) - float(np.log(POINT_MASS_WIDTH))
