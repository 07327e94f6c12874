"""Finite mixtures: of an ensemble's members, or of a mixture density network's components."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from keras import ops

from ddn_keras.distributions.families.univariate import Univariate, log_odds_grid
from ddn_keras.distributions.tensors import TINY, Tensor, constant, safe_log, weighted_sum

MAX_ITERATIONS = 60
TOLERANCE = 1e-4  # in log-odds, so at most a quarter of that in probability


@dataclass
class Mixture(Univariate):
    """Mixes over the first batch axis of `components`. `log_weights` is `(components, rows or 1, 1)`."""

    components: Univariate
    log_weights: Tensor

    def __post_init__(self) -> None:
        self.weights = ops.exp(self.log_weights)

    def log_prob(self, y: Tensor) -> Tensor:
        return ops.logsumexp(self.log_weights + self.components.log_prob(y), axis=0)

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        return ops.logsumexp(self.log_weights + self.components.log_mass(low, high, width), axis=0)

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        below, above = (weighted_sum(self.weights, tail, axis=0) for tail in self.components.tails(y))
        return ops.minimum(below, 1.0), ops.minimum(above, 1.0)

    def invert(self, log_odds: Tensor) -> Tensor:
        """Newton's method on the log-odds, which are nearly linear, inside a shrinking bracket."""
        quantiles, upper = self.components.invert(log_odds), log_odds > 0
        low, high = ops.min(quantiles, axis=0), ops.max(quantiles, axis=0)

        def refine(iteration: Tensor, y: Tensor, low: Tensor, high: Tensor, done: Tensor) -> tuple[Tensor, ...]:
            near, density = (weighted_sum(self.weights, each, 0) for each in self.components.tail_and_pdf(y, upper))
            odds = safe_log(near / ops.maximum(1 - near, 1e-7))
            miss = ops.where(upper, -odds, odds) - log_odds
            low, high = ops.where(miss < 0, y, low), ops.where(miss < 0, high, y)
            newton = y - miss * near * (1 - near) / ops.maximum(density, TINY)
            # Newton's method can cycle on a histogram's kinks, so later steps alternate with bisection.
            trusted = (newton > low) & (newton < high) & ((iteration < 10) | (iteration % 2 == 1))
            step = ops.where(trusted, newton, (low + high) / 2)
            done = done | (ops.abs(miss) < TOLERANCE) | (ops.abs(newton - y) <= 1.2e-7 * ops.abs(y)) | (step == y)
            return iteration + 1, ops.where(done, y, step), low, high, done

        start = ops.minimum(ops.maximum(weighted_sum(self.weights, quantiles, axis=0), low), high)
        state = (ops.convert_to_tensor(0), start, low, high, high <= low)
        unfinished = lambda iteration, *rest: (iteration < MAX_ITERATIONS) & ~ops.all(rest[-1])  # noqa: E731
        return ops.while_loop(unfinished, refine, state)[1]

    def draw(self, noise: Tensor) -> Tensor:
        return pick(self.components.invert(noise[..., 0]), self.log_weights, noise[..., 1])

    def knots(self) -> Tensor:
        # The components take turns along one grid of levels, so together they resolve every mode.
        count = self.log_weights.shape[0]
        each = max(512 // count, 2)
        inner = log_odds_grid(count * each).reshape(each, count).T
        levels = np.concatenate([inner, np.tile([[inner.min(), inner.max()]], (count, 1))], axis=1)
        own = self.components.invert(constant(levels[:, None]))
        first, last = (end(own, axis=(0, 2))[:, None] for end in (ops.min, ops.max))
        return ops.concatenate([first, ops.sort(_pool(own[..., :each]), axis=-1), last], axis=-1)

    def expect(self, f: Callable[[Tensor], Tensor]) -> Tensor:
        return weighted_sum(self.weights[..., 0], self.components.expect(f), axis=0)

    def nodes(self) -> tuple[Tensor, Tensor]:
        points, weights = self.components.nodes()
        return _pool(points), _pool(self.weights * weights)


def pick(draws: Tensor, log_weights: Tensor, noise: Tensor) -> Tensor:
    """Of each component's `draws`, the one that logistic `noise` selects."""
    passed = ops.cumsum(ops.exp(log_weights), axis=0)[:-1] < ops.sigmoid(noise)
    chosen = ops.sum(ops.cast(passed, "int32"), axis=0, keepdims=True)
    return ops.take_along_axis(draws, chosen, axis=0)[0]


def mix(components: Univariate, log_weights: Tensor) -> Univariate:
    return Sole(components) if log_weights.shape[0] == 1 else Mixture(components, log_weights)


class Sole(Mixture):
    """A mixture of one component, which keeps that component's closed forms."""

    def __init__(self, components: Univariate) -> None:
        super().__init__(components, ops.zeros((1, 1, 1)))

    def invert(self, log_odds: Tensor) -> Tensor:
        return self.components.invert(log_odds)[0]

    def draw(self, noise: Tensor) -> Tensor:
        return self.invert(noise[..., 0])

    def knots(self) -> Tensor:
        return self.components.knots()[0]


def _pool(values: Tensor) -> Tensor:
    """`(components, rows, k)` to `(rows, components * k)`."""
    return ops.reshape(ops.transpose(values, (1, 0, 2)), (-1, values.shape[0] * values.shape[2]))
