"""Reads and checks the tables, targets and weights that `DDNRegressor` is given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from ddn_keras.data import inputs

Names = Sequence[str] | None


class Labels(NamedTuple):
    """What is known of each row beside its features. `low` and `high` differ in censored rows only."""

    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None

    def weighted(self) -> "Labels":
        """Without the rows of weight zero."""
        used = self.weights > 0
        return Labels(
            self.low[used], self.high[used], self.weights[used], None if self.groups is None else self.groups[used]
        )

    def check_bounds(self, limits: Sequence[tuple[float, float]], names: Names) -> None:
        counted = self.weights[:, None] > 0
        low, high = np.where(counted, self.low, -np.inf), np.where(counted, self.high, np.inf)
        inputs.check_bounds(low, high, np.array(limits), names)


def read_labels(
    num_rows: int,
    names: Names,
    num_targets: int | None,
    y: Any,
    sample_weight: Any = None,
    y_upper: Any = None,
    groups: Any = None,
) -> Labels:
    """If `num_targets` is `None`, `y` says how many there are."""
    if y is None:
        raise ValueError("DDNRegressor requires y to be passed, but the target y is None.")
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    count = num_targets or (shape[1] if len(shape) == 2 else 1)
    low = high = inputs.to_matrix("y", y, count, names if count > 1 else None)
    inputs.check_rows("y", low, num_rows)
    if y_upper is None:
        inputs.check_finite("y", low, names)
    elif count > 1:
        raise ValueError("Censoring, through `y_upper`, is supported for one target only.")
    else:
        high = inputs.to_matrix("y_upper", y_upper, 1)
        inputs.check_rows("y_upper", high, num_rows)
        inputs.check_censored(low, high)
    if groups is not None:
        groups = np.ravel(groups)
        inputs.check_rows("groups", groups, num_rows)
        inputs.refuse("groups", pd.isna(groups), "has a missing value")
    weights = np.ones(num_rows) if sample_weight is None else inputs.read_weights(sample_weight, num_rows)
    return Labels(low, high, weights, groups)


def check_some_weight(weights: np.ndarray) -> None:
    if not weights.any():
        raise ValueError("Every sample weight is zero, so there is nothing to learn from.")


def has_names(X: Any) -> bool:
    return hasattr(X, "columns") and not isinstance(X.columns, pd.RangeIndex)


def to_frame(X: Any, names: list[str] | None = None, by_name: bool = True) -> pd.DataFrame:
    """`X` with text for column names. A table without names is given `names`, in order."""
    if isinstance(X, pd.DataFrame):
        frame = X.rename(columns=str)
        if frame.empty:
            raise ValueError(f"`X` is empty: its shape is {frame.shape}.")
        if frame.columns.has_duplicates:
            raise ValueError(f"`X` has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}.")
    else:
        frame = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False), copy=False).infer_objects()
    if isinstance(X, pd.DataFrame) and has_names(X) and by_name:
        return frame
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(
            f"X has {frame.shape[1]} features, but DDNRegressor is expecting {len(names)} features as input."
        )
    return frame.set_axis(names or [f"x{i}" for i in range(frame.shape[1])], axis=1)
