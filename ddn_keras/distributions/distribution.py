"""What every model predicts: one distribution for each row, answering in NumPy and in the target's units."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import narwhals
import numpy as np
from keras import ops, tree
from numpy.typing import ArrayLike
from scipy.special import logit

from ddn_keras.distributions import region
from ddn_keras.distributions.families.joint import MARGINAL_COMPONENTS, NUM_NODES, Family, marginals
from ddn_keras.distributions.families.univariate import Cells, Univariate, mass_between
from ddn_keras.distributions.region import IntervalRegion, Region
from ddn_keras.distributions.runner import Runner
from ddn_keras.distributions.support import Scaling, Support
from ddn_keras.distributions.tensors import Tensor, Tensors

MAX_RESULT_SIZE = 2**28  # numbers: 2 GiB
BLOCK_ROWS = 2048  # rows whose quadrature nodes are held at once


@dataclass(frozen=True, repr=False, eq=False)
class Distribution:
    """The predicted distributions of `n` rows. It slices like an array, and never changes.

    With one target, `y` is a scalar or one value a row, as `(n,)` or `(n, 1)`. With `d` targets it is
    `(n, d)` or `(d,)`, and what is defined for one target only is reached through `marginal`.
    """

    _runner: Runner
    _state: list[Tensor]
    _rows: Tensors
    _scalings: Sequence[Scaling]
    target_names: Sequence[str] | None = None
    _target: int | None = None  # which marginal of a joint family this is

    @property
    def num_targets(self) -> int:
        return len(self._scalings)

    @property
    def supports(self) -> list[Support]:
        """Which values each target can take."""
        return [scaling.support for scaling in self._scalings]

    @property
    def scales(self) -> list[float]:
        """The unit in which each target was modelled. Answers are precise to about 1e-7 of it."""
        return [scaling.scale for scaling in self._scalings]

    def __len__(self) -> int:
        return len(tree.flatten(self._rows)[0])

    def __getitem__(self, index: int | slice | ArrayLike) -> "Distribution":
        index = index if isinstance(index, slice) else np.atleast_1d(index)
        result = replace(self, _rows=tree.map_structure(lambda rows: rows[index], self._rows))
        if len(result) == 0:
            raise IndexError("The selection holds no rows.")
        return result

    def __repr__(self) -> str:
        return f"<Distribution of {self.num_targets} target(s) for {len(self)} row(s)>"

    def marginal(self, target: int | str) -> "Distribution":
        """The distribution of one target, by index or name."""
        names = list(self.target_names or [])
        index = names.index(target) if isinstance(target, str) and target in names else target
        if isinstance(index, str) or not -self.num_targets <= index < self.num_targets:
            raise ValueError(f"No target {target!r}. The targets are {names or list(range(self.num_targets))}.")
        if self.num_targets == 1:
            return self
        index %= self.num_targets
        return replace(self, _scalings=[self._scalings[index]], target_names=names[index : index + 1], _target=index)

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        """The log-density at `y`, `(n,)`. At a count or a point mass, the log-probability."""
        return self._log_prob(self._each_row(y))[:, 0]

    def pdf(self, y: ArrayLike) -> np.ndarray:
        """`exp(log_prob(y))`."""
        return np.exp(self.log_prob(y))

    def pdf_grid(self, grid: ArrayLike) -> np.ndarray:
        """Every row's density at each of `g` points, `(n, g)`. `grid` is `(g,)`, or `(g, d)`."""
        return np.exp(self._log_prob(self._grid(grid)))

    def pmf(self, y: ArrayLike) -> np.ndarray:
        """The probability of exactly `y`, `(n,)`. It is zero wherever the target is continuous."""
        scaling, points = self._scaling("pmf"), self._each_row(y)
        log_height = self._ask("log_prob", self._to_scaled(points))[:, 0]
        return np.minimum(np.exp(log_height, dtype=float) * scaling.mass_width(points[:, 0, 0]), 1.0)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """`P(Y <= y)`, `(n,)`."""
        return self._tails("cdf", y)[0]

    def sf(self, y: ArrayLike) -> np.ndarray:
        """`P(Y > y)`, `(n,)`. Unlike `1 - cdf(y)`, it is accurate far into the tail."""
        return self._tails("sf", y)[1]

    def cdf_grid(self, grid: ArrayLike) -> np.ndarray:
        """Every row's CDF at each of `g` points, `(n, g)`."""
        self._scaling("cdf_grid")
        return self._ask("tails", self._to_scaled(self._grid(grid)))[0].astype(float)

    def prob(self, low: ArrayLike | None = None, high: ArrayLike | None = None) -> np.ndarray:
        """`P(low <= Y <= high)`, `(n,)`. An end that is left out is open."""
        self._scaling("prob")
        start = self._each_row(-np.inf if low is None else low)[:, 0, 0]
        end = self._each_row(np.inf if high is None else high)[:, 0, 0]
        if np.any(start > end):
            raise ValueError("`low` must not exceed `high`.")
        between = np.asarray(mass_between(self._tails("prob", start), self._tails("prob", end)))
        return np.minimum(between + self.pmf(start), 1.0)

    def quantile(self, levels: ArrayLike) -> np.ndarray:
        """`(n, len(levels))`, or `(n,)` for a scalar level."""
        scaling = self._scaling("quantile")
        wanted = np.asarray(levels, float)
        check_levels(wanted)
        distinct, position = np.unique(wanted, return_inverse=True)
        scaled = self._ask("invert", _log_odds(distinct)[None])
        result = scaling.to_raw(np.maximum.accumulate(scaled, axis=1))  # rounding must not make them cross
        result[:, distinct == 0], result[:, distinct == 1] = scaling.support.limits
        return result[:, position]

    def interval(self, coverage: float = 0.9) -> np.ndarray:
        """The central interval that holds `coverage` of the probability, `(n, 2)`."""
        self._scaling("interval")
        check_share("coverage", coverage)
        return self.quantile([(1 - coverage) / 2, (1 + coverage) / 2])

    def mean(self) -> np.ndarray:
        """`(n,)`, or `(n, d)`."""
        return self._squeeze([scaling.offset for scaling in self._scalings] + self._moment("mean"))

    def std(self) -> np.ndarray:
        """`(n,)`, or `(n, d)`."""
        return self._squeeze(self._moment("std"))

    def mode(self) -> np.ndarray:
        """Where the density is highest: `(n,)`, or `(n, d)`."""
        return self._to_raw(self._ask("mode"))

    def sample(self, k: int = 1, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """`k` draws for each row: `(n, k)`, or `(n, k, d)`."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"`k` must be a positive integer. Received: {k!r}.")
        self._check_size(k * self.num_targets)
        rng, width = np.random.default_rng(seed), self.num_targets + 1
        noises = ((block, rng.logistic(size=(len(block), k, width))) for _, block in self._blocks())
        return self._to_raw(np.concatenate([block._ask("draw", noise.astype("float32")) for block, noise in noises]))

    def crps(self, y: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score of `y`, `(n,)`, in the target's units. Lower is better."""
        scale = self._scaling("crps").scale
        return scale * self._ask("crps", self._to_scaled(self._each_row(y)))[:, 0].astype(float)

    def expect(self, f: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`E[f(Y)]`, `(n,)`. `f` maps a 1-D array of values, or `(m, d)`, to one number for each."""
        results = []
        for _, block in self._blocks():
            points, weights = block._ask("nodes")
            values = np.asarray(f(self._to_raw(points).reshape(-1, *points.shape[2:])), float)
            terms = np.where(weights > 0, values.reshape(weights.shape), 0.0) * weights
            results.append(terms.sum(axis=1) / weights.sum(axis=1, dtype=float))
        return np.concatenate(results)

    def expected_shortfall(self, level: float) -> np.ndarray:
        """The mean of the outcomes above the `level` quantile, `(n,)`: at 0.95, of the highest 5%."""
        scaling = self._scaling("expected_shortfall")
        check_share("level", level)
        scaled = self._ask("tail_mean", np.full((1, 1), logit(level), "float32"))[:, 0]
        return scaling.offset + scaling.scale * scaled.astype(float)

    def entropy(self) -> np.ndarray:
        """`-E[log_prob(Y)]`, `(n,)`, in nats."""
        results = []
        for _, block in self._blocks():
            cells = block._cells()
            points = self._to_raw(cells.point).reshape(*cells.mass.shape, -1)
            log_prob = np.where(cells.mass > 0, cells.log_height + self._log_unit(points), 0.0)
            results.append(-(cells.mass * log_prob).sum(axis=1))
        return np.concatenate(results)

    def hdr(self, coverage: float = 0.9) -> Region:
        """The highest-density region that holds `coverage` of the probability."""
        check_share("coverage", coverage)
        levels, intervals = [], []
        for _, block in self._blocks():
            cells = block._cells()
            levels.append(region.log_threshold(cells.log_height, cells.mass, coverage))
            if self.num_targets == 1:
                intervals += region.merge_cells(cells, levels[-1])
        level = np.concatenate(levels)
        threshold = np.exp(level - sum(np.log(scaling.scale) for scaling in self._scalings))
        if self.num_targets > 1:
            return Region(threshold, partial(self._reaches, level))
        owners = np.repeat(np.arange(len(self)), [len(row) for row in intervals])
        ends = np.concatenate(intervals)
        raw_intervals = np.split(self._to_raw(ends), np.flatnonzero(np.diff(owners)) + 1)
        return IntervalRegion(threshold, partial(self._is_between, owners, ends), raw_intervals)

    def hdr_level(self, y: ArrayLike, ties: float = 0.5) -> np.ndarray:
        """The probability of the values that are likelier than `y`, `(n,)`: near 0 at the mode, near 1 for an outlier.

        Values exactly as likely, such as a count itself, add the share `ties` of theirs. At 0, this is the coverage
        at which `hdr` starts to contain `y`.
        """
        scaled = self._to_scaled(self._each_row(y))
        scaled = np.broadcast_to(scaled, (len(self), *scaled.shape[1:]))
        results = []
        for rows, block in self._blocks():
            cells = block._cells()
            if self.num_targets == 1:
                level = region.height_of_cell(cells, scaled[rows, 0])
            else:
                level = block._ask("log_prob", scaled[rows])[:, 0]
            results.append(region.mass_above(cells.log_height, cells.mass, level, ties))
        return np.concatenate(results)

    def marginal_quantiles(self, levels: ArrayLike) -> np.ndarray:
        """Every target's quantiles at once, `(n, g, d)`. `levels` is `(g,)`, or `(g, d)` to differ by target."""
        wanted = np.atleast_1d(np.asarray(levels, float))
        wanted = np.broadcast_to(wanted.reshape(len(wanted), -1), (len(wanted), self.num_targets))
        if self.num_targets == 1:
            return self.quantile(wanted[:, 0])[..., None]
        check_levels(wanted.ravel())
        quantiles = self._ask_marginals("invert", lambda one, log_odds: one.invert(log_odds), _log_odds(wanted)[None])
        return self._to_raw(quantiles)

    def marginal_tails(self, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """`P(Y <= y)` and `P(Y >= y)` of every target at once, each `(n, d)`."""
        points = self._each_row(y)
        scaled = self._to_scaled(points).reshape(points.shape)
        below, above, log_height = self._ask_marginals("tails", lambda one, y: (*one.tails(y), one.log_prob(y)), scaled)
        widths = np.stack([scaling.mass_width(points[:, 0, j]) for j, scaling in enumerate(self._scalings)], axis=1)
        at_least = above[:, 0] + np.exp(log_height[:, 0], dtype=float) * widths
        return below[:, 0].astype(float), np.minimum(at_least, 1.0)

    def _reaches(self, level: np.ndarray, y: ArrayLike) -> np.ndarray:
        return self._ask("log_prob", self._to_scaled(self._each_row(y)))[:, 0] >= level

    def _is_between(self, owners: np.ndarray, ends: np.ndarray, y: ArrayLike) -> np.ndarray:
        """`ends` are scaled intervals, and `owners` the row of each."""
        values = np.broadcast_to(self._to_scaled(self._each_row(y))[:, 0], len(self))[owners]
        return np.bincount(owners, (ends[:, 0] <= values) & (values <= ends[:, 1]), len(self)) > 0

    def _ask(self, method: str, points: np.ndarray | None = None) -> Tensors:
        """Calls a method of the family, on scaled `points`."""
        target = self._target

        def query(family: Family, *arguments: Tensor) -> Tensors:
            return getattr(family if target is None else family.marginal(target), method)(*arguments)  # type: ignore[union-attr]

        if points is not None:
            self._check_size(points.shape[1])
        hidden = 0 if method in ("log_prob", "tails", "invert", "draw") else NUM_NODES
        hidden += MARGINAL_COMPONENTS if target else 0
        return self._runner.run((method, target), query, self._state, self._rows, points, hidden)

    def _ask_marginals(self, key: str, ask: Callable[..., Tensors], points: np.ndarray | None = None) -> Tensors:
        """Stacks `ask(marginal, its points)` along a last axis of targets, in one compiled function."""
        target = self._target

        def query(family: Family, *arguments: Tensor) -> Tensors:
            each: list[Univariate] = marginals(family) if target is None else [family.marginal(target)]  # type: ignore[union-attr]
            answers = [ask(one, *(values[..., j] for values in arguments)) for j, one in enumerate(each)]
            return tree.map_structure(lambda *parts: ops.stack(parts, axis=-1), *answers)

        if points is not None:
            self._check_size(points.shape[1] * self.num_targets)
        hidden = NUM_NODES if points is None else 0
        hidden += MARGINAL_COMPONENTS * (bool(target) or self.num_targets - 1)  # those of every later target
        return self._runner.run(("each", key, target), query, self._state, self._rows, points, hidden)

    def _moment(self, method: str) -> np.ndarray:
        return self.scales * self._ask_marginals(method, lambda one: getattr(one, method)()).astype(float)

    def _squeeze(self, by_target: np.ndarray) -> np.ndarray:
        return by_target[:, 0] if self.num_targets == 1 else by_target

    def _cells(self) -> Cells:
        return Cells(*self._ask("cells"))

    def _log_prob(self, points: np.ndarray) -> np.ndarray:
        return self._ask("log_prob", self._to_scaled(points)) + self._log_unit(points)

    def _log_unit(self, points: np.ndarray) -> np.ndarray:
        return np.sum([scaling.log_unit(points[..., j]) for j, scaling in enumerate(self._scalings)], axis=0)

    def _tails(self, caller: str, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        self._scaling(caller)
        below, above = self._ask("tails", self._to_scaled(self._each_row(y)))
        return below[:, 0].astype(float), above[:, 0].astype(float)

    def _blocks(self) -> Iterator[tuple[slice, "Distribution"]]:
        for start in range(0, len(self), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            yield rows, self[rows]

    def _scaling(self, caller: str) -> Scaling:
        if self.num_targets > 1:
            raise ValueError(f"`{caller}` is defined for one target. Use `marginal(index or name).{caller}`.")
        return self._scalings[0]

    def _to_scaled(self, points: np.ndarray) -> np.ndarray:
        columns = [scaling.to_scaled(points[..., j]) for j, scaling in enumerate(self._scalings)]
        return columns[0] if self.num_targets == 1 else np.stack(columns, axis=-1)

    def _to_raw(self, scaled: np.ndarray) -> np.ndarray:
        if self.num_targets == 1:
            return self._scalings[0].to_raw(scaled)
        return np.stack([scaling.to_raw(scaled[..., j]) for j, scaling in enumerate(self._scalings)], axis=-1)

    def _each_row(self, y: ArrayLike) -> np.ndarray:
        """`y` as `(n or 1, 1, d)`."""
        values = self._points(y, "y")
        if len(values) not in (1, len(self)):
            raise ValueError(
                f"`y` has {len(values)} rows, and the distribution {len(self)}. "
                "To evaluate every row at each of many points, use `pdf_grid` or `cdf_grid`."
            )
        return values[:, None]

    def _grid(self, grid: ArrayLike) -> np.ndarray:
        return self._points(grid, "grid")[None]

    def _points(self, given: ArrayLike, name: str) -> np.ndarray:
        """`given` as `(m, d)`."""
        table = narwhals.from_native(given, eager_only=True, pass_through=True)
        if isinstance(table, narwhals.DataFrame):
            is_named = self.target_names and set(self.target_names) <= set(table.columns)
            given = (table.select(self.target_names or []) if is_named else table).to_numpy()
        values = np.asarray(given, float)
        d = self.num_targets
        if values.size == 0 or values.ndim > 2 or (values.shape[-1:] != (d,) and (d > 1 or values.ndim == 2)):
            expected = "(rows,)" if d == 1 else f"(rows, {d})"
            raise ValueError(f"`{name}` must have the shape {expected}. Received: {values.shape}.")
        if np.isnan(values).any():
            raise ValueError(f"`{name}` holds NaN, first in row {np.isnan(values.reshape(-1, d)).any(1).argmax()}.")
        return values.reshape(-1, d)

    def _check_size(self, per_row: int) -> None:
        if len(self) * per_row > MAX_RESULT_SIZE:
            raise ValueError(
                f"The result would hold {len(self) * per_row:,} numbers, and the limit is {MAX_RESULT_SIZE:,}. "
                "Ask for a slice of the rows at a time, as in `dist[:10_000]`."
            )


def _log_odds(levels: np.ndarray) -> np.ndarray:
    return np.clip(logit(levels), -80, 80).astype("float32")


def check_levels(levels: np.ndarray) -> None:
    if levels.ndim > 1 or levels.size == 0 or not np.all((levels >= 0) & (levels <= 1)):
        raise ValueError(f"`levels` must be a number or a list of numbers from 0 to 1. Received: {levels}.")


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise ValueError(f"`{name}` must be between 0 and 1, such as 0.9. Received: {value}.")
