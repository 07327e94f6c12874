"""The two forms of a target: `Labels` in the user's units, and `Targets` in the model's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ddn_keras.distributions.support import Scaling
from ddn_keras.distributions.tensors import Tensor


class Targets(NamedTuple):
    """Scaled targets, `(rows, num_targets)`. The two differ only where a row is censored."""

    low: Tensor
    high: Tensor


class Labels(NamedTuple):
    """Targets in their own units, `(rows, num_targets)`, and the rows' weights. See `Targets` for the two ends."""

    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray

    @property
    def values(self) -> np.ndarray:
        """One value for each row: the middle of a censored row's finite ends."""
        low = np.where(np.isinf(self.low), self.high, self.low)
        high = np.where(np.isinf(self.high), self.low, self.high)
        return (low + high) / 2

    def take(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(*(field[rows] for field in self))

    def scaled(self, scalings: Sequence[Scaling]) -> Targets:
        """A rare target past an edge that was inferred from other rows counts as on that edge."""

        def scale(ends: np.ndarray) -> np.ndarray:
            columns = []
            for y, scaling in zip(ends.T, scalings, strict=True):
                inside = np.clip(y, *scaling.support.limits) if scaling.support.inferred else y
                columns.append(scaling.to_scaled(inside))
            return np.stack(columns, axis=1)

        low = scale(self.low)
        return Targets(low, low if self.high is self.low else scale(self.high))

    def check_varies(self, names: Sequence[str] | None) -> None:
        y = self.values
        for j in np.flatnonzero(np.ptp(y, axis=0) == 0).tolist():
            which = f" {names[j]!r}" if names else f" {j}" if y.shape[1] > 1 else ""
            raise ValueError(
                f"The target{which} is constant: it is {y[0, j]:g} in all {len(y)} sample(s), so it has no density."
            )
