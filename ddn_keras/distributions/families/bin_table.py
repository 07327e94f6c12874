"""Looks up the masses of a batch of histograms' bins, and their running sums."""

import math
from functools import cached_property
from itertools import accumulate

from keras import ops

from ddn_keras.distributions.tensors import Tensor


class BinTable:
    """`log_masses` is `(*batch, bins)`, and an `index` of bins broadcasts with `(*batch, points)`.

    The tables are held as `(bins, batch)`, so that all work on them vectorises along the batch.
    """

    def __init__(self, log_masses: Tensor) -> None:
        by_bin = ops.moveaxis(log_masses, -1, 0)
        self.num_bins = log_masses.shape[-1]
        self._log_masses = ops.reshape(by_bin, (self.num_bins, -1))
        self._masses = ops.exp(self._log_masses)
        self._size = ops.shape(self._masses)[1]
        self._columns = ops.reshape(ops.arange(self._size, dtype="int32"), (*ops.shape(by_bin)[1:], 1))

    def log_mass(self, index: Tensor) -> Tensor:
        return self._read(self._log_masses, index)

    def mass(self, index: Tensor) -> Tensor:
        return self._read(self._masses, index)

    def beyond(self, index: Tensor, after: Tensor) -> Tensor:
        """The mass of the bins before each, or `after` it. Each is summed from its own end, to be accurate there."""
        return self._read(self._sums, index + self.num_bins * ops.cast(after, "int32"))

    def _read(self, table: Tensor, index: Tensor) -> Tensor:
        return ops.take(ops.reshape(table, (-1,)), index * self._size + self._columns, axis=0)

    @cached_property
    def _sums(self) -> Tensor:
        # XLA's `cumsum` is slow, so it runs over groups of bins, and plain sums fill in each group.
        group = math.gcd(self.num_bins, 8)
        parts = ops.unstack(ops.reshape(self._masses, (self.num_bins // group, group, -1)), group, axis=1)
        totals = sum(parts[1:], parts[0])
        before = accumulate(parts[:-1], initial=_sum_before(totals))
        after = accumulate(parts[:0:-1], initial=ops.flip(_sum_before(ops.flip(totals, 0)), 0))
        return ops.concatenate([ops.stack(sums, axis=1) for sums in (list(before), list(after)[::-1])], axis=0)


def _sum_before(values: Tensor) -> Tensor:
    return ops.cumsum(ops.concatenate([ops.zeros_like(values[:1]), values[:-1]], axis=0), axis=0)
