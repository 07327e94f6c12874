"""Checks users' arrays and frames, and scales them while they are still in float64."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from keras import tree

from ddn_keras.distributions.support import LARGEST, Scaling

MAX_MAGNITUDE = 1e30  # the statistics are stored in float32 terms


class Scaled(NamedTuple):
    """Features that are standardised already."""

    values: Any


class Targets(NamedTuple):
    """Scaled targets, `(rows, num_targets)`. The two differ only where a row is censored."""

    low: Any
    high: Any


class RowError(ValueError):
    """Its arguments are the problem, the position of the first row that has it, the column, and a count."""

    def __str__(self) -> str:
        return "{} in row {}{} (counting from 0; {} in all).".format(*self.args)


def column_names(data: Any) -> list[str] | None:
    if isinstance(data, pd.Series):
        return None if data.name is None else [str(data.name)]
    return [str(name) for name in data] if isinstance(data, pd.DataFrame | Mapping) else None


def to_matrix(name: str, data: Any, width: int, names: Sequence[str] | None = None) -> np.ndarray:
    """`data` as `(rows, width)` in float64. Named columns are put in the order of `names`."""
    if isinstance(data, Mapping):  # as from tf.data, where a DataFrame for each batch would cost more than its step
        columns = {str(key): np.ravel(column) for key, column in data.items()}
        check_columns(name, columns, names or ())
        numeric = all(column.dtype.kind in "biuf" for column in columns.values())
        data = np.array([columns[key] for key in names or columns]).T if numeric else pd.DataFrame(columns)
    if isinstance(data, pd.DataFrame):
        data = select_columns(name, data, names) if names else data
        for column, dtype in data.dtypes.items():
            if not pd.api.types.is_numeric_dtype(dtype):
                raise ValueError(
                    f"Column {column!r} of `{name}` holds {dtype}, not numbers. "
                    "`DDNRegressor` takes text, categories and dates as features."
                )
    try:
        values = (
            data.to_numpy(float, na_value=np.nan)
            if hasattr(data, "iloc")
            else np.asarray(data).astype(float, copy=False)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold numbers only: {error}") from error
    if values.size == 0:
        raise ValueError(f"`{name}` is empty: its shape is {values.shape}.")
    if values.shape[1:] != (width,) and not (values.ndim == 1 and width == 1):
        raise ValueError(f"`{name}` must have the shape (rows, {width}). Received: {values.shape}.")
    return values.reshape(-1, width)


def select_columns(name: str, frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    frame = frame.rename(columns=str)
    check_columns(name, frame.columns, names)
    return frame[list(names)]


def check_columns(name: str, present: Container[str], names: Sequence[str]) -> None:
    if missing := [column for column in names if column not in present]:
        raise ValueError(f"`{name}` lacks the column(s) {missing}, which the model was fitted with.")


def refuse(name: str, bad: np.ndarray, problem: str, names: Sequence[str] | None = None) -> None:
    """Raises an error that says where the first true entry of `bad` is."""
    if bad.any():
        row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
        named = bad.ndim == 2 and (names or bad.shape[1] > 1)
        column = f", column {(names[rest[0]] if names else rest[0])!r}" if named else ""
        raise RowError(f"`{name}` {problem}", row, column, int(bad.sum()))


def check_finite(name: str, values: np.ndarray, names: Sequence[str] | None = None) -> None:
    if not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        refuse(name, np.isnan(values), "has a missing value (NaN)", names)
        refuse(name, np.isinf(values), "has an infinite value", names)
        refuse(name, np.abs(values) > MAX_MAGNITUDE, f"has a value beyond {MAX_MAGNITUDE:g}", names)


def read_weights(weights: Any, num_rows: int) -> np.ndarray:
    values = to_matrix("sample_weight", weights, 1)[:, 0]
    check_rows("sample_weight", values, num_rows)
    check_finite("sample_weight", values)
    refuse("sample_weight", values < 0, "is negative")
    return values


def check_rows(name: str, values: Any, num_rows: int) -> None:
    if len(values) != num_rows:
        raise ValueError(f"The features have {num_rows} rows, but `{name}` has {len(values)}.")


def check_bounds(low: np.ndarray, high: np.ndarray, limits: np.ndarray, names: Sequence[str] | None) -> None:
    outside = (high < limits[..., 0]) | (low > limits[..., 1])
    ends = np.broadcast_to(limits, (*outside.shape, 2)).reshape(-1, 2)[outside.argmax()]
    refuse("y", outside, f"is outside the bounds {tuple(ends.tolist())}", names)


def check_censored(low: np.ndarray, high: np.ndarray) -> None:
    refuse("y", np.isnan(low) | np.isnan(high), "has a missing value (NaN); an open end is written as infinity,")
    refuse("y", low > high, "has a lower end above its upper end")
    refuse("y", np.isinf(low) & np.isinf(high), "has no finite end")


@dataclass
class Reader:
    """Turns batches in a user's form into a model's."""

    inputs: Any  # the model's symbolic inputs
    num_targets: int
    censored: bool
    feature_names: Sequence[str] | None
    target_names: Sequence[str] | None
    feature_statistics: np.ndarray | None  # None if the features reach an encoder as they are
    scalings: Sequence[Scaling]

    def raw_features(self, x: Any) -> Any:
        if not tree.is_nested(self.inputs) and len(self.inputs.shape) == 2:
            values = to_matrix("x", x, self.inputs.shape[1], self.feature_names)
            check_finite("x", values, self.feature_names)
            return values

        def read(spec: Any, part: Any) -> np.ndarray:
            values = np.asarray(part)
            values = values[..., None] if values.ndim + 1 == len(spec.shape) and spec.shape[-1] == 1 else values
            sizes = zip(spec.shape, values.shape, strict=False)
            if values.size == 0 or values.ndim != len(spec.shape) or any(a not in (None, b) for a, b in sizes):
                raise ValueError(f"`x` must have the shape {spec.shape}. Received: {np.shape(part)}.")
            if values.dtype.kind == "f":
                check_finite("x", values)
            return values

        if isinstance(self.inputs, Mapping):
            return {key: read(spec, x[key]) for key, spec in self.inputs.items()}
        if tree.is_nested(self.inputs):
            return tuple(read(spec, part) for spec, part in zip(self.inputs, x, strict=True))
        return read(self.inputs, x)

    def raw_targets(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        if y is None:
            raise ValueError("The targets are missing: pass `y`, or a dataset of `(x, y)` batches.")
        if self.censored:
            low, high = np.hsplit(to_matrix("y", y, 2), 2)
            check_censored(low, high)
        else:
            low = high = to_matrix("y", y, self.num_targets, self.target_names if self.num_targets > 1 else None)
            check_finite("y", low, self.target_names)
        check_bounds(low, high, np.array([scaling.support.limits for scaling in self.scalings]), self.target_names)
        return low, high

    def raw_batch(self, x: Any, y: Any = None, weights: Any = None) -> tuple[Any, ...]:
        """Features, the targets' lower and upper ends, and weights."""
        features, (low, high) = self.raw_features(x), self.raw_targets(y)
        num_rows = len(tree.flatten(features)[0])
        check_rows("y", low, num_rows)
        return features, low, high, np.ones(num_rows) if weights is None else read_weights(weights, num_rows)

    def features(self, x: Any) -> Any:
        return x if isinstance(x, Scaled) else self._scale_features(self.raw_features(x))

    def batch(self, x: Any, y: Any = None, weights: Any = None) -> tuple[Any, Targets, np.ndarray]:
        if isinstance(y, Targets):
            return x, y, weights
        features, low, high, weights = self.raw_batch(x, y, weights)
        return self._scale_features(features), self.scale_targets(low, high), weights.astype("float32")

    def scale_targets(self, low: np.ndarray, high: np.ndarray) -> Targets:
        ends = ([scaling.to_scaled(end[:, j]) for j, scaling in enumerate(self.scalings)] for end in (low, high))
        return Targets(*(np.stack(columns, axis=1) for columns in ends))

    def _scale_features(self, values: Any) -> Any:
        if self.feature_statistics is None:
            specs = zip(tree.flatten(values), tree.flatten(self.inputs), strict=True)
            return tree.pack_sequence_as(values, [part.astype(spec.dtype, copy=False) for part, spec in specs])
        return Scaled(standardize(values, self.feature_statistics))


def standardize(values: Any, statistics: np.ndarray, xp: Any = np) -> Any:
    return xp.asarray(xp.clip((values - statistics[0]) / statistics[1], -LARGEST, LARGEST), "float32")
