"""How one column becomes numbers. Each kind is plain data, and encodes in NumPy and in the export alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

MAX_LEVELS = 1_000_000
ONE_HOT_LEVELS = 12
PRIOR_ROWS = 10  # a level's statistics are shrunk as if it had this many more, average, rows
DAY = 86_400.0
CYCLES = (DAY, 7 * DAY, 365.2425 * DAY)
NUMBER_KINDS = {"boolean", "decimal", "empty", "floating", "integer", "mixed-integer-float"}
DATE_KINDS = {"date", "datetime", "datetime64"}


@dataclass
class Number:
    """A piecewise-linear map through `(knots, values)`, with a flag for missing values if training had any.

    Dates are numbers too: seconds since 1970 in UTC, with a sine and a cosine for each of `cycles`.
    """

    name: str
    knots: list[float]
    values: list[float]
    flags_missing: bool
    is_date: bool
    cycles: list[float]

    @classmethod
    def fit(cls, name: str, column: pd.Series, is_date: bool) -> "Number":
        x = _read_dates(name, column) if is_date else _read_numbers(name, column)
        missing, x = np.isnan(x), x[np.isfinite(x)]
        flags_missing = bool(missing.any() and not missing.all())
        if len(x) == 0 or np.ptp(x) == 0:
            return cls(name, [], [], flags_missing, is_date, [])
        cycles = [period for period in CYCLES if is_date and np.ptp(x) > 1.5 * period and np.ptp(x % period) > 0]
        return cls(name, *_fit_curve(x), flags_missing, is_date, cycles)

    def read(self, column: pd.Series) -> np.ndarray:
        return _read_dates(self.name, column) if self.is_date else _read_numbers(self.name, column)

    def encode(self, x: Any, xp: Any = np, interp: Any = np.interp) -> list[Any]:
        missing = xp.isnan(x)
        features = [interp(x, self.knots, self.values)] if self.knots else []
        for period in self.cycles:
            features += [wave(x * np.float64(2 * np.pi / period)) for wave in (xp.sin, xp.cos)]
        features = [xp.where(missing, np.float64(0), feature) for feature in features]
        return features + ([xp.asarray(missing, "float64")] if self.flags_missing else [])

    @property
    def kind(self) -> str:
        return "date" if self.is_date else "number"

    def describe(self) -> str:
        return (self.kind if self.knots else "constant") + (", with missing values" if self.flags_missing else "")


@dataclass
class Category:
    """A row of `table` for each of `levels`, and a last row for any other. A missing value is the level `""`.

    The commonest levels are one-hot. If there are more, each level also has the mean and the spread of
    the targets' ranks among its rows, and how common it is.
    """

    name: str
    levels: list[str]
    table: list[list[float]]
    kind = "category"

    @classmethod
    def fit(cls, name: str, column: pd.Series, ranks: np.ndarray, folds: np.ndarray) -> tuple["Category", np.ndarray]:
        """Also the training rows' features, in which a row's own fold has no part in its statistics."""
        labels = as_labels(column)
        counts = labels.value_counts()
        if len(counts) > MAX_LEVELS:
            raise ValueError(f"Column {name!r} has {len(counts):,} distinct values; the limit is {MAX_LEVELS:,}.")
        levels = counts.index[counts > 1]  # one row teaches nothing, and an identifier is not worth storing
        codes, size = levels.get_indexer(pd.Index(labels)), len(levels)
        common = min(size, ONE_HOT_LEVELS) if len(counts) > 1 else 0
        one_hot = np.eye(size + 1, common)
        if size <= ONE_HOT_LEVELS:
            one_hot[-1] = one_hot[codes].mean(axis=0) * (len(counts) == size)  # unseen: average, or like the rare
            return cls(name, levels.tolist(), one_hot.tolist()), one_hot[codes]

        def table(rows: np.ndarray) -> np.ndarray:
            known = rows & (codes >= 0)
            count = np.bincount(codes[known], minlength=size + 1)
            columns = [np.log1p(count / rows.mean()) / 2]
            for rank in ranks[known].T:
                total = np.bincount(codes[known], rank, size + 1)
                others = (total[codes[known]] - rank) / np.maximum(count[codes[known]] - 1, 1)
                spread = np.abs(rank - others)
                spread = np.bincount(codes[known], spread - spread.sum() / max(len(spread), 1), size + 1)
                columns += [2 * total / (count + PRIOR_ROWS), 2 * spread / (count + PRIOR_ROWS)]
            return np.column_stack([one_hot, *columns])

        whole = table(np.ones(len(codes), bool))
        features = np.empty((len(codes), whole.shape[1]))
        for fold in np.unique(folds):
            features[folds == fold] = table(folds != fold)[codes[folds == fold]]
        return cls(name, levels.tolist(), whole.round(5).tolist()), features

    def read(self, column: pd.Series) -> np.ndarray:
        codes = pd.Index(self.levels, dtype=object).get_indexer(pd.Index(as_labels(column)))
        return np.where(codes < 0, len(self.levels), codes)

    def encode(self, codes: Any, xp: Any = np, interp: Any = None) -> list[Any]:
        return [xp.take(values, codes) for values in np.array(self.table).T]

    def describe(self) -> str:
        return f"category, {len(self.levels):,} repeated level(s)"


def kind_of(column: pd.Series) -> str:
    """`"number"`, `"date"` or `"category"`."""
    kind = pd.api.types.infer_dtype(column.dropna() if column.dtype == object else column)
    if kind in NUMBER_KINDS or kind.startswith("timedelta") or kind == "complex":
        return "number"
    if kind in DATE_KINDS:
        return "date"
    if kind == "categorical":
        return "category"
    text = column.dropna().astype(str).str.strip()
    text = text[text != ""]
    return "number" if is_number_column(text, pd.to_numeric(text, errors="coerce").notna()) else "category"


def is_number_column(text: pd.Series, is_number: pd.Series) -> bool:
    """Whether cells that are not numbers are strays, to be reported, or labels as in `0, 1, 2, 3+`."""
    if is_number.sum() <= len(text) / 2 or text.str.fullmatch(r"0\d+").any():  # or codes, such as 01234
        return False
    return bool((~is_number).sum() <= max(2, 0.01 * len(text)) or text[is_number].nunique() > 20)


def _read_numbers(name: str, column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r}.")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if not pd.api.types.is_numeric_dtype(column):
        cells = column.astype(object).replace(r"^\s*$", None, regex=True)
        column = pd.to_numeric(cells, errors="coerce")
        _refuse_strays(name, cells, column, "a number. Correct it, or if the column holds labels, make it categorical")
    return column.to_numpy(float, na_value=np.nan)


def _read_dates(name: str, column: pd.Series) -> np.ndarray:
    dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    _refuse_strays(name, column, dates, "a date written like 2024-12-31")
    return (dates - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy(float, na_value=np.nan)


def _refuse_strays(name: str, cells: pd.Series, parsed: pd.Series, expected: str) -> None:
    strays = np.flatnonzero(parsed.isna().to_numpy() & cells.notna().to_numpy())
    if len(strays) and not pd.api.types.is_scalar(cells.iloc[strays[0]]):
        raise TypeError(f"Column {name!r}, row {strays[0]}: the argument must be a string, a number or a date.")
    if len(strays):
        raise ValueError(
            f"Column {name!r} holds {cells.iloc[strays[0]]!r} in row {strays[0]} (counting from 0), "
            f"which is not {expected}."
        )


def as_labels(column: pd.Series) -> pd.Series:
    """As text, in which 3 and 3.0 are one label: a missing value turns a column of integers into floats."""
    codes, values = pd.factorize(column)
    labels = [
        str(int(v) if isinstance(v, float | np.floating) and float(v).is_integer() else v).strip() for v in values
    ]
    return pd.Series(np.array([*labels, ""], object)[codes], dtype=object)


def _fit_curve(x: np.ndarray) -> tuple[list[float], list[float]]:
    """A straight line for a well-behaved column. A skewed one is moved halfway to its ranks."""
    x = np.sort(x)
    tame = np.clip(x, *np.quantile(x, [0.01, 0.99], method="nearest"))
    quartiles = np.quantile(x, [0.25, 0.75])
    if np.ptp(quartiles) > 0:
        tame = np.clip(tame, *(quartiles + np.array([-10, 10]) * np.ptp(quartiles)))
    tame = tame if np.ptp(tame) > 0 else x
    mean, std = tame.mean(), tame.std()
    outer = mean + std * np.array([-12.0, 12.0])
    if abs(stats.skew((tame - mean) / std)) < 1 or len(np.unique(tame)) < 3:
        return outer.tolist(), [-12.0, 12.0]
    knots = np.unique([*np.quantile(x, np.linspace(0, 1, 33), method="nearest"), *outer])
    ranks = (np.searchsorted(x, knots, "left") + np.searchsorted(x, knots, "right")) / (2 * len(x))
    values = (ranks - 0.5) * 12**0.5 + np.clip((knots - mean) / std, -12, 12)
    return knots.tolist(), (values / 2).tolist()
