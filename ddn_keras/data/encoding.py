"""Turns a table into the network's features, and says how far each row is from what the network knows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from types import ModuleType

import numpy as np
import pandas as pd
from scipy import stats

from ddn_keras.data import exposure as exposures
from ddn_keras.data.columns import Category, Number
from ddn_keras.data.inputs import select_columns
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.io import cells
from ddn_keras.io.frames import Table, to_frame

MAX_COLUMNS = 5_000
MAX_SPANS = 5.0  # drift stops growing here; by then the date is unfamiliar, which widens the answer too

Monotone = Mapping[str | int, int] | None  # 1 or -1, by a column's name or position
Values = dict[str, Tensor]  # for each column, what its `read` gives


@dataclass
class Drift:
    """What a test on the latest training rows found, with networks that had seen only the earlier ones.

    Attributes:
        column: the name of the column that orders the rows.
        span: the length of time that those rows cover.
        rows, coverage: how many they were, and the share of each target that 90% intervals held, unwidened.
        variance: for each target, the latent variance to add, on average over one `span`, to hold 90%.
    """

    column: str
    span: float
    rows: int
    coverage: list[float]
    variance: list[float]

    @staticmethod
    def growth(spans: Tensor, xp: ModuleType = np) -> Tensor:
        """A step, as neighbours in time no longer help, and then the steady rise of a random walk."""
        return xp.where(spans > 0, 0.5 + xp.minimum(spans, np.float64(MAX_SPANS)), np.float64(0))


@dataclass
class Encoding:
    """`by_name` is false if the training table had no names, so that columns go by position."""

    columns: Sequence[Number | Category]
    by_name: bool = True
    drift: Drift | None = None
    exposure: exposures.Exposure | None = None  # the last feature

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        kinds: Mapping[str, cells.Kind],
        y: np.ndarray,
        folds: np.ndarray,
        monotone: Monotone = None,
    ) -> tuple["Encoding", np.ndarray]:
        """The encoding of a typed table, and the features of its rows. `folds` labels each row's part of it."""
        directions = read_directions(monotone, kinds)
        ranks = ((stats.rankdata(y, axis=0) - 0.5) / len(y) - 0.5) * 12**0.5
        columns: list[Number | Category] = []
        features: list[np.ndarray] = []
        for name, kind in kinds.items():
            if kind.holds == "category":
                category, values = Category.fit(name, table[name], ranks, folds)
                columns.append(category)
                features += list(values.T.astype("float32"))
            else:
                number = Number.fit(name, table[name], kind, directions.get(name, 0))
                columns.append(number)
                features += _encode(number, number.read(table[name]))
        return cls(columns), _stack(features, len(table))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def kinds(self) -> dict[str, cells.Kind]:
        return {column.name: column.kind for column in self.columns}

    def feature_slices(self) -> list[slice]:
        """Where each column's features are."""
        ends = np.cumsum([len(column.encode(column.unknown())) for column in self.columns]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def feature_directions(self, num_features: int) -> list[int]:
        """See `Number.direction`."""
        directions = [0] * num_features
        for column, place in zip(self.columns, self.feature_slices(), strict=True):
            if isinstance(column, Number) and column.knots:
                directions[place.start] = column.direction
        return directions

    def read(self, X: Table, exposure: exposures.Given = None) -> Values:
        values = self.read_columns(X)
        return values | self.read_exposure(X, exposure, len(values[self.names[0]]))

    def read_columns(self, X: Table) -> Values:
        return self.values(read_typed(to_frame(X, self.names, self.by_name), self.kinds))

    def read_exposure(self, X: Table, exposure: exposures.Given, num_rows: int) -> Values:
        if self.exposure:
            return {exposures.KEY: exposures.read_exposure(X, exposure, self.exposure.name, num_rows)}
        if exposure is not None:
            raise ValueError("This model was fitted without an exposure, so it cannot take one.")
        return {}

    def values(self, table: pd.DataFrame) -> Values:
        """Of a typed table."""
        return {column.name: column.read(table[column.name]) for column in self.columns}

    def features(self, values: Values) -> np.ndarray:
        features = [feature for column in self.columns for feature in _encode(column, values[column.name])]
        x = _stack(features, len(values[self.names[0]]))
        if self.exposure:
            x = np.column_stack([x, self.exposure.encode(values[exposures.KEY]).astype("float32")])
        return x

    def added_variance(self, values: Values, xp: ModuleType = np) -> Tensor:
        """`(rows, targets)`: how much wider each row's latent variables should be. `None` if no row's can be."""
        terms = [(c.doubt(values[c.name], xp), c.variance) for c in self.columns if any(c.variance)]
        if self.drift and any(self.drift.variance):
            time = self.columns[self.names.index(self.drift.column)]
            last = np.float64(time.seen[1])  # type: ignore[union-attr, index]
            spans = (values[time.name] - last) / np.float64(self.drift.span)
            if not time.direction:  # type: ignore[union-attr]
                terms.append((Drift.growth(spans, xp), self.drift.variance))
        if not terms:
            return None
        return xp.asarray(sum(times[:, None] * np.array(variance) for times, variance in terms), "float32")

    def unfamiliar(self, values: Values) -> np.ndarray:
        return np.stack([column.unfamiliar(values[column.name]) for column in self.columns], axis=1)

    def to_json(self) -> dict[str, object]:
        return asdict(self)

    @classmethod
    def from_json(cls, state: dict) -> "Encoding":
        columns = [Category(**column) if "levels" in column else Number(**column) for column in state["columns"]]
        drift = state["drift"] and Drift(**state["drift"])
        return cls(columns, state["by_name"], drift, state["exposure"] and exposures.Exposure(**state["exposure"]))


def find_name(key: str | int, names: Sequence[str]) -> str:
    """`key` is a column's name, or else its position."""
    is_position = isinstance(key, int | np.integer) and str(key) not in names and -len(names) <= key < len(names)
    return names[int(key)] if is_position else str(key)


def read_directions(monotone: Monotone, kinds: Mapping[str, cells.Kind]) -> dict[str, int]:
    if not isinstance(monotone, Mapping | None) or any(value not in (-1, 0, 1) for value in (monotone or {}).values()):
        raise ValueError(f'`monotone` must map columns to 1 or -1, as in {{"area": 1}}. Received: {monotone}.')
    directions = {find_name(key, list(kinds)): int(value) for key, value in (monotone or {}).items() if value}
    for name in directions:
        if name not in kinds:
            raise ValueError(f"`monotone` names the column {name!r}, but the features are {list(kinds)}.")
        if kinds[name].holds == "category":
            raise ValueError(f"Column {name!r} holds labels, which have no order. Give numbers to make it monotone.")
    return directions


def find_kinds(frame: pd.DataFrame) -> dict[str, cells.Kind]:
    if frame.shape[1] > MAX_COLUMNS:
        raise ValueError(f"The table has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
    return {name: cells.kind_of(column) for name, column in frame.items()}


def read_typed(frame: pd.DataFrame, kinds: Mapping[str, cells.Kind]) -> pd.DataFrame:
    frame = select_columns("X", frame, list(kinds))
    numbers = [name for name, kind in kinds.items() if kind.holds == "number"]
    return cells.parse(frame, kinds, cells.decimal_mark(frame[numbers]))


def _encode(column: Number | Category, values: np.ndarray) -> list[np.ndarray]:
    return [feature.astype("float32") for feature in column.encode(values)]


def _stack(features: list[np.ndarray], num_rows: int) -> np.ndarray:
    """A table of constant columns still gives the network one input."""
    return np.ascontiguousarray(np.stack(features or [np.zeros(num_rows)], dtype="float32").T)
