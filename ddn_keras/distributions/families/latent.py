"""From the default model's parameters to the distribution of its latent variable.

A row's parameters are `loc`, `log(scale)` and the bins' log-masses, along the last axis.
"""

from keras import ops

from ddn_keras.distributions.families.histogram import Histogram
from ddn_keras.distributions.families.logistic import VARIANCE, Logistic, Tails, TruncatedLogistic
from ddn_keras.distributions.tensors import Tensor

LOG_SCALE_RANGE = (-9.0, 4.0)
INITIAL_LOG_SCALE = -0.5  # a logistic of about unit variance


def latent(parameters: Tensor, cuts: Tensor | None, tails: Tails, log_widening: Tensor = 0.0) -> Histogram:
    """`cuts` truncate it. They are `(2,)`, or `(targets, 2)` if the last batch axis of `parameters` is the targets'."""
    grid, log_masses = split_grid(parameters)
    log_scale = ops.clip(grid[..., 1:] + log_widening + INITIAL_LOG_SCALE, *LOG_SCALE_RANGE)
    logistic = Logistic(grid[..., :1], log_scale, tails)
    base = logistic if cuts is None else TruncatedLogistic(logistic, cuts[..., :1], cuts[..., 1:])
    return Histogram(base, log_masses)


def split_grid(parameters: Tensor) -> list[Tensor]:
    """`loc` and `log(scale)`, and then the log-masses."""
    # Split with the rows last, as the network joined them: the gradient of a plain slice is slow.
    parts = ops.split(ops.moveaxis(parameters, 1, -1), [2], axis=-2)
    return [ops.moveaxis(part, -1, 1) for part in parts]


def add_variance(parameters: Tensor, variance: Tensor, cuts: Tensor | None, tails: Tails) -> Tensor:
    """Parameters with the same mean and `variance` more: about what adding independent noise would give.

    The more the noise outweighs the row's own variance, the more the bins flatten towards a plain logistic.
    """

    def blur() -> Tensor:
        own = latent(parameters, cuts, tails)
        mean, own_variance = own.rough_moments()
        total = own_variance + variance + 1e-12
        log_masses = ops.log_softmax(own.log_masses * (own_variance / total))
        flat_mean, flat_variance = Histogram(own.base, log_masses).rough_moments()
        stretch = ops.sqrt(total / (flat_variance + 1e-12))
        loc = mean + stretch * (parameters[..., :1] - flat_mean)
        blurred = ops.concatenate([loc, parameters[..., 1:2] + ops.log(stretch), log_masses], axis=-1)
        return ops.where(variance > 0, blurred, parameters)

    return ops.cond(ops.any(variance > 0), blur, lambda: parameters)


def loosen(tails: Tails, variance: Tensor) -> Tails:
    """The data's tails do not bind a row that is unlike the data."""
    low_scale = ops.sqrt(ops.square(tails.low_scale) + variance / VARIANCE)
    high_scale = ops.sqrt(ops.square(tails.high_scale) + variance / VARIANCE)
    return tails._replace(low_scale=low_scale, high_scale=high_scale)
