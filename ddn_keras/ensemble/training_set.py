"""From the arguments of `DDNRegressor.fit` to encoded rows, in memory or not, each with its place in the folds."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd
from keras import tree
from numpy.typing import ArrayLike

from ddn_keras.data import copies, inputs
from ddn_keras.data.columns import Number, to_floats
from ddn_keras.data.encoding import Encoding, find_kinds, read_typed
from ddn_keras.data.reader import join_rows
from ddn_keras.distributions import recognition
from ddn_keras.distributions.observations import Labels
from ddn_keras.distributions.support import Support
from ddn_keras.ensemble.folds import NO_PART, Parts, Rows
from ddn_keras.io import frames
from ddn_keras.io.spill import Spill

LATER_SHARE = 0.2  # of the rows, on which a fit with a time column tests itself
MIN_LATER_ROWS = 20


class Block(NamedTuple):
    """Rows as the user gives them."""

    X: frames.Table
    y: frames.Table
    sample_weight: ArrayLike | None = None
    y_upper: ArrayLike | None = None
    groups: ArrayLike | None = None


class Earlier(NamedTuple):
    """What a fit that fine-tunes must keep."""

    encoding: Encoding
    supports: Sequence[Support]
    target_names: inputs.Names


@dataclass
class Declared:
    """What the user said of the targets, and the column that orders the rows, if any."""

    resolution: recognition.Resolution
    bounds: recognition.Bounds
    time: str | int | bool | None


class TrainingSet:
    """`rows` are those in memory. Only they shape the encoding, and only they are held out."""

    def __init__(self, block: Block, declared: Declared, earlier: Earlier | None, rng: np.random.Generator) -> None:
        if earlier:
            self.encoding = copy.deepcopy(earlier.encoding)
            frame = frames.to_frame(block.X, self.encoding.names, self.encoding.by_name)
            self._kinds = self.encoding.kinds
        else:
            frame = frames.to_frame(block.X)
            self._kinds = find_kinds(frame)
        self.target_names = earlier.target_names if earlier else frames.column_names(block.y)
        table, given, groups = self._read(block, frame, len(earlier.supports) if earlier else None)
        inputs.check_some_weight(given.weights)
        table, labels, groups = _counted(table, given, groups)
        labels.check_varies(self.target_names)

        self._identifying = copies.identifying_columns(table)
        hashes = self._hashes(table, labels)
        originals = copies.find_originals(*hashes)
        if earlier:
            self.supports = earlier.supports
        else:
            distinct = labels.take(np.unique(originals))
            self.supports = recognition.infer_supports(
                distinct.low, distinct.high, declared.resolution, declared.bounds
            )
        inputs.check_bounds(given, self.supports, self.target_names)

        parts = Parts(originals, groups, rng)
        self.num_parts = parts.count
        self._has_groups = groups is not None
        self._parts = parts.by_key(copies.join(*hashes) if groups is None else groups)
        if groups is None:
            self._parts = self._parts.drop(copies.join(*hashes)[copies.equal_by_chance(*hashes)])
        if earlier:
            x = self._encode(table)
        else:
            self.encoding, x = Encoding.fit(table, self._kinds, labels.values, parts.of_rows)
            self.encoding.by_name = frames.has_names(block.X)

        self.time = _find_time(declared.time, self.encoding)
        self.times = to_floats(table[self.time]) if self.time else np.full(len(x), np.nan)
        self.last_early_time = _last_early_time(self.times)
        self.rows = Rows(x, labels, parts.of_rows, self.times > self.last_early_time, originals)
        self.is_validated = False
        self._spill = Spill((), rng)

    def __len__(self) -> int:
        """Without copies."""
        return len(np.unique(self.rows.originals)) + len(self._spill)

    def validate_on(self, block: Block) -> None:
        """The probe alone leaves these rows out, and the other folds leave out nothing."""
        own = self._further_rows(block, None)
        inputs.check_some_weight(own.labels.weights)
        own = own._replace(probed=np.ones(len(own.x), bool), originals=len(self.rows.x) + np.arange(len(own.x)))
        self.rows = join_rows([self.rows._replace(probed=np.zeros_like(self.rows.probed)), own])
        self.rows.parts[:] = NO_PART
        self.supports = list(map(recognition.widen_edges, self.supports, own.labels.low.T, own.labels.high.T))
        self.last_early_time = np.inf
        self.is_validated = True

    def add(self, blocks: Iterable[Mapping[str, frames.Table]], rng: np.random.Generator) -> None:
        """More rows than fit in memory."""
        parts = None if self.is_validated else self._parts
        rows = (self._further_rows(Block(**block), parts) for block in blocks)
        self._spill = Spill((tuple(tree.flatten(each)) for each in rows), rng)

    def windows(self, rng: np.random.Generator) -> Iterator[Rows]:
        """Without end. Each is all of the rows, or a random part of them."""
        while len(self._spill):
            for number, fields in enumerate(self._spill.windows(rng)):
                share = self.rows.take(slice(number, None, self._spill.num_windows))
                yield join_rows([share, tree.pack_sequence_as(share, fields)])
        yield from repeat(self.rows)

    def _further_rows(self, block: Block, parts: pd.Series | None) -> Rows:
        frame = frames.to_frame(block.X, self.encoding.names, self.encoding.by_name)
        table, given, groups = self._read(block, frame, len(self.supports))
        inputs.check_bounds(given, self.supports, self.target_names)
        table, labels, groups = _counted(table, given, groups)
        size = len(table)
        if not size:
            return self.rows.take(slice(0))
        own_parts = np.full(size, NO_PART)
        if parts is not None:
            if (groups is not None) != self._has_groups:
                raise ValueError("Give `groups` for all of the rows, those of `more_rows` too, or for none.")
            keys = copies.join(*self._hashes(table, labels)) if groups is None else groups
            own_parts = parts.reindex(keys, fill_value=NO_PART).to_numpy()
        later = to_floats(table[self.time]) > self.last_early_time if self.time else np.zeros(size, bool)
        return Rows(self._encode(table), labels, own_parts, later, np.zeros(size, int))

    def _read(
        self, block: Block, frame: pd.DataFrame, num_targets: int | None
    ) -> tuple[pd.DataFrame, Labels, np.ndarray | None]:
        X, y, sample_weight, y_upper, groups = block
        frames.check_aligned(X, y=y, sample_weight=sample_weight, y_upper=y_upper, groups=groups)
        labels = inputs.read_labels(len(frame), self.target_names, num_targets, y, sample_weight, y_upper)
        return read_typed(frame, self._kinds), labels, inputs.read_groups(groups, len(frame))

    def _hashes(self, table: pd.DataFrame, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        return copies.hash_table(table[self._identifying]), copies.hash_rows([labels.low, labels.high])

    def _encode(self, table: pd.DataFrame) -> np.ndarray:
        """Of training rows that the encoding has not seen."""
        values = self.encoding.values(table)
        for column in self.encoding.columns:
            if isinstance(column, Number):
                column.extend(values[column.name])
        return self.encoding.features(values)


def _counted(
    table: pd.DataFrame, labels: Labels, groups: np.ndarray | None
) -> tuple[pd.DataFrame, Labels, np.ndarray | None]:
    """Without the rows of no weight."""
    counted = labels.weights > 0
    return table[counted], labels.take(counted), None if groups is None else groups[counted]


def _find_time(time: str | int | bool | None, encoding: Encoding) -> str | None:
    """The name of the column that orders the rows: the one given, or else the first of dates."""
    ordered = {column.name: column for column in encoding.columns if isinstance(column, Number) and column.seen}
    if time is None or isinstance(time, bool):
        dates = [name for name, column in ordered.items() if column.is_date]
        return dates[0] if dates and time is not False else None
    is_position = isinstance(time, int | np.integer) and str(time) not in encoding.names
    name = encoding.names[time] if is_position and abs(int(time)) < len(encoding.names) else str(time)  # type: ignore[call-overload]
    if name not in ordered:
        raise ValueError(
            f"`time` must be a column of dates or numbers that vary: one of {list(ordered)}. Received: {time!r}."
        )
    return name


def _last_early_time(times: np.ndarray) -> float:
    """Infinite if too few rows would be left on either side of it."""
    known = times[np.isfinite(times)]
    if len(np.unique(known)) < 2:
        return np.inf
    cut = min(np.quantile(known, 1 - LATER_SHARE, method="lower"), np.unique(known)[-2])
    return cut if MIN_LATER_ROWS <= np.sum(known > cut) <= len(times) / 2 else np.inf
