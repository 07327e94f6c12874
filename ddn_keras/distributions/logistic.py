"""The logistic distribution, on which the default model lays its bins."""

from dataclasses import dataclass

from keras import ops

from ddn_keras.distributions.tensors import Tensor, safe_log
from ddn_keras.distributions.univariate import Univariate


@dataclass
class Logistic(Univariate):
    """`F(y) = sigmoid((y - loc) / scale)`. The parameters have the shape `(*batch, 1)`."""

    loc: Tensor
    log_scale: Tensor

    def standardize(self, y: Tensor) -> Tensor:
        return (y - self.loc) * ops.exp(-self.log_scale)

    def log_prob(self, y: Tensor) -> Tensor:
        z = self.standardize(y)
        return ops.log_sigmoid(z) + ops.log_sigmoid(-z) - self.log_scale

    def tail_and_pdf(self, y: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        tail = ops.sigmoid(self.standardize(y) * ops.where(upper, -1.0, 1.0))
        return tail, tail * (1 - tail) * ops.exp(-self.log_scale)

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        z = self.standardize(y)
        return ops.sigmoid(z), ops.sigmoid(-z)

    def invert(self, log_odds: Tensor) -> Tensor:
        return self.loc + ops.exp(self.log_scale) * log_odds

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        # s(b) - s(a) = s(b) s(-a) (1 - exp(a - b)): nothing cancels, however narrow or far out the interval.
        ends = ops.log_sigmoid(self.standardize(high)) + ops.log_sigmoid(-self.standardize(low))
        return ends + safe_log(-ops.expm1(-width * ops.exp(-self.log_scale)))


@dataclass
class TruncatedLogistic(Univariate):
    """`whole` given that it falls between `low` and `high`."""

    whole: Logistic
    low: Tensor
    high: Tensor

    def __post_init__(self) -> None:
        self.log_total = self.whole.log_mass(self.low, self.high, self.high - self.low)

    def log_prob(self, y: Tensor) -> Tensor:
        return self.whole.log_prob(y) - self.log_total

    def tails(self, y: Tensor) -> tuple[Tensor, Tensor]:
        y = self._clip(y)
        below, above = self.log_mass(self.low, y, y - self.low), self.log_mass(y, self.high, self.high - y)
        return ops.where(y > self.low, ops.exp(below), 0.0), ops.where(y < self.high, ops.exp(above), 0.0)

    def invert(self, log_odds: Tensor) -> Tensor:
        # The whole distribution's level is (1 - p) s(a) + p s(b), and its complement likewise with -a, -b.
        a, b = self.whole.standardize(self.low), self.whole.standardize(self.high)
        below = ops.logaddexp(ops.log_sigmoid(a), log_odds + ops.log_sigmoid(b))
        above = ops.logaddexp(ops.log_sigmoid(-a), log_odds + ops.log_sigmoid(-b))
        return self._clip(self.whole.invert(below - above))

    def log_mass(self, low: Tensor, high: Tensor, width: Tensor) -> Tensor:
        start, end = self._clip(low), self._clip(high)
        width = ops.where((start > low) | (end < high), end - start, width)
        return self.whole.log_mass(start, end, width) - self.log_total

    def _clip(self, y: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(y, self.low), self.high)
