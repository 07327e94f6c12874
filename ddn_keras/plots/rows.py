"""Plots of one row, or of a few."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ddn_keras.distributions import Distribution
from ddn_keras.distributions.region import IntervalRegion
from ddn_keras.plots.axes import get_axes, label, legend, target_name, value_grid

MAX_CURVES = 10
MAX_STEMS = 60


def densities(
    dist: Distribution,
    y: ArrayLike | None = None,
    coverage: float = 0.9,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's density, with its highest-density region shaded and its observed `y` marked.

    Probabilities of counts and point masses are drawn as stems, against an axis of their own if there is a density too.
    """
    if len(dist) > MAX_CURVES:
        raise ValueError(f"{len(dist)} curves would be unreadable. Choose up to {MAX_CURVES}, as in `dist[:3]`.")
    ax = get_axes(ax)
    grid = value_grid(dist, 512, y)
    atoms = _atoms(dist)
    region = cast(IntervalRegion, dist.hdr(coverage))
    has_density = not dist.supports[0].resolution or len(atoms) == 0
    stems = ax.twinx() if has_density and len(atoms) else ax
    curves = dist.pdf_grid(grid)
    masses = np.transpose([dist.pmf(atom) for atom in atoms])
    for row, intervals in enumerate(region.intervals):
        style: dict = {"color": f"C{row}", "label": labels[row] if labels else f"row {row}"}
        if has_density:
            inside = ((intervals[:, :1] <= grid) & (grid <= intervals[:, 1:])).any(axis=0)
            ax.plot(grid, curves[row], lw=1.3, **style)
            ax.fill_between(grid, curves[row], where=inside, color=f"C{row}", alpha=0.2, lw=0)
            style = {"color": f"C{row}"}
        if len(masses):
            at = atoms + (row - (len(dist) - 1) / 2) * np.ptp(grid) / 120  # side by side
            stems.vlines(at, 0, masses[row], color=f"C{row}", lw=2)
            stems.plot(at, masses[row], "o", ms=4, **style)
        if y is not None:
            ax.axvline(np.ravel(y)[row], color=f"C{row}", ls=":", lw=1.2)
    label(stems, y="probability")
    label(ax, target_name(dist), "density" if has_density else "probability")
    for axes in {ax, stems}:
        axes.set_ylim(bottom=0)
    notes = [f"shaded: {coverage:.0%} region"] * has_density + ["dotted: observed"] * (y is not None)
    legend(ax, "; ".join(notes), 3)
    return ax


def joint_map(dist: Distribution, y: ArrayLike | None = None, coverage: float = 0.9, ax: Axes | None = None) -> Axes:
    """One row's joint density of two targets, with the edge of its highest-density region."""
    if len(dist) != 1 or dist.num_targets != 2:
        raise ValueError(f"`joint_map` draws one row of two targets, as in `dist[0]`. Received: {dist}.")
    ax = get_axes(ax)
    marginals = [dist.marginal(j) for j in range(2)]
    first, second = (value_grid(one, 96, None if y is None else np.ravel(y)[j]) for j, one in enumerate(marginals))
    density = dist.pdf_grid(np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)).reshape(96, 96)
    ax.figure.colorbar(ax.pcolormesh(first, second, density, cmap="Blues", rasterized=True), ax=ax, label="density")
    ax.contour(first, second, density, dist.hdr(coverage).threshold, colors="C1", linewidths=1)
    ax.plot([], [], "C1", lw=1, label=f"{coverage:.0%} region")
    if y is not None:
        ax.plot(*np.ravel(y), "r+", ms=10, label="observed")
    legend(ax)
    return label(ax, target_name(marginals[0], "first target"), target_name(marginals[1], "second target"))


def explanation(shares: pd.Series, cells: pd.Series | None = None, top: int = 10, ax: Axes | None = None) -> Axes:
    """One row of `DDNRegressor.explain`, as steps from the base to the answer. `cells` are that row's features."""
    if not isinstance(shares, pd.Series):
        raise ValueError("`explanation` draws one row, as in `reg.explain(X).iloc[0]`.")
    ax = get_axes(ax)
    base = shares.iloc[0]
    steps = shares.iloc[1:].sort_values(key=np.abs, ascending=False)
    names = [name if cells is None else f"{name} = {_short(cells[name])}" for name in steps.index[:top]]
    changes = steps.to_numpy(float)[:top]
    if len(steps) > top:
        names.append(f"{len(steps) - top} more")
        changes = np.append(changes, steps.iloc[top:].sum())
    starts = base + np.cumsum(changes) - changes
    bars = ax.barh(range(len(names)), changes, left=starts, color=np.where(changes > 0, "C1", "C0"))
    for bar in bars:
        bar.sticky_edges.x.clear()
    ax.axvline(base, color="0.5", ls=":", label=f"a typical row: {_short(base)}")
    ax.axvline(shares.sum(), color="k", lw=1, label=f"this row: {_short(shares.sum())}")
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.invert_yaxis()
    signed = [("+" if change > 0 else "") + _short(change) for change in changes]
    ax.secondary_yaxis("right").set_yticks(range(len(names)), signed)
    legend(ax)
    return label(ax, "the answer, as each column moves it")


def _short(cell: object) -> str:
    if isinstance(cell, float | np.floating):
        return f"{cell:,.0f}" if abs(float(cell)) >= 100 else f"{cell:.3g}"
    return str(cell).removesuffix(" 00:00:00")[:24]


def _atoms(dist: Distribution) -> np.ndarray:
    """The likely values that have a probability of their own, unless they are so many as to look continuous."""
    support, ends = dist.supports[0], dist.quantile([0.002, 0.998])
    if not support.resolution:
        return np.array([value for value in support.point_masses if ends.min() <= value <= ends.max()])
    count = round(np.ptp(ends) / support.resolution) + 1
    return ends.min() + support.resolution * np.arange(count if count <= MAX_STEMS else 0)
