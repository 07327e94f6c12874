"""The paper's fixed grid, as the distribution whose equal-probability bins are that grid."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from ddn_keras.distributions.families.univariate import Univariate
from ddn_keras.distributions.tensors import Tensor

TAIL_SCALE = 0.1


@dataclass
class Plateau(Univariate):
    """Uniform on `[-1, 1]`, except that the outermost of `num_bins` bins are spread into exponential tails."""

    num_bins: int

    def __post_init__(self) -> None:
        self.edge = 1 - 2 / self.num_bins
        self.log_tail_mass = -float(np.log(self.num_bins))

    def log_prob(self, y: Tensor) -> Tensor:
        beyond = (ops.abs(y) - self.edge) / TAIL_SCALE
        # Ask the CDF which bin y is in, so that a value on the edge rounds as its bin's index does.
        position = self.tails(y)[0] * self.num_bins
        outermost = (position < 1) | (position >= self.num_bins - 1)
        return ops.where(outermost, self.log_tail_mass - float(np.log(TAIL_SCALE)) - beyond, float(np.log(0.5)))

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        beyond = (ops.abs(y) - self.edge) / TAIL_SCALE
        near = ops.where(beyond > 0, ops.exp(self.log_tail_mass - ops.relu(beyond)), (1 - ops.abs(y)) / 2)
        return ops.where(y < 0, near, 1 - near), ops.where(y < 0, 1 - near, near)

    def invert(self, log_odds: Tensor) -> Tensor:
        log_near = ops.log_sigmoid(-ops.abs(log_odds))
        beyond = self.log_tail_mass - log_near
        distance = ops.where(beyond > 0, self.edge + TAIL_SCALE * beyond, 1 - 2 * ops.exp(log_near))
        return ops.sign(log_odds) * distance
