"""Tables in memory, of whatever library, as pandas frames."""

from collections.abc import Mapping
from typing import TypeAlias

import narwhals
import numpy as np
import pandas as pd
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

MAX_SPARSE_CELLS = 2**29

Table: TypeAlias = pd.DataFrame | IntoDataFrame | ArrayLike | sparse.sparray | sparse.spmatrix | Mapping[str, ArrayLike]


def as_pandas(data: Table) -> Table:
    """A polars or Arrow table or column as pandas, and a sparse matrix as an array. Anything else stays as it is."""
    if isinstance(data, sparse.sparray | sparse.spmatrix):
        if data.shape[0] * data.shape[-1] > MAX_SPARSE_CELLS:
            raise ValueError(f"The sparse matrix has the shape {data.shape}; the limit is {MAX_SPARSE_CELLS:,} cells.")
        return data.toarray()
    if isinstance(data, pd.DataFrame | pd.Series | np.ndarray | dict):
        return data
    foreign = narwhals.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    return foreign.to_pandas() if isinstance(foreign, narwhals.DataFrame | narwhals.Series) else data


def column_names(data: Table) -> list[str] | None:
    data = as_pandas(data)
    if isinstance(data, pd.Series):
        return None if data.name in (None, "") else [str(data.name)]
    return [str(name) for name in data] if isinstance(data, pd.DataFrame | Mapping) else None


def has_names(X: Table) -> bool:
    is_dict = isinstance(X, dict) and not sparse.issparse(X)
    return is_dict or (hasattr(X, "columns") and not isinstance(X.columns, pd.RangeIndex))


def to_frame(X: Table, names: list[str] | None = None, by_name: bool = True) -> pd.DataFrame:
    """`X` with text for column names. A table without names is given `names`, in order."""
    X = as_pandas(X)
    X = pd.DataFrame(X) if isinstance(X, dict) else X
    if isinstance(X, pd.DataFrame):
        frame = X.rename(columns=str)
        if frame.empty:
            raise ValueError(f"`X` is empty: its shape is {frame.shape}.")
        if frame.columns.has_duplicates:
            raise ValueError(f"`X` has more than one column named {frame.columns[frame.columns.duplicated()][0]!r}.")
    else:
        frame = pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False), copy=False).infer_objects()
    if has_names(X) and by_name:
        return frame
    if names is not None and len(names) != frame.shape[1]:
        raise ValueError(
            f"X has {frame.shape[1]} features, but DDNRegressor is expecting {len(names)} features as input."
        )
    return frame.set_axis(names or [f"x{i}" for i in range(frame.shape[1])], axis=1)


def check_aligned(X: object, **others: object) -> None:
    """Rows are paired by position. That is surely a mistake if their pandas labels say that one was reordered."""
    if not isinstance(X, pd.DataFrame | pd.Series):
        return
    for name, other in others.items():
        if not isinstance(other, pd.DataFrame | pd.Series) or len(other) != len(X) or X.index.equals(other.index):
            continue
        if X.index.is_unique and X.index.isin(other.index).all():
            raise ValueError(
                f"The features and `{name}` have the same index labels in different orders. To pair the rows by "
                f"label, pass `{name}.loc[X.index]`; to pair them by position, pass `{name}.to_numpy()`."
            )
