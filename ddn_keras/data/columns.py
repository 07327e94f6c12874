"""How one typed column becomes numbers. Each kind is plain data, and encodes in NumPy and in the export alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType

import numpy as np
import pandas as pd
from scipy import stats

from ddn_keras.distributions.tensors import Tensor, clip
from ddn_keras.io import cells

MAX_LEVELS = 1_000_000
ONE_HOT_LEVELS = 12
PRIOR_ROWS = 10  # a level's statistics are shrunk as if it had this many more, average, rows
ENOUGH_ROWS = 10  # to learn what a missing value, or a new level, means
FAR_OUT = 0.5  # of the training range's length: a value that far outside it is unfamiliar
NUM_TYPICAL = 16
DAY = 86_400.0
CYCLES = (DAY, 7 * DAY, 365.2425 * DAY)
SYNONYMS = [("1", "true", "yes"), ("0", "false", "no"), ("", *sorted(cells.MISSING))]

Interpolation = Callable[[Tensor, list[float], list[float]], Tensor]


@dataclass
class Number:
    """A piecewise-linear map through `(knots, values)`, with a flag for missing values if training had any.

    Dates are numbers too: seconds since 1970 in UTC, with a sine and a cosine for each of `cycles`.

    Attributes:
        seen: the lowest and the highest value in training.
        missing_rows: how many training rows had none.
        variance: for each target, what the latent variable's variance gains when this column is unknown.
        unit, day_first: see `cells.Kind`.
        typical: evenly spaced quantiles, and missing values in their share: what explanations compare a cell with.
        direction: 1 if the target must rise with it, -1 if it must fall, and otherwise 0.
    """

    name: str
    knots: list[float]
    values: list[float]
    is_date: bool
    cycles: list[float]
    flags_missing: bool
    missing_rows: int
    seen: list[float] | None
    variance: list[float] = field(default_factory=list)
    unit: str = ""
    day_first: bool | None = None
    typical: list[float] = field(default_factory=list)
    direction: int = 0

    @classmethod
    def fit(cls, name: str, column: pd.Series, kind: cells.Kind, direction: int = 0) -> "Number":
        x = to_floats(column)
        missing_rows = int(np.isnan(x).sum())
        flags_missing = 0 < missing_rows < len(x)
        number = cls(name, [], [], kind.holds == "date", [], flags_missing, missing_rows, None)
        number.unit = kind.unit
        number.day_first = kind.day_first
        number.direction = direction
        number.typical = typical_cells(x)
        x = x[np.isfinite(x)]
        if len(x) and np.ptp(x) > 0:
            number.knots, number.values = fit_curve(x)
            number.seen = [float(x.min()), float(x.max())]
            periods = CYCLES if number.is_date and not direction else ()
            number.cycles = [period for period in periods if np.ptp(x) > 1.5 * period and np.ptp(x % period) > 0]
        return number

    @property
    def kind(self) -> cells.Kind:
        if not self.knots and not self.flags_missing:
            return cells.Kind("nothing")
        return cells.Kind("date" if self.is_date else "number", self.unit, self.day_first)

    def read(self, column: pd.Series) -> np.ndarray:
        return to_floats(column)

    def unknown(self) -> np.ndarray:
        return np.array([np.nan])

    def encode(self, x: Tensor, xp: ModuleType = np, interp: Interpolation = np.interp) -> list[Tensor]:
        missing = xp.isnan(x)
        near = x
        if self.seen:  # further out, the network's answer would be arbitrary
            margin = FAR_OUT * np.ptp(self.seen)
            near = clip(x, self.seen[0] - margin, self.seen[1] + margin, xp)
        features = [interp(near, self.knots, self.values)] if self.knots else []
        for period in self.cycles:
            features += [wave(x * np.float64(2 * np.pi / period)) for wave in (xp.sin, xp.cos)]
        features = [xp.where(missing, np.float64(0), feature) for feature in features]
        return features + ([xp.asarray(missing, "float64")] if self.flags_missing else [])

    def doubt(self, x: Tensor, xp: ModuleType = np) -> Tensor:
        """How many times `variance` each cell adds: 1 if it is as good as unknown, and up to 2 further out."""
        doubt = xp.zeros_like(x)
        if self.seen and not self.direction:  # a wider answer would move its two tails in opposite directions
            distance = self._distance(x, xp)
            doubt = xp.square(clip(2 * distance - 1, 0.0, 1.0, xp)) + 1 - 1 / xp.maximum(distance, np.float64(1))
        return xp.where(xp.isnan(x), _unlearned(self.missing_rows) * bool(self.knots), doubt)

    def unfamiliar(self, x: np.ndarray) -> np.ndarray:
        is_far = self._distance(x, np) >= 1 if self.seen else False
        return (self.doubt(x) >= 1) | is_far

    def _distance(self, x: Tensor, xp: ModuleType) -> Tensor:
        """From the training range, such that it is 1 at `FAR_OUT`."""
        low, high = np.array(self.seen)
        return xp.maximum(low - x, x - high) / (FAR_OUT * (high - low))

    def extend(self, x: np.ndarray) -> None:
        """Counts further training rows as seen."""
        if self.seen:
            known = np.append(x[np.isfinite(x)], self.seen)
            self.seen = [float(known.min()), float(known.max())]

    def describe(self) -> str:
        holds = ("date" if self.is_date else "number") + (f", in {self.unit}" if self.unit else "")
        holds += {0: "", 1: ", increasing", -1: ", decreasing"}[self.direction]
        if self.flags_missing:
            return f"{holds if self.knots else 'constant'}, with missing values"
        return holds if self.knots else "NOT USED: empty or constant"


@dataclass
class Category:
    """A row of `table` for each of `levels`, and a last row for any other. A missing value is the level `""`.

    The commonest levels are one-hot. If there are more, each level also has the mean and the spread of
    the targets' ranks among its rows, and how common it is.

    Attributes:
        rare_rows: how many training rows had a level of their own, and so taught what a new level means.
        variance, typical: as for `Number`. The second holds positions in `levels`.
    """

    name: str
    levels: list[str]
    table: list[list[float]]
    rare_rows: int
    variance: list[float] = field(default_factory=list)
    typical: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, name: str, column: pd.Series, ranks: np.ndarray, folds: np.ndarray) -> tuple["Category", np.ndarray]:
        """Also the training rows' features, in which a row's own fold has no part in its statistics."""
        labels = column.astype(object)
        counts = labels.value_counts()
        if len(counts) > MAX_LEVELS:
            raise ValueError(f"Column {name!r} has {len(counts):,} distinct values; the limit is {MAX_LEVELS:,}.")
        levels = counts.index[counts > 1]  # one row teaches nothing, and an identifier is not worth storing
        codes = levels.get_indexer(pd.Index(labels))
        size, rare_rows = len(levels), len(counts) - len(levels)
        typical = typical_cells(np.where(codes < 0, size, codes))
        one_hot = np.eye(size + 1, min(size, ONE_HOT_LEVELS) if len(counts) > 1 else 0)
        if size <= ONE_HOT_LEVELS:
            one_hot[-1] = one_hot[codes].mean(axis=0) * (rare_rows == 0)  # unseen: average, or like the rare
            return cls(name, levels.tolist(), one_hot.tolist(), rare_rows, [], typical), one_hot[codes]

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
        return cls(name, levels.tolist(), whole.round(5).tolist(), rare_rows, [], typical), features

    @property
    def kind(self) -> cells.Kind:
        return cells.CATEGORY if self.levels else cells.Kind("nothing")

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Each level's position, also under the other ways in which files and libraries write it."""
        found: dict[str, int] = {}
        for code, level in reversed(list(enumerate(self.levels))):  # the commonest level wins a spelling
            bare = level.removesuffix(".0") if level.removesuffix(".0").lstrip("-").isdigit() else level
            words = next((group for group in SYNONYMS if bare.lower() in group), ())
            others = [style(word) for word in words for style in (str, str.upper, str.title)]
            others += ["NaN"] if "nan" in words else []
            others += [f"{word}{end}" for word in (bare, *words) if word.lstrip("-").isdigit() for end in ("", ".0")]
            found |= dict.fromkeys(others, code)
        return found | {level: code for code, level in enumerate(self.levels)}

    def read(self, column: pd.Series) -> np.ndarray:
        if not self.levels:
            return np.zeros(len(column), int)
        codes = [self.spellings.get(label, len(self.levels)) for label in column.cat.categories]
        return np.array(codes)[column.cat.codes]

    def unknown(self) -> np.ndarray:
        return np.array([len(self.levels)])

    def encode(self, codes: Tensor, xp: ModuleType = np, interp: Interpolation = np.interp) -> list[Tensor]:
        return [xp.take(values, codes) for values in np.array(self.table).T]

    def doubt(self, codes: Tensor, xp: ModuleType = np) -> Tensor:
        return xp.asarray(codes == len(self.levels), "float64") * (_unlearned(self.rare_rows) * bool(self.levels))

    def unfamiliar(self, codes: np.ndarray) -> np.ndarray:
        return self.doubt(codes) > 0

    def forget_levels(self, usual_features: np.ndarray) -> None:
        """Every row then gets the same features."""
        self.levels = []
        self.table = [usual_features.astype(float).round(5).tolist()]
        self.variance = []
        self.typical = [0] * NUM_TYPICAL
        self.__dict__.pop("spellings", None)

    def describe(self) -> str:
        if not self.levels:
            return "NOT USED: text that " + ("does not help" if self.table[0] else "never repeats")
        return f"category, {len(self.levels):,} repeated level(s)"


def to_floats(column: pd.Series) -> np.ndarray:
    """Of a typed column. Dates become seconds since 1970."""
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    return column.to_numpy(float)


def typical_cells(values: np.ndarray) -> list[float]:
    """The middle one of each of `NUM_TYPICAL` equal slices of the sorted `values`."""
    places = (np.arange(NUM_TYPICAL) + 0.5) / NUM_TYPICAL * len(values)
    return np.sort(values)[places.astype(int)].tolist()


def fit_curve(x: np.ndarray) -> tuple[list[float], list[float]]:
    """Knots and values: a straight line for a well-behaved column. A skewed one is moved halfway to its ranks."""
    x = np.sort(x)
    tame = without_wild_values(x)
    if np.ptp(tame) == 0:
        return [tame[0] - 12.0, tame[0] + 12.0], [-12.0, 12.0]
    mean, std = tame.mean(), tame.std()
    outer = mean + std * np.array([-12.0, 12.0])
    if abs(stats.skew((tame - mean) / std)) < 1 or len(np.unique(tame)) < 3:
        return outer.tolist(), [-12.0, 12.0]
    knots = np.unique([*np.quantile(x, np.linspace(0, 1, 33), method="nearest"), *outer])
    ranks = (np.searchsorted(x, knots, "left") + np.searchsorted(x, knots, "right")) / (2 * len(x))
    values = (ranks - 0.5) * 12**0.5 + np.clip((knots - mean) / std, -12, 12)
    return knots.tolist(), (values / 2).tolist()


def without_wild_values(x: np.ndarray) -> np.ndarray:
    tame = np.clip(x, *np.quantile(x, [0.01, 0.99], method="nearest"))
    quartiles = np.quantile(x, [0.25, 0.75])
    if np.ptp(quartiles) > 0:
        tame = np.clip(tame, *(quartiles + np.array([-10, 10]) * np.ptp(quartiles)))
    return tame if np.ptp(tame) > 0 else x


def _unlearned(rows: int) -> np.float64:
    return np.float64(max(1 - rows / ENOUGH_ROWS, 0))
