"""Turns a table into the network's features, in NumPy and in TensorFlow."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ddn_keras.data.columns import Category, Number, kind_of
from ddn_keras.data.inputs import select_columns

MAX_COLUMNS = 5_000


@dataclass
class Encoding:
    columns: Sequence[Number | Category]

    @classmethod
    def fit(cls, frame: pd.DataFrame, y: np.ndarray, folds: np.ndarray) -> tuple["Encoding", np.ndarray]:
        """The encoding, and the features of the training rows. `folds` labels each row's part of the table."""
        if frame.shape[1] > MAX_COLUMNS:
            raise ValueError(f"The table has {frame.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}.")
        ranks = ((stats.rankdata(y, axis=0) - 0.5) / len(y) - 0.5) * 12**0.5
        columns: list[Number | Category] = []
        features: list[np.ndarray] = []
        for name, cells in frame.items():
            kind = kind_of(cells)
            if kind == "category":
                category, values = Category.fit(name, cells, ranks, folds)
                columns.append(category)
                features += list(values.T.astype("float32"))
            else:
                number = Number.fit(name, cells, kind == "date")
                columns.append(number)
                features += _encode(number, cells)
        return cls(columns), _stack(features, len(frame))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        frame = select_columns("X", frame, self.names)
        return _stack([f for column in self.columns for f in _encode(column, frame[column.name])], len(frame))

    def for_export(self) -> tuple[dict[str, Any], Callable[..., Any]]:
        """Each column's spec, and `transform` in TensorFlow. Categories are strings; all else is float64."""
        import tensorflow as tf

        lookups = {
            column.name: tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(column.levels, tf.range(len(column.levels))), len(column.levels)
            )
            for column in self.columns
            if isinstance(column, Category) and column.levels
        }

        def interp(x: Any, knots: list[float], values: list[float]) -> Any:
            x = tf.clip_by_value(x, knots[0], knots[-1])
            piece = tf.searchsorted(tf.constant(knots[1:-1] + [np.inf], "float64"), x)
            start, value, slope = (
                tf.gather(np.array(a), piece) for a in (knots, values, np.diff(values) / np.diff(knots))
            )
            return value + slope * (x - start)

        def encode(inputs: dict[str, Any]) -> Any:
            features = []
            for column in self.columns:
                cells = inputs[column.name]
                if isinstance(column, Category):
                    cells = (
                        lookups[column.name][tf.strings.strip(cells)] if column.levels else tf.strings.length(cells) * 0
                    )
                features += column.encode(cells, tf.experimental.numpy, interp)
            return tf.stack(features or [tf.zeros(tf.shape(inputs[self.names[0]]), "float64")], axis=1)

        encode.resources = list(lookups.values())  # type: ignore[attr-defined]
        dtypes = {column.name: "string" if isinstance(column, Category) else "float64" for column in self.columns}
        return {name: tf.TensorSpec([None], dtype) for name, dtype in dtypes.items()}, encode

    def to_json(self) -> list[dict[str, Any]]:
        return [asdict(column) for column in self.columns]

    @classmethod
    def from_json(cls, columns: list[dict[str, Any]]) -> "Encoding":
        return cls([Category(**column) if "levels" in column else Number(**column) for column in columns])


def _encode(column: Number | Category, cells: pd.Series) -> list[np.ndarray]:
    return [feature.astype("float32") for feature in column.encode(column.read(cells))]


def _stack(features: list[np.ndarray], num_rows: int) -> np.ndarray:
    """A table of constant columns still gives the network one input."""
    return np.ascontiguousarray(np.stack(features or [np.zeros(num_rows)], dtype="float32").T)
