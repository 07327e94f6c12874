"""The baselines' distributions, on TensorFlow Probability."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow_probability as tfp
from keras import ops
from scipy import stats

from ddn_keras.distributions.families.joint import Joint, even_noise
from ddn_keras.distributions.families.mixture import Mixture, pick
from ddn_keras.distributions.families.univariate import Univariate
from ddn_keras.distributions.tensors import TINY, Tensor, constant

tfb, tfd = tfp.bijectors, tfp.distributions

KERNELS = 512  # in the marginal of a two-target flow
KERNEL_WIDTH = 0.1  # in standard deviations of that marginal


def normal_quantile(log_odds: Tensor) -> Tensor:
    near = ops.maximum(ops.sigmoid(-ops.abs(log_odds)), TINY)
    return -ops.sign(log_odds) * tfd.Normal(0.0, 1.0).quantile(near)


def normal_nodes(size: int, reach: float) -> tuple[Tensor, Tensor]:
    """The trapezoid rule, which under a normal density converges faster than any power of its step."""
    points = np.linspace(-reach, reach, size)
    return constant(points), constant(stats.norm.pdf(points) / stats.norm.pdf(points).sum())


class Radial(tfb.Bijector):  # type: ignore[name-defined]
    """`f(x) = x + alpha * beta * (x - centre) / (alpha + r)`, where `r = |x - centre|`, `alpha > 0`, `beta > -1`."""

    def __init__(self, centre: Tensor, alpha: Tensor, beta: Tensor) -> None:
        self.centre, self.alpha, self.beta = centre, alpha, beta
        super().__init__(forward_min_event_ndims=1, parameters={}, name="radial")

    def _radius(self, x: Tensor) -> Tensor:
        return ops.sqrt(ops.sum(ops.square(x - self.centre), axis=-1, keepdims=True) + 1e-20)

    def _forward(self, x: Tensor) -> Tensor:
        return x + self.alpha * self.beta * (x - self.centre) / (self.alpha + self._radius(x))

    def _inverse(self, y: Tensor) -> Tensor:
        # With s = |y - centre|, r solves r^2 + b r - alpha s = 0. Each branch avoids the root's cancellation.
        s = self._radius(y)
        b = self.alpha * (1 + self.beta) - s
        root = ops.sqrt(b * b + 4 * self.alpha * s)
        ratio = ops.where(b > 0, 2 * self.alpha / (root + ops.abs(b)), (root - b) / (2 * s))
        return self.centre + (y - self.centre) * ratio

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        nearness = self.alpha / (self.alpha + self._radius(x))
        along, across = ops.log1p(self.beta * nearness**2), ops.log1p(self.beta * nearness)
        return (along + (x.shape[-1] - 1) * across)[..., 0]


@dataclass
class Normal(Univariate):
    loc: Tensor
    scale: Tensor

    def log_prob(self, y: Tensor) -> Tensor:
        return tfd.Normal(self.loc, self.scale).log_prob(y)

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        normal = tfd.Normal(self.loc, self.scale)
        return normal.cdf(y), normal.survival_function(y)

    def invert(self, log_odds: Tensor) -> Tensor:
        return self.loc + self.scale * normal_quantile(log_odds)

    def nodes(self) -> tuple[Tensor, Tensor]:
        points, weights = normal_nodes(25, 6.0)
        points = self.loc + self.scale * points
        return points, weights + ops.zeros_like(points)


@dataclass
class GaussianMixture(Joint):
    """`log_weights` is `(components, rows, 1)`; `loc` and `scale` have a further axis for the targets."""

    log_weights: Tensor
    loc: Tensor
    scale: Tensor

    def __post_init__(self) -> None:
        self.num_targets = self.loc.shape[-1]

    def log_prob(self, y: Tensor) -> Tensor:
        return ops.logsumexp(self.log_weights + ops.sum(Normal(self.loc, self.scale).log_prob(y), axis=-1), axis=0)

    def draw(self, noise: Tensor) -> Tensor:
        draws = Normal(self.loc, self.scale).invert(noise[..., :-1])
        return pick(draws, self.log_weights[..., None], noise[..., -1:] + ops.zeros_like(draws[0, ..., :1]))

    def marginal(self, target: int) -> Univariate:
        return Mixture(Normal(self.loc[..., target], self.scale[..., target]), self.log_weights)


class Flow(Joint):
    """`radials((y - loc) / scale)` is a standard normal. The parameters have the shape `(rows, 1, ...)`."""

    def __init__(self, loc: Tensor, scale: Tensor, radials: Sequence[Radial]) -> None:
        self.num_targets = loc.shape[-1]
        self.steps: list = [tfb.Shift(-loc), tfb.Scale(1 / scale), *radials]

    def to_base(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The normal variable, and the log of the Jacobian. A loop traces far faster than `tfb.Chain`."""
        log_det = 0.0
        for step in self.steps:
            log_det += step.forward_log_det_jacobian(y, event_ndims=1)
            y = step.forward(y)
        return y, log_det

    def from_base(self, z: Tensor) -> Tensor:
        for step in reversed(self.steps):
            z = step.inverse(z)
        return z

    def log_prob(self, y: Tensor) -> Tensor:
        z, log_det = self.to_base(y)
        return ops.sum(tfd.Normal(0.0, 1.0).log_prob(z), axis=-1) + log_det

    def draw(self, noise: Tensor) -> Tensor:
        return self.from_base(normal_quantile(noise[..., :-1]))

    def marginal(self, target: int) -> Univariate:
        """Has no closed form: Gaussian kernels on even draws, drawn in so as to keep the variance."""
        draws = self.draw(constant(even_noise(KERNELS, self.num_targets + 1)[None]))[..., target]
        draws = ops.transpose(draws)[..., None]
        mean, std = ops.mean(draws, axis=0), ops.std(draws, axis=0)
        kernels = Normal(mean + (draws - mean) * (1 - KERNEL_WIDTH**2) ** 0.5, KERNEL_WIDTH * std)
        return Mixture(kernels, constant(np.full((KERNELS, 1, 1), -np.log(KERNELS))))


@dataclass
class Flow1D(Univariate):
    """A `Flow` of one target. It is increasing, so it carries the normal's CDF and quantiles over."""

    flow: Flow

    def log_prob(self, y: Tensor) -> Tensor:
        return self.flow.log_prob(y[..., None])

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return Normal(0.0, 1.0).tails(self.flow.to_base(y[..., None])[0][..., 0])

    def invert(self, log_odds: Tensor) -> Tensor:
        return self.flow.from_base(normal_quantile(log_odds)[..., None])[..., 0]

    def nodes(self) -> tuple[Tensor, Tensor]:
        points, weights = normal_nodes(513, 7.0)
        points = self.flow.from_base(points[:, None])[..., 0]
        return points, weights + ops.zeros_like(points)
