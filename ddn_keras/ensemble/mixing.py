"""Makes up rows like those of training, for the teachers to label and the student to learn from."""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ddn_keras.data import exposure
from ddn_keras.data.columns import FAR_OUT, Number
from ddn_keras.data.encoding import Values
from ddn_keras.data.reader import take_rows
from ddn_keras.ensemble.training_set import TrainingSet

MAX_ROWS = 50_000
SEARCH_CELLS = 200_000  # of the rows among which neighbours are sought
NEIGHBOURS = 10
FEW_VALUES = 20
# Shares of the rows made:
UNCHANGED = 0.2
FROM_ANYWHERE = 0.2  # mixed with any other row, and not with a neighbour
IN_LINE = 0.35  # all cells move alike, which keeps the relations among them
ODD = 0.04  # one cell is unknown, or outside the training range
LATER = 0.25  # the time is past the last of training


class Mixer:
    """Each new row takes some of each cell from a real row, and the rest from a second one."""

    def __init__(self, data: TrainingSet, targets: np.ndarray, rng: np.random.Generator) -> None:
        """`targets`, `(rows, targets)`, are mixed too: each is an input to the later ones."""
        rows = rng.permutation(len(targets))[:MAX_ROWS]
        self.rng = rng
        self.time = data.time
        self.values, self.targets, x, weights = take_rows(
            (data.values, targets, data.rows.x, data.rows.labels.weights), rows
        )
        self.columns = [column for column in data.encoding.columns if column.kind.holds != "nothing"]
        for column in data.encoding.columns:
            if column.kind.holds == "nothing":  # its levels may have been forgotten since they were read
                self.values[column.name] = np.resize(column.unknown(), len(rows))
        self.fine_targets = np.array([not each.resolution and not each.point_masses for each in data.supports])
        self.fine_columns = {
            column.name
            for column in self.columns
            if isinstance(column, Number)
            and not column.is_date
            and len(np.unique(self.values[column.name])) > FEW_VALUES
        }
        weights = weights * self.values.get(exposure.KEY, 1.0)
        self.chances = weights / weights.sum()
        points = x if targets.shape[1] == 1 else np.hstack([x, self.targets / (self.targets.std(axis=0) + 1e-9)])
        searched = points[: max(SEARCH_CELLS // points.shape[1], 1_000)]
        search = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(searched)), algorithm="brute")
        self.neighbours = search.fit(searched).kneighbors(points, return_distance=False)[:, 1:]

    def make(self, size: int) -> tuple[Values, np.ndarray]:
        rng = self.rng
        own = rng.choice(len(self.chances), size, p=self.chances)
        is_later = rng.random(size) < (LATER if self.time else 0)
        if self.time:
            own = np.where(is_later, self._recent_rows(size), own)
        near = self.neighbours[own, rng.integers(self.neighbours.shape[1], size=size)]
        other = np.where(rng.random(size) < FROM_ANYWHERE, rng.permutation(own), near)
        draw_shares = _Shares(size, rng)

        values = take_rows(self.values, own)
        for column in self.columns:
            cells = self.values[column.name]
            values[column.name] = _mix(cells[own], cells[other], draw_shares(), column.name in self.fine_columns)
            if isinstance(column, Number) and column.seen:
                values[column.name] = np.clip(values[column.name], column.seen[0], column.seen[1])
        self._make_odd(values, size)
        if self.time:
            values[self.time] = np.where(is_later, self._later_times(size), values[self.time])
        shares = np.column_stack([draw_shares() for _ in self.fine_targets])
        return values, _mix(self.targets[own], self.targets[other], shares, self.fine_targets)

    def _make_odd(self, values: Values, size: int) -> None:
        rng = self.rng
        odd_column = np.where(rng.random(size) < ODD, rng.integers(max(len(self.columns), 1), size=size), -1)
        for position, column in enumerate(self.columns):
            rows = np.flatnonzero(odd_column == position)
            cells = np.repeat(column.unknown(), len(rows))
            if isinstance(column, Number) and column.seen:
                beyond = rng.uniform(-FAR_OUT, FAR_OUT, len(rows)) * np.ptp(column.seen)
                outside = beyond + np.where(beyond < 0, *column.seen)
                cells = np.where(rng.random(len(rows)) < 0.3, cells, outside)
            values[column.name][rows] = cells

    def _recent_rows(self, size: int) -> np.ndarray:
        times = self.values[str(self.time)]
        return self.rng.choice(np.flatnonzero(times >= np.nanmedian(times)), size)

    def _later_times(self, size: int) -> np.ndarray:
        """The last time plus a gap between two others, so that days stay whole."""
        times = self.values[str(self.time)]
        times = times[np.isfinite(times)]
        gaps = np.abs(np.diff(self.rng.choice(times, (2, size, 2))))[..., 0]
        return times.max() + gaps.min(axis=0)


class _Shares:
    """Draws, for one column after another, the share of each cell that comes from the second row."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.is_changed = rng.random(size) >= UNCHANGED
        self.is_in_line = rng.random(size) < IN_LINE
        self.along_line = rng.uniform(-0.3, 0.7, size)
        self.chance = rng.uniform(0.1, 0.9, size)

    def __call__(self) -> np.ndarray:
        size = len(self.chance)
        scattered = (self.rng.random(size) < self.chance) * self.rng.uniform(0, 1.3, size)
        return np.where(self.is_in_line, self.along_line, scattered) * self.is_changed


def _mix(own: np.ndarray, other: np.ndarray, shares: np.ndarray, is_fine: bool | np.ndarray) -> np.ndarray:
    """Cells that are not fine enough to lie between two values come whole from one row or the other."""
    whole = np.where(shares > 0.5, other, own)
    if not np.any(is_fine):
        return whole
    with np.errstate(invalid="ignore"):
        between = own + shares * (other - own)
    return np.where(is_fine & np.isfinite(between), between, whole)
