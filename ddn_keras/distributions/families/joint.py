"""Families of distributions over several targets."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from keras import ops
from scipy.special import logit
from scipy.stats import qmc

from ddn_keras.distributions.families.histogram import Histogram, bin_index
from ddn_keras.distributions.families.mixture import mix, pick
from ddn_keras.distributions.families.observed import Link, Observed
from ddn_keras.distributions.families.univariate import Cells, Univariate
from ddn_keras.distributions.tensors import Tensor, constant, take

NUM_NODES = 1024
LONE_NODES = 512  # one member's draws are all of one Sobol sequence, so fewer are as accurate
MARGINAL_COMPONENTS = 256


def even_noise(size: int, dimensions: int) -> np.ndarray:
    """Standard logistic noise that is the same every time and covers its space evenly: a Sobol sequence."""
    points = qmc.Sobol(dimensions, rng=0).random_base2((size - 1).bit_length())[:size]
    return logit(np.clip(points, 1e-7, 1 - 1e-7))


class Joint(ABC):
    """One distribution a row. Points have the shape `(rows, points, num_targets)`."""

    num_targets: int

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def draw(self, noise: Tensor) -> Tensor:
        """Samples, from standard logistic noise of shape `(rows or 1, points, num_targets + 1)`."""

    @abstractmethod
    def marginal(self, target: int) -> Univariate: ...

    def marginals(self) -> list[Univariate]:
        return [self.marginal(target) for target in range(self.num_targets)]

    def nodes(self) -> tuple[Tensor, Tensor]:
        """Points and weights such that `E[f(Y)]` is about `sum(weights * f(points))`."""
        points = self.draw(constant(even_noise(NUM_NODES, self.num_targets + 1)[None]))
        return points, ops.ones_like(points[..., 0]) / NUM_NODES

    def cells(self) -> Cells:
        """The `nodes`, each as a cell of no size."""
        points, weights = self.nodes()
        return Cells(points, points, points, weights, self.log_prob(points))

    def mode(self) -> Tensor:
        cells = self.cells()
        best = ops.argmax(cells.log_height, axis=-1)
        return ops.take_along_axis(cells.point, best[:, None, None], axis=1)[:, 0]


Family = Univariate | Joint


def marginals(family: Family) -> list[Univariate]:
    return family.marginals() if isinstance(family, Joint) else [family]


@dataclass
class Histogram2D(Joint):
    """A `Histogram` over two targets that share one `base`. `log_masses` is `(rows, N, N)`."""

    base: Univariate
    log_masses: Tensor
    num_targets = 2

    def __post_init__(self) -> None:
        self.num_bins = self.log_masses.shape[-1]
        self.flat = ops.reshape(self.log_masses, (-1, self.num_bins**2))

    def log_prob(self, y: Tensor) -> Tensor:
        index = bin_index(self.base, y, self.num_bins)
        log_mass = take(self.flat, index[..., 0] * self.num_bins + index[..., 1])
        return ops.sum(self.base.log_prob(y), axis=-1) + log_mass + float(2 * np.log(self.num_bins))

    def draw(self, noise: Tensor) -> Tensor:
        first = self.marginal(0).invert(noise[..., 0])
        row = ops.take_along_axis(self.log_masses, bin_index(self.base, first, self.num_bins)[..., None], axis=1)
        second = Histogram(self.base, ops.log_softmax(row)).invert(noise[..., 1:2])[..., 0]
        return ops.stack([first, second], axis=-1)

    def marginal(self, target: int) -> Univariate:
        return Histogram(self.base, ops.logsumexp(self.log_masses, axis=2 - target))

    def nodes(self) -> tuple[Tensor, Tensor]:
        centres = logit((np.arange(self.num_bins) + 0.5) / self.num_bins)
        grid = np.stack(np.meshgrid(centres, centres, indexing="ij"), axis=-1).reshape(-1, 2)
        return self.base.invert(constant(grid)) + ops.zeros_like(self.flat[..., None]), ops.exp(self.flat)


class Step(NamedTuple):
    """One target's distribution given draws of the earlier ones, and its own draws, `(members, rows, points)`."""

    parameters: Tensor
    conditional: Univariate
    value: Tensor


@dataclass
class Chain(Joint):
    """A mixture, over members, of `p(y_1) p(y_2 | y_1) ... p(y_d | y_1 ... y_d-1)`.

    `parameters(j, earlier)` gives those of target `j`, as `(members, rows, points, size)`, from a list of
    the earlier targets as `Link.feature` gives them. `latent(j, parameters)` makes the distribution that `links[j]`
    observes.
    """

    parameters: Callable[[int, list[Tensor]], Tensor]
    latent: Callable[[int, Tensor], Univariate]
    links: Sequence[Link]
    log_weights: Tensor

    def __post_init__(self) -> None:
        self.num_targets = len(self.links)

    def log_prob(self, y: Tensor) -> Tensor:
        values = ops.unstack(y[None], self.num_targets, axis=-1)
        known = [link.feature(value) for link, value in zip(self.links, values, strict=True)]
        terms = (self._conditional(known[:j]).log_prob(values[j][..., None]) for j in range(self.num_targets))
        return ops.logsumexp(self.log_weights + sum(term[..., 0] for term in terms), axis=0)

    def draw(self, noise: Tensor) -> Tensor:
        draws = ops.stack([step.value for step in self._walk(noise[None])], axis=-1)
        return pick(draws, self.log_weights[..., None], noise[..., -1:] + ops.zeros_like(draws[0, ..., :1]))

    def nodes(self) -> tuple[Tensor, Tensor]:
        """Each member draws its own share of them."""
        noise, log_weights = self._share_out(max(NUM_NODES // self.log_weights.shape[0], 16))
        draws = ops.stack([step.value for step in self._walk(noise)], axis=-1)
        points = ops.reshape(ops.swapaxes(draws, 0, 1), (-1, log_weights.shape[0], self.num_targets))
        return points, ops.exp(log_weights) + ops.zeros_like(points[..., 0])

    def cells(self) -> Cells:
        """A lone member finds the density of its draws as it makes them."""
        if self.log_weights.shape[0] > 1:
            return super().cells()
        noise, log_weights = self._share_out(LONE_NODES)
        steps = list(self._walk(noise))
        log_height = sum(step.conditional.log_prob(step.value[..., None])[0, ..., 0] for step in steps)
        points = ops.stack([step.value for step in steps], axis=-1)[0]
        return Cells(points, points, points, ops.exp(log_weights) + ops.zeros_like(log_height), log_height)

    def marginal(self, target: int) -> Univariate:
        """Exact for the first target. A later one mixes its conditionals over even draws of the earlier ones."""
        noise, log_weights = self._share_out(self._draws_for_marginals() if target else 1)
        step = next(islice(self._walk(noise), target, None))
        return self._mix_conditionals(target, step.parameters, log_weights)

    def marginals(self) -> list[Univariate]:
        """They share one chain of draws, so the work grows with the targets and not with their square."""
        noise, log_weights = self._share_out(self._draws_for_marginals())
        later = islice(enumerate(self._walk(noise)), 1, None)
        return [self.marginal(0), *(self._mix_conditionals(j, step.parameters, log_weights) for j, step in later)]

    def _draws_for_marginals(self) -> int:
        return max(MARGINAL_COMPONENTS // self.log_weights.shape[0], 16)

    def _mix_conditionals(self, target: int, parameters: Tensor, log_weights: Tensor) -> Univariate:
        components = ops.reshape(ops.swapaxes(parameters, 1, 2), (log_weights.shape[0], -1, parameters.shape[-1]))
        return Observed(mix(self.latent(target, components), log_weights[:, None, None]), self.links[target])

    def _share_out(self, count: int) -> tuple[Tensor, Tensor]:
        """Even noise for `count` draws by each member, and the draws' log-weights, flat."""
        members = self.log_weights.shape[0]
        noise = even_noise(members * count, self.num_targets).reshape(members, 1, count, -1)
        log_weights = ops.repeat(self.log_weights, count, axis=0) - float(np.log(count))
        return constant(noise), ops.reshape(log_weights, (members * count,))

    def _conditional(self, earlier: list[Tensor]) -> Univariate:
        target = len(earlier)
        return Observed(self.latent(target, self.parameters(target, earlier)), self.links[target])

    def _walk(self, noise: Tensor) -> Iterator[Step]:
        """Each member draws one target after another."""
        known: list[Tensor] = []
        for target, link in enumerate(self.links):
            parameters = self.parameters(target, known)
            conditional = Observed(self.latent(target, parameters), link)
            value = conditional.invert(noise[..., target : target + 1])[..., 0]
            yield Step(parameters, conditional, value)
            known.append(link.feature(value))
