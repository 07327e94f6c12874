"""The rows that `ddn fit` keeps out of training, to score and calibrate on."""

import numpy as np

from ddn_keras.data import copies, inputs
from ddn_keras.ensemble.folds import find_units
from ddn_keras.ensemble.training_set import Block

MAX_ROWS = 5_000
MAX_JOINT_ROWS = 500  # with several targets, whose regions are slow to calibrate


class Holdout:
    """A random `share` of `rows`, together with their copies and the rest of their groups."""

    def __init__(self, rows: Block, share: float, seed: int) -> None:
        size = len(rows.X)
        self._identifying = copies.identifying_columns(rows.X)
        hashes = self._hashes(rows)
        units = find_units(copies.find_originals(*hashes), inputs.read_groups(rows.groups, size))
        share = min(share, (MAX_ROWS if rows.y.shape[1] == 1 else MAX_JOINT_ROWS) / size)
        count = units.max() + 1
        self.held = np.random.default_rng(seed).permutation(count)[units] < np.ceil(share * count)
        self._held_rows = copies.join(*hashes)[self.held & ~copies.equal_by_chance(*hashes)]
        self._held_groups = set() if rows.groups is None else set(np.asarray(rows.groups)[self.held])
        self.num_trained = 0
        self.training = self._without(rows, self.held)
        self.test = take(rows, np.flatnonzero(self.held & (_weights(rows) > 0)))

    def of_further(self, rows: Block) -> Block:
        """The training rows of a further block."""
        dropped = np.isin(copies.join(*self._hashes(rows)), self._held_rows)
        if rows.groups is not None:
            dropped |= [group in self._held_groups for group in np.asarray(rows.groups)]
        return self._without(rows, dropped)

    def _without(self, rows: Block, dropped: np.ndarray) -> Block:
        """Rows get no weight, rather than being removed, so that an error names the right row."""
        self.num_trained += int(np.sum(~dropped & (_weights(rows) > 0)))
        return rows._replace(sample_weight=np.where(dropped & (_weights(rows) > 0), 0.0, _weights(rows)))

    def _hashes(self, rows: Block) -> tuple[np.ndarray, np.ndarray]:
        return copies.hash_table(rows.X[self._identifying]), copies.hash_rows([rows.y.to_numpy()])


def take(rows: Block, positions: np.ndarray) -> Block:
    fields: tuple = rows
    return Block(*(None if field is None else field.take(positions) for field in fields))


def _weights(rows: Block) -> np.ndarray:
    return np.ones(len(rows.X)) if rows.sample_weight is None else np.asarray(rows.sample_weight)
