"""How far the training targets say anything of the latent variables.

A target in a pile on a bound, or one that is censored, says only that its latent value lies *past* a point. A network
is free to put such a row's mass at any distance, so a plain mean or variance of its quantiles would mean nothing.
"""

from typing import NamedTuple

import numpy as np

from ddn_keras.distributions.families.observed import Interval

OPEN_END = 100.0  # in standard deviations of the warped target: an end further out stands for none
ROOM = 4.0  # in the same units: enough for the hidden part of an ordinary bell shape


class Reach(NamedTuple):
    """Each is `(targets, 1)`, and infinite on a side where no target has an open end."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, seen: Interval) -> "Reach":
        values = latent_values(seen)
        low = np.where((seen.low < -OPEN_END).any(axis=0), values.min(axis=0)[:, None], -np.inf)
        high = np.where((seen.high > OPEN_END).any(axis=0), values.max(axis=0)[:, None], np.inf)
        return cls(low.astype("float32"), high.astype("float32"))

    def centres(self, quantiles: np.ndarray) -> np.ndarray:
        """The mean of `latent_values` for `(..., targets, levels)`, which is what the other learners predict."""
        return np.clip(quantiles, self.low, self.high).mean(axis=-1)

    def drawn_in(self, quantiles: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Those past the reach stay past it, and in order, but come within `ROOM` of it."""
        return np.clip(quantiles, self.low - ROOM * (1 - levels), self.high + ROOM * levels, dtype="float32")


def latent_values(seen: Interval) -> np.ndarray:
    """`(rows, targets)`: the middle of each interval, or its one finite end."""
    low = seen.low[..., 0].astype(float)
    high = seen.high[..., 0].astype(float)
    return (np.where(low < -OPEN_END, high, low) + np.where(high > OPEN_END, low, high)) / 2
