"""Plots of the distribution against one feature, or against time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ddn_keras import metrics
from ddn_keras.distributions import Distribution
from ddn_keras.io.frames import Table, as_pandas
from ddn_keras.plots.axes import get_axes, label, legend, target_name

COVERAGES = (0.5, 0.8, 0.95)
POOLED_LEVELS = (np.arange(200) + 0.5) / 200
MAX_ROWS = 20_000
AVERAGED_ROWS = 100
NUM_POINTS = 40
MAX_LEVELS = 15


def dependence(
    model: metrics.Predictor,
    X: Table,
    feature: str | int,
    others: str = "averaged",
    coverages: Sequence[float] = COVERAGES,
    target: int | str = 0,
    exposure: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What the model predicts as one feature changes, and nothing else does.

    Args:
        model: a fitted estimator or Keras model.
        X: rows that show the feature's range, and the values of the others.
        feature: a column's name or position.
        others: `"averaged"` mixes the predictions over the rows of `X`; `"held"` takes their medians and modes.
        coverages: of the central intervals.
        target: which one, if there are several.
        exposure: for a model that needs one.
    """
    if others not in ("averaged", "held"):
        raise ValueError(f'`others` must be "averaged" or "held". Received: others={others!r}.')
    table = pd.DataFrame(as_pandas(X))
    if feature not in table and not (isinstance(feature, int) and feature < table.shape[1]):
        raise ValueError(f"There is no column {feature!r}. The columns are {list(table.columns)}.")
    name = feature if feature in table else table.columns[feature]
    points = _points_along(table[name])
    rows = table.sample(min(len(table), AVERAGED_ROWS), random_state=0) if others == "averaged" else _typical(table)
    varied = rows.iloc[np.tile(np.arange(len(rows)), len(points))].reset_index(drop=True)
    varied[name] = points.repeat(len(rows)).array
    given = varied if isinstance(as_pandas(X), pd.DataFrame) else varied.to_numpy()
    dist = metrics.predict(model, given, exposure).marginal(target)
    groups = np.arange(len(varied)) // len(rows)

    ax = get_axes(ax)
    _draw_fan(ax, points, dist, groups, coverages)
    legend(ax, f"other columns {others}", 5)
    return label(ax, name, target_name(dist))


def fan(dist: Distribution, feature: ArrayLike, coverages: Sequence[float] = COVERAGES, ax: Axes | None = None) -> Axes:
    """The median and central intervals against one feature, whose value in each row of `dist` is `feature`.

    If the rows differ in other features too, those with similar values of this one are pooled.
    """
    ax = get_axes(ax)
    dist, points, groups = _along(dist, feature, NUM_POINTS // 2)
    _draw_fan(ax, points, dist, groups, coverages)
    legend(ax, None if len(points) == len(dist) else "similar rows pooled", 5)
    return label(ax, getattr(feature, "name", None) or "feature", target_name(dist))


def over_time(
    dist: Distribution,
    times: ArrayLike,
    y: ArrayLike | None = None,
    coverages: Sequence[float] = COVERAGES,
    ax: Axes | None = None,
) -> Axes:
    """A `fan` against each row's time, with the observed `y` as dots."""
    ax = get_axes(ax)
    pooled, points, groups = _along(dist, times, NUM_POINTS, keep=150)
    _draw_fan(ax, points, pooled, groups, coverages)
    if y is not None:
        limits = np.append(ax.get_ylim(), np.quantile(np.ravel(y), [0.01, 0.99]))
        ax.plot(_as_series(times), np.ravel(y), "k.", ms=2, alpha=min(1, 20 / len(dist) ** 0.5), label="observed")
        ax.set_ylim(limits.min(), limits.max())
    legend(ax, None if len(points) == len(pooled) else "rows of similar times pooled", 3)
    return label(ax, getattr(times, "name", None) or "time", target_name(dist))


def heat_map(dist: Distribution, feature: ArrayLike, ax: Axes | None = None) -> Axes:
    """The density against one feature. Rows are pooled as for `fan`."""
    ax = get_axes(ax)
    dist, points, groups = _along(dist, feature, NUM_POINTS // 2)
    edges = _cell_edges(dist)
    cdf = pd.DataFrame(dist.cdf_grid(edges)).groupby(groups).mean().to_numpy()
    density = (np.diff(cdf) / np.diff(edges)).T
    middles = (edges[:-1] + edges[1:]) / 2
    top = np.quantile(density, 0.98)
    mesh = ax.pcolormesh(_positions(points), middles, density, cmap="Blues", vmax=top, rasterized=True)
    _mark_points(ax, points)
    ax.figure.colorbar(mesh, ax=ax, label="density")
    return label(ax, getattr(feature, "name", None) or "feature", target_name(dist))


def _draw_fan(ax: Axes, points: pd.Series, dist: Distribution, groups: np.ndarray, coverages: Sequence[float]) -> None:
    """Each of `points` has the mixture of its group of rows."""
    widest_first = np.sort(coverages)[::-1]
    levels = np.concatenate([(1 - widest_first) / 2, (1 + widest_first) / 2, [0.5]])
    if len(points) == len(dist):
        quantiles = dist.quantile(levels)
    else:
        values = dist.quantile(POOLED_LEVELS)
        quantiles = np.array([np.quantile(values[groups == group], levels) for group in range(len(points))])
    is_ordered = _is_ordered(points)
    at = _positions(points)
    for i, coverage in enumerate(widest_first):
        shade = tuple(np.array([0.85, 0.92, 0.98]) - np.array([0.5, 0.35, 0.15]) * i / len(coverages))
        low = quantiles[:, i]
        high = quantiles[:, i + len(coverages)]
        if is_ordered:
            ax.fill_between(at, low, high, color=shade, lw=0, label=f"{coverage:.0%}")
        else:
            ax.bar(at, high - low, 0.7, low, color=shade, label=f"{coverage:.0%}")
    ax.plot(at, quantiles[:, -1], "-" if is_ordered else "o", color="navy", lw=1.3, ms=4, label="median")
    means = pd.Series(dist.mean()).groupby(groups).mean()
    ax.plot(at, means, "--" if is_ordered else "x", color="C1", lw=1, ms=4, label="mean")
    _mark_points(ax, points)


def _positions(points: pd.Series) -> pd.Series | np.ndarray:
    return points if _is_ordered(points) else np.arange(len(points))


def _mark_points(ax: Axes, points: pd.Series) -> None:
    if not _is_ordered(points):
        names = [str(point)[:14] for point in points]
        ax.set_xticks(_positions(points), names, parse_math=False, fontsize=9)
        if len("".join(names)) > 30:
            for text in ax.get_xticklabels():
                text.set(rotation=45, ha="right", rotation_mode="anchor")
    elif points.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _along(
    dist: Distribution, feature: ArrayLike, count: int, keep: int = 0
) -> tuple[Distribution, pd.Series, np.ndarray]:
    """The rows in the order of `feature`, about `count` points along it, and each row's point.

    Rows that make a smooth curve keep a point each, and so do up to `keep` distinct values.
    """
    cells = _as_series(feature)
    if len(cells) != len(dist):
        raise ValueError(f"`feature` must hold one value for each of the {len(dist)} rows. Received: {len(cells)}.")
    cells = cells.dropna()
    cells = cells.sample(min(len(cells), MAX_ROWS), random_state=0)
    if not _is_ordered(cells):
        cells = cells[cells.isin(cells.value_counts().index[:MAX_LEVELS])].astype(str)
    cells = cells.sort_values(kind="stable")
    dist = dist[cells.index.to_numpy()]
    groups = pd.factorize(cells)[0]
    if not _is_ordered(cells):
        return dist, cells.drop_duplicates(), groups
    if groups.max() >= max(count, keep) and not (cells.is_unique and _is_smooth(dist)):
        slices = (cells.rank(method="min").to_numpy() - 1) * min(count, len(cells) // 30 + 3) // len(cells)
        groups = pd.factorize(slices)[0]
    return dist, cells.groupby(groups).median(), groups


def _is_smooth(dist: Distribution) -> bool:
    low, median, high = dist.quantile([0.05, 0.5, 0.95]).T
    return bool(np.median(np.abs(np.diff(median, 2))) <= 0.02 * np.mean(high - low))


def _cell_edges(dist: Distribution) -> np.ndarray:
    """For a count, cells hold whole numbers of steps."""
    low, high = np.quantile(dist.quantile(POOLED_LEVELS), [0.003, 0.99])
    margin = 0.08 * (high - low) or dist.scales[0]
    edges = np.linspace(low - margin, high + margin, 129)
    support = dist.supports[0]
    if not support.resolution:
        return edges
    steps = np.round((edges - support.origin) / support.resolution)
    stride = np.ceil(np.ptp(steps) / len(edges))
    return support.origin + support.resolution * (np.arange(steps[0], steps[-1] + 2 * stride, stride) - 0.5)


def _as_series(feature: ArrayLike) -> pd.Series:
    cells = as_pandas(feature)
    return pd.Series(cells if isinstance(cells, pd.Series | pd.Index) else np.ravel(np.asarray(cells))).reset_index(
        drop=True
    )


def _is_ordered(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iufM"


def _points_along(cells: pd.Series) -> pd.Series:
    cells = cells.dropna()
    if not _is_ordered(cells):
        return pd.Series(cells.value_counts().index[:MAX_LEVELS]).sort_values(key=lambda levels: levels.astype(str))
    if cells.nunique() <= NUM_POINTS:
        return cells.drop_duplicates().sort_values()
    return cells.quantile(np.linspace(0.01, 0.99, NUM_POINTS), "nearest").drop_duplicates()


def _typical(table: pd.DataFrame) -> pd.DataFrame:
    row = table.iloc[:1].copy()
    for name, cells in table.dropna(axis=1, how="all").items():
        row[name] = cells.quantile(0.5, "nearest") if _is_ordered(cells) else cells.mode().iloc[0]
    return row
