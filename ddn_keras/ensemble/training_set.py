"""From the arguments of `DDNRegressor.fit` to encoded rows, in memory or not, each with its place in the folds."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from keras import tree
from numpy.typing import ArrayLike

from ddn_keras.data import copies, exposure, inputs
from ddn_keras.data.columns import Number, to_floats
from ddn_keras.data.encoding import Encoding, Monotone, Values, find_kinds, find_name, read_directions, read_typed
from ddn_keras.data.reader import join_rows, take_rows
from ddn_keras.distributions import recognition
from ddn_keras.distributions.observations import Labels
from ddn_keras.distributions.support import Support
from ddn_keras.ensemble.folds import NO_PART, Parts, Rows
from ddn_keras.io import frames
from ddn_keras.io.spill import Spill

LATER_SHARE = 0.2  # of the rows, on which a fit with a time column tests itself
MIN_LATER_ROWS = 20

Frame = TypeVar("Frame", bound=frames.Table)


class Block(NamedTuple, Generic[Frame]):
    """Rows as the user gives them."""

    X: Frame
    y: Frame
    sample_weight: ArrayLike | None = None
    y_upper: ArrayLike | None = None
    groups: ArrayLike | None = None
    exposure: "exposure.Given" = None


class Checked(NamedTuple):
    """A `Block` with typed columns and float targets."""

    table: pd.DataFrame
    labels: Labels
    groups: np.ndarray | None
    amounts: np.ndarray | None  # of exposure

    def counted(self) -> "Checked":
        """Without the rows of no weight."""
        kept = self.labels.weights > 0
        rest = (None if values is None else values[kept] for values in (self.groups, self.amounts))
        return Checked(self.table[kept], self.labels.take(kept), *rest)


class Earlier(NamedTuple):
    """What a fit that fine-tunes must keep."""

    encoding: Encoding
    supports: Sequence[Support]
    target_names: inputs.Names


@dataclass
class Declared:
    """What the user said of the targets and the columns: see `DDNRegressor`."""

    resolution: recognition.Resolution
    bounds: recognition.Bounds
    time: str | int | bool | None
    monotone: Monotone


class TrainingSet:
    """`rows` are those in memory, and `values` their cells. Only they shape the encoding, or are held out."""

    def __init__(self, block: Block, declared: Declared, earlier: Earlier | None, rng: np.random.Generator) -> None:
        frame = self._take_over(block, declared, earlier) if earlier else self._start_afresh(block)
        given = self._read(block, frame, len(earlier.supports) if earlier else None)
        inputs.check_some_weight(given.labels.weights)
        table, labels, groups, amounts = given.counted()
        labels.check_varies(self.target_names)
        self.is_censored = not np.array_equal(labels.low, labels.high)

        self._identifying = copies.identifying_columns(table)
        hashes = self._hashes(table, labels)
        originals = copies.find_originals(*hashes)
        self.supports = earlier.supports if earlier else self._recognise(labels.take(np.unique(originals)), declared)
        inputs.check_bounds(given.labels, self.supports, self.target_names)

        parts = Parts(originals, groups, rng)
        self.num_parts = parts.count
        self._has_groups = groups is not None
        self._parts = parts.by_key(copies.join(*hashes) if groups is None else groups)
        if groups is None:
            self._parts = self._parts.drop(copies.join(*hashes)[copies.equal_by_chance(*hashes)])

        if earlier:
            x = self._encode(table, amounts)
        else:
            self.encoding, x = Encoding.fit(table, self._kinds, labels.values, parts.of_rows, declared.monotone)
            self.encoding.by_name = frames.has_names(block.X)
            if amounts is not None:
                self.encoding.exposure = exposure.Exposure(self._exposure_name, float(np.median(amounts)))
                x = np.column_stack([x, self.encoding.exposure.encode(amounts).astype("float32")])
        self.values = self._values(table, amounts)

        self.time = _find_time(declared.time, self.encoding)
        numbers = [each.name for each in self.encoding.columns if isinstance(each, Number) and each.seen]
        self._time_candidates = [] if declared.time is False else [self.time] if self.time else numbers
        self.times = to_floats(table[self.time]) if self.time else np.full(len(x), np.nan)
        self.last_early_time = _last_early_time(self.times)
        self.rows = Rows(x, labels, parts.of_rows, self.times > self.last_early_time, originals)
        self.is_validated = False
        self._spill = Spill((), rng)

    def __len__(self) -> int:
        """Without copies."""
        return len(np.unique(self.rows.originals)) + len(self._spill)

    def validate_on(self, block: Block) -> None:
        """The probe alone leaves these rows out. If they come after the others in time, they are its later rows.

        Otherwise they alone choose the checkpoints, and the other folds leave out nothing.
        """
        own, values = self._further_rows(block, None)
        inputs.check_some_weight(own.labels.weights)
        self.supports = list(map(recognition.widen_edges, self.supports, own.labels.low.T, own.labels.high.T))
        positions = len(self.rows.x) + np.arange(len(own.x))
        own = own._replace(parts=positions % self.num_parts, probed=np.ones(len(own.x), bool), originals=positions)
        self.rows = join_rows([self.rows._replace(probed=np.zeros_like(self.rows.probed)), own])

        ordered = [name for name in self._time_candidates if _comes_after(values[name], self.values[name])]
        self.time = ordered[0] if ordered else None
        self.last_early_time = np.nanmax(self.values[self.time]) if self.time else np.inf
        self.values = join_rows([self.values, values])
        if self.time:
            self.times = self.values[self.time]
        else:
            self.rows.parts[:] = NO_PART
            self.is_validated = True

    def add(self, blocks: Iterable[Mapping], rng: np.random.Generator) -> None:
        """More rows than fit in memory."""
        parts = None if self.is_validated else self._parts
        rows = (self._further_rows(Block(**block), parts)[0] for block in blocks)
        self._spill = Spill((tuple(tree.flatten(each)) for each in rows), rng)

    def windows(self, rng: np.random.Generator) -> Iterator[Rows]:
        """Without end. Each is all of the rows, or a random part of them."""
        while len(self._spill):
            for number, fields in enumerate(self._spill.windows(rng)):
                share = self.rows.take(slice(number, None, self._spill.num_windows))
                yield join_rows([share, tree.pack_sequence_as(share, fields)])
        yield from repeat(self.rows)

    def _start_afresh(self, block: Block) -> pd.DataFrame:
        frame = frames.to_frame(block.X)
        self._is_exposed = block.exposure is not None
        self._exposure_name = exposure.name_of(block.exposure)
        is_column = isinstance(block.exposure, str)
        self._kinds = find_kinds(frame.drop(columns=[block.exposure] * is_column, errors="ignore"))
        if not self._kinds:
            raise ValueError("`X` has no column but the exposure. To model one rate for all rows, add a constant one.")
        self.target_names: inputs.Names = frames.column_names(block.y)
        return frame

    def _take_over(self, block: Block, declared: Declared, earlier: Earlier) -> pd.DataFrame:
        self.encoding = copy.deepcopy(earlier.encoding)
        self._is_exposed = self.encoding.exposure is not None
        self._exposure_name = self.encoding.exposure.name if self.encoding.exposure else None
        self._kinds = self.encoding.kinds
        self.target_names = earlier.target_names
        directions = {c.name: c.direction for c in self.encoding.columns if isinstance(c, Number) and c.direction}
        if read_directions(declared.monotone, self._kinds) != directions:
            raise ValueError(
                "`monotone` is built into a model, so fine-tuning cannot change it: set `warm_start=False`."
            )
        return frames.to_frame(block.X, self.encoding.names, self.encoding.by_name)

    def _recognise(self, distinct: Labels, declared: Declared) -> Sequence[Support]:
        if distinct.low.shape[1] > 1 and (self._is_exposed or any(read_directions(declared.monotone, self._kinds))):
            raise ValueError("`monotone` and `exposure` are supported for one target only.")
        if not self._is_exposed:
            return recognition.infer_supports(distinct.low, distinct.high, declared.resolution, declared.bounds)
        (support,) = recognition.declared_supports(1, None, None, declared.bounds)
        if support.low or support.high is not None:
            raise ValueError("With an `exposure` the target runs from 0 with no ceiling, so leave `bounds` out.")
        return [recognition.accumulating_support(distinct.low[:, 0], declared.resolution)]

    def _further_rows(self, block: Block, parts: pd.Series | None) -> tuple[Rows, Values]:
        frame = frames.to_frame(block.X, self.encoding.names, self.encoding.by_name)
        given = self._read(block, frame, len(self.supports))
        inputs.check_bounds(given.labels, self.supports, self.target_names)
        table, labels, groups, amounts = given.counted()
        size = len(table)
        if not size:
            return take_rows((self.rows, self.values), slice(0))
        own_parts = np.full(size, NO_PART)
        if parts is not None:
            if (groups is not None) != self._has_groups:
                raise ValueError("Give `groups` for all of the rows, those of `more_rows` too, or for none.")
            keys = copies.join(*self._hashes(table, labels)) if groups is None else groups
            own_parts = parts.reindex(keys, fill_value=NO_PART).to_numpy()
        later = to_floats(table[self.time]) > self.last_early_time if self.time else np.zeros(size, bool)
        rows = Rows(self._encode(table, amounts), labels, own_parts, later, np.zeros(size, int))
        return rows, self._values(table, amounts)

    def _read(self, block: Block, frame: pd.DataFrame, num_targets: int | None) -> Checked:
        X, y, sample_weight, y_upper, groups, given_exposure = block
        frames.check_aligned(X, y=y, sample_weight=sample_weight, y_upper=y_upper, groups=groups)
        labels = inputs.read_labels(len(frame), self.target_names, num_targets, y, sample_weight, y_upper)
        amounts = None
        if self._is_exposed:
            if y_upper is not None:
                raise ValueError("`exposure` cannot be combined with censoring.")
            amounts = exposure.read_exposure(X, given_exposure, self._exposure_name, len(frame))
            counted = labels.weights > 0
            inputs.refuse("y", counted & (labels.low[:, 0] < 0), "cannot be negative with an exposure, but is")
            inputs.refuse("exposure", counted & (amounts == 0) & (labels.low[:, 0] > 0), "is zero, though `y` is not,")
            labels = labels._replace(weights=labels.weights * (amounts > 0))
        elif given_exposure is not None:
            raise ValueError("This model was fitted without an exposure, so it cannot take one.")
        return Checked(read_typed(frame, self._kinds), labels, inputs.read_groups(groups, len(frame)), amounts)

    def _hashes(self, table: pd.DataFrame, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        return copies.hash_table(table[self._identifying]), copies.hash_rows([labels.low, labels.high])

    def _values(self, table: pd.DataFrame, amounts: np.ndarray | None) -> Values:
        return self.encoding.values(table) | ({} if amounts is None else {exposure.KEY: amounts})

    def _encode(self, table: pd.DataFrame, amounts: np.ndarray | None) -> np.ndarray:
        """Of training rows that the encoding has not seen."""
        values = self._values(table, amounts)
        for column in self.encoding.columns:
            if isinstance(column, Number):
                column.extend(values[column.name])
        return self.encoding.features(values)


def _find_time(time: str | int | bool | None, encoding: Encoding) -> str | None:
    """The name of the column that orders the rows: the one given, or else the first of dates."""
    ordered = {column.name: column for column in encoding.columns if isinstance(column, Number) and column.seen}
    if time is None or isinstance(time, bool):
        dates = [name for name, column in ordered.items() if column.is_date]
        return dates[0] if dates and time is not False else None
    name = find_name(time, encoding.names)
    if name not in ordered:
        raise ValueError(
            f"`time` must be a column of dates or numbers that vary: one of {list(ordered)}. Received: {time!r}."
        )
    return name


def _comes_after(later: np.ndarray, earlier: np.ndarray) -> bool:
    return len(later) >= MIN_LATER_ROWS and later.min() > np.nanmax(earlier)


def _last_early_time(times: np.ndarray) -> float:
    """Infinite if too few rows would be left on either side of it."""
    known = times[np.isfinite(times)]
    if len(np.unique(known)) < 2:
        return np.inf
    cut = min(np.quantile(known, 1 - LATER_SHARE, method="lower"), np.unique(known)[-2])
    return cut if MIN_LATER_ROWS <= np.sum(known > cut) <= len(times) / 2 else np.inf
