"""The logistic distribution, on which the default model lays its bins."""

from dataclasses import dataclass
from typing import NamedTuple

from keras import ops

from ddn_keras.distributions.families.univariate import Univariate
from ddn_keras.distributions.tensors import FAR, TINY, Tensor, safe_log

VARIANCE = 3.29  # of a logistic of scale 1: pi ** 2 / 3


class Tails(NamedTuple):
    """The range of the training targets, and the scales at which they thin out towards its two ends."""

    low: Tensor = -FAR
    high: Tensor = FAR
    low_scale: Tensor = FAR
    high_scale: Tensor = FAR


@dataclass
class Logistic(Univariate):
    """`F(y) = sigmoid((y - loc) / scale)`. The parameters have the shape `(*batch, 1)`.

    Outside the range of `data_tails`, the scale is at most that of the data's own tail. No training row lies there, so
    the likelihood would not notice a wide row's mass running far out, and that mass would rule the row's mean.
    """

    loc: Tensor
    log_scale: Tensor
    data_tails: Tails = Tails()

    def __post_init__(self) -> None:
        self.rate = ops.exp(-self.log_scale)
        self.extra_rate_below = ops.relu(1 / self.data_tails.low_scale - self.rate)
        self.extra_rate_above = ops.relu(1 / self.data_tails.high_scale - self.rate)

    def standardize(self, y: Tensor) -> Tensor:
        below = self.extra_rate_below * ops.relu(self.data_tails.low - y)
        above = self.extra_rate_above * ops.relu(y - self.data_tails.high)
        return (y - self.loc) * self.rate - below + above

    def rate_at(self, y: Tensor) -> Tensor:
        """The slope of `standardize`."""
        below = ops.where(y < self.data_tails.low, self.extra_rate_below, 0.0)
        above = ops.where(y > self.data_tails.high, self.extra_rate_above, 0.0)
        return self.rate + below + above

    def log_prob(self, y: Tensor) -> Tensor:
        z = self.standardize(y)
        return ops.log_sigmoid(z) + ops.log_sigmoid(-z) + ops.log(self.rate_at(y))

    def tail_and_pdf(self, y: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        tail = ops.sigmoid(self.standardize(y) * ops.where(upper, -1.0, 1.0))
        return tail, tail * (1 - tail) * self.rate_at(y)

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        z = self.standardize(y)
        return ops.sigmoid(z), ops.sigmoid(-z)

    def invert(self, log_odds: Tensor) -> Tensor:
        plain = self.loc + ops.exp(self.log_scale) * log_odds
        below = ops.relu(self.data_tails.low - plain) * (self.rate / (self.rate + self.extra_rate_below))
        above = ops.relu(plain - self.data_tails.high) * (self.rate / (self.rate + self.extra_rate_above))
        return ops.minimum(ops.maximum(plain, self.data_tails.low), self.data_tails.high) - below + above

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        # s(b) - s(a) = s(b) s(-a) (1 - exp(a - b)): nothing cancels, however narrow or far out the interval.
        ends = ops.log_sigmoid(self.standardize(high)) + ops.log_sigmoid(-self.standardize(low))
        below = self.extra_rate_below * ops.minimum(ops.relu(self.data_tails.low - low), width)
        above = self.extra_rate_above * ops.minimum(ops.relu(high - self.data_tails.high), width)
        return ends + safe_log(-ops.expm1(-(width * self.rate + below + above)))


@dataclass
class TruncatedLogistic(Univariate):
    """`whole` given that it falls between `low` and `high`."""

    whole: Logistic
    low: Tensor
    high: Tensor

    def __post_init__(self) -> None:
        self.log_total = self.whole.log_mass(self.low, self.high, self.high - self.low)
        self.start = self.whole.standardize(self.low)
        self.end = self.whole.standardize(self.high)
        self.kept = ops.maximum(-ops.expm1(self.start - self.end), TINY)

    def log_prob(self, y: Tensor) -> Tensor:
        return self.whole.log_prob(y) - self.log_total

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        below, above = self._standard_tails(self.whole.standardize(self._clip(y)))
        return ops.where(y > self.low, below, 0.0), ops.where(y < self.high, above, 0.0)

    def tail_and_pdf(self, y: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        z = self.whole.standardize(self._clip(y))
        below, above = self._standard_tails(z)
        pdf = _sigmoid_ratio(z, self.end) * _sigmoid_ratio(-z, -self.start) / self.kept * self.whole.rate_at(y)
        return ops.where(upper, above, below), pdf

    def _standard_tails(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """`log_mass`'s product, over that of the whole range, without a logarithm."""
        below = _sigmoid_ratio(z, self.end) * -ops.expm1(ops.minimum(self.start - z, 0.0))
        above = _sigmoid_ratio(-z, -self.start) * -ops.expm1(ops.minimum(z - self.end, 0.0))
        return below / self.kept, above / self.kept

    def invert(self, log_odds: Tensor) -> Tensor:
        # The whole distribution's level is (1 - p) s(a) + p s(b), and its complement likewise with -a, -b.
        below = _log_add_exp(ops.log_sigmoid(self.start), log_odds + ops.log_sigmoid(self.end))
        above = _log_add_exp(ops.log_sigmoid(-self.start), log_odds + ops.log_sigmoid(-self.end))
        return self._clip(self.whole.invert(below - above))

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        start, end = self._clip(low), self._clip(high)
        width = ops.where((start > low) | (end < high), end - start, width)
        return self.whole.log_mass(start, end, width) - self.log_total

    def _clip(self, y: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(y, self.low), self.high)


def _sigmoid_ratio(z: Tensor, limit: Tensor) -> Tensor:
    """`sigmoid(z) / sigmoid(limit)` for `z <= limit`. Far below zero a sigmoid is an exponential, so both can move."""
    shift = ops.relu(-30.0 - limit)
    return ops.sigmoid(z + shift) * (1 / ops.sigmoid(limit + shift))


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    """Keras's own spends as long again on infinities, which never come here."""
    return ops.maximum(a, b) + ops.log(1 + ops.exp(-ops.abs(a - b)))
