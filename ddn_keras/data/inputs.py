"""Checks users' arrays and frames, and reads them as float64."""

from collections.abc import Container, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ddn_keras.distributions.observations import Labels
from ddn_keras.distributions.support import Support
from ddn_keras.io.frames import Table, as_pandas

MAX_MAGNITUDE = 1e30  # the statistics are stored in float32 terms

Names = Sequence[str] | None


class RowError(ValueError):
    """Its arguments are the problem, the position of the first row that has it, the column, and a count."""

    def __str__(self) -> str:
        return "{} in row {}{} (counting from 0; {} in all).".format(*self.args)


def to_matrix(name: str, data: Table, width: int, names: Names = None) -> np.ndarray:
    """`data` as `(rows, width)` in float64. Named columns are put in the order of `names`."""
    data = as_pandas(data)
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
        if isinstance(data, pd.DataFrame | pd.Series):
            values = data.to_numpy(float, na_value=np.nan)
        else:
            values = np.asarray(data).astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold numbers only: {error}") from error
    if values.size == 0:
        raise ValueError(f"`{name}` is empty: its shape is {values.shape}.")
    if values.shape[1:] != (width,) and not (values.ndim == 1 and width == 1):
        raise ValueError(f"`{name}` must have the shape (rows, {width}). Received: {values.shape}.")
    return values.reshape(-1, width)


def read_labels(
    num_rows: int,
    names: Names,
    num_targets: int | None,
    y: Table | None,
    sample_weight: ArrayLike | None = None,
    y_upper: ArrayLike | None = None,
) -> Labels:
    """If `num_targets` is `None`, `y` says how many there are."""
    if y is None:
        raise ValueError("The targets are missing: this requires y to be passed, but the target y is None.")
    y = as_pandas(y)
    shape = (0, len(y)) if isinstance(y, Mapping) else getattr(y, "shape", None) or np.asarray(y).shape
    count = num_targets or (shape[1] if len(shape) == 2 else 1)
    low = high = to_matrix("y", y, count, names if count > 1 else None)
    check_rows("y", low, num_rows)
    if y_upper is None:
        check_finite("y", low, names)
    elif count > 1:
        raise ValueError("Censoring, through `y_upper`, is supported for one target only.")
    else:
        high = to_matrix("y_upper", y_upper, 1)
        check_rows("y_upper", high, num_rows)
        refuse("y", np.isnan(low) | np.isnan(high), "has a missing value (NaN); an open end is written as infinity,")
        refuse("y", low > high, "has a lower end above its upper end")
        refuse("y", np.isinf(low) & np.isinf(high), "has no finite end")
    return Labels(low, high, read_weights(sample_weight, num_rows))


def read_weights(weights: ArrayLike | None, num_rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(num_rows)
    values = to_matrix("sample_weight", weights, 1)[:, 0]
    check_rows("sample_weight", values, num_rows)
    check_finite("sample_weight", values)
    refuse("sample_weight", values < 0, "is negative")
    return values


def read_groups(groups: ArrayLike | None, num_rows: int) -> np.ndarray | None:
    if groups is None:
        return None
    labels = np.ravel(groups)
    check_rows("groups", labels, num_rows)
    refuse("groups", pd.isna(labels), "has a missing value")
    return labels


def select_columns(name: str, frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    frame = frame.rename(columns=str)
    check_columns(name, frame.columns, names)
    return frame[list(names)]


def check_columns(name: str, present: Container[str], names: Sequence[str]) -> None:
    if missing := [column for column in names if column not in present]:
        raise ValueError(f"`{name}` lacks the column(s) {missing}, which the model was fitted with.")


def refuse(name: str, bad: np.ndarray, problem: str, names: Names = None) -> None:
    """Raises an error that says where the first true entry of `bad` is."""
    if bad.any():
        row, *rest = map(int, np.unravel_index(bad.argmax(), bad.shape))
        named = bad.ndim == 2 and (names or bad.shape[1] > 1)
        column = f", column {(names[rest[0]] if names else rest[0])!r}" if named else ""
        raise RowError(f"`{name}` {problem}", row, column, int(bad.sum()))


def check_finite(name: str, values: np.ndarray, names: Names = None) -> None:
    if not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        refuse(name, np.isnan(values), "has a missing value (NaN)", names)
        refuse(name, np.isinf(values), "has an infinite value", names)
        refuse(name, np.abs(values) > MAX_MAGNITUDE, f"has a value beyond {MAX_MAGNITUDE:g}", names)


def check_rows(name: str, values: np.ndarray, num_rows: int) -> None:
    if len(values) != num_rows:
        raise ValueError(f"The features have {num_rows} rows, but `{name}` has {len(values)}.")


def check_some_weight(weights: np.ndarray) -> None:
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to learn from.")


def check_bounds(labels: Labels, supports: Sequence[Support], names: Names) -> None:
    """Only bounds that were given can be broken, and only by rows that count."""
    for j, support in enumerate(supports):
        if support.inferred or support.limits == (-np.inf, np.inf):
            continue
        least, most = support.limits
        outside = np.zeros(labels.low.shape, bool)
        outside[:, j] = (support.snap(labels.high[:, j]) < least) | (support.snap(labels.low[:, j]) > most)
        refuse("y", outside & (labels.weights[:, None] > 0), f"is outside the bounds {support.limits}", names)
