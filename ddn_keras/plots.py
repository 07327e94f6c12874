"""Pictures of predictions, and of whether to trust them. Each takes and returns Matplotlib axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from ddn_keras import metrics
from ddn_keras.distributions import Distribution

Axes = Any
MAX_CURVES = 10
MAX_STEMS = 60


def densities(
    dist: Distribution,
    y: ArrayLike | None = None,
    coverage: float = 0.9,
    labels: Sequence[str] | None = None,
    ax: Axes = None,
) -> Axes:
    """Each row's density, with its highest-density region shaded and its observed `y` marked.

    Probabilities of counts and point masses are drawn as stems, against an axis of their own if there is a density too.
    """
    if len(dist) > MAX_CURVES:
        raise ValueError(f"{len(dist)} curves would be unreadable. Choose up to {MAX_CURVES}, as in `dist[:3]`.")
    ax, grid, atoms = _axes(ax), _grid(dist, 512, y), _atoms(dist)
    region: Any = dist.hdr(coverage)
    has_density = not dist.supports[0].resolution or len(atoms) == 0
    stems = ax.twinx() if has_density and len(atoms) else ax
    curves = dist.pdf_grid(grid)
    masses = np.transpose([dist.pmf(atom) for atom in atoms])
    for row, intervals in enumerate(region.intervals):
        style = {"color": f"C{row}", "label": labels[row] if labels else f"row {row}"}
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
    _label(stems, y="probability")
    _label(ax, _name(dist), "density" if has_density else "probability")
    for axes in {ax, stems}:
        axes.set_ylim(0, 1.25 * axes.get_ylim()[1])  # room for the legend
    notes = [f"shaded: {coverage:.0%} region"] * has_density + ["dotted: observed"] * (y is not None)
    legend = ax.legend(title="; ".join(notes), fontsize="small", title_fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax


def heat_map(dist: Distribution, feature: ArrayLike, ax: Axes = None) -> Axes:
    """The density against one feature, whose value in each row of `dist` is `feature`."""
    ax, (x, dist) = _axes(ax), _along(dist, feature)
    grid = _grid(dist, 256)
    density = dist.pdf_grid(grid).T
    mesh = ax.pcolormesh(x, grid, density, cmap="Blues", vmax=np.quantile(density, 0.995), rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="density")
    return _label(ax, getattr(feature, "name", None) or "feature", _name(dist))


def fan(dist: Distribution, feature: ArrayLike, coverages: Sequence[float] = (0.5, 0.8, 0.95), ax: Axes = None) -> Axes:
    """The median and central intervals against one feature."""
    ax, (x, dist) = _axes(ax), _along(dist, feature)
    for i, coverage in enumerate(sorted(coverages, reverse=True)):
        shade = (0.85 - 0.5 * i / len(coverages), 0.92 - 0.35 * i / len(coverages), 0.98 - 0.15 * i / len(coverages))
        ax.fill_between(x, *dist.interval(coverage).T, color=shade, lw=0, label=f"{coverage:.0%}")
    ax.plot(x, dist.quantile(0.5), color="navy", lw=1.3, label="median")
    ax.legend(fontsize="small")
    return _label(ax, getattr(feature, "name", None) or "feature", _name(dist))


def joint_map(dist: Distribution, y: ArrayLike | None = None, coverage: float = 0.9, ax: Axes = None) -> Axes:
    """One row's joint density of two targets, with the edge of its highest-density region."""
    if len(dist) != 1 or dist.num_targets != 2:
        raise ValueError(f"`joint_map` draws one row of two targets, as in `dist[0]`. Received: {dist}.")
    ax, marginals = _axes(ax), [dist.marginal(j) for j in range(2)]
    first, second = (_grid(one, 96, None if y is None else np.ravel(y)[j]) for j, one in enumerate(marginals))
    density = dist.pdf_grid(np.stack(np.meshgrid(first, second), axis=-1).reshape(-1, 2)).reshape(96, 96)
    ax.figure.colorbar(ax.pcolormesh(first, second, density, cmap="Blues", rasterized=True), ax=ax, label="density")
    ax.contour(first, second, density, dist.hdr(coverage).threshold, colors="C1", linewidths=1)
    ax.plot([], [], "C1", lw=1, label=f"{coverage:.0%} region")
    if y is not None:
        ax.plot(*np.ravel(y), "r+", ms=10, label="observed")
    ax.legend(fontsize="small")
    return _label(ax, _name(marginals[0], "first target"), _name(marginals[1], "second target"))


def pit_histogram(dist: Distribution, y: ArrayLike, bins: int = 10, ax: Axes = None) -> Axes:
    """Flat if calibrated. A U means overconfident, a hump underconfident, and a slope biased."""
    ax = _axes(ax)
    ax.hist(metrics.pit(dist, y), bins, range=(0, 1), density=True, edgecolor="white")
    band = np.array(stats.binom.interval(0.95, len(dist), 1 / bins)) * bins / len(dist)
    ax.axhspan(*band, color="0.4", alpha=0.2, lw=0, label="95% of a calibrated model's bars")
    ax.legend(fontsize="small", loc="lower center")
    ax.set_xlim(0, 1)
    return _label(ax, "predicted CDF at the observed value", "relative frequency")


def calibration_curve(dist: Distribution, y: ArrayLike, ax: Axes = None) -> Axes:
    """How often `y` falls below each predicted quantile, with the band that chance alone explains."""
    ax, levels = _axes(ax), np.linspace(0, 1, 101)
    band = np.array(stats.binom.interval(0.95, len(dist), levels)) / len(dist)
    ax.fill_between(levels, *band, color="0.85", lw=0, label="calibrated, 95% band")
    ax.plot(levels, np.searchsorted(np.sort(metrics.pit(dist, y)), levels, "right") / len(dist), label="model")
    ax.legend(fontsize="small")
    return _label(ax, "predicted quantile level", "share of rows below it")


def history(fitted: Any, ax: Axes = None) -> Axes:
    """The NLL through training, of the `History` that Keras's `fit` returns or of a `DDNRegressor`."""
    ax = _axes(ax)
    if hasattr(fitted, "history_"):
        curves, labels = fitted.history_.add_prefix("kind "), ("step", "held-out NLL, in scaled units")
    else:
        curves = pd.DataFrame(
            {key: pd.Series(fitted.history[key]) for key in ("nll", "val_nll") if key in fitted.history}
        )
        labels = ("epoch", "NLL")
        curves = curves.rename(index=lambda i: i + 1, columns={"nll": "training", "val_nll": "validation"})
    for name, curve in curves.items():
        ax.plot(curve, label=name)
    ax.legend(fontsize="small")
    return _label(ax, *labels)


def importance(model: Any, x: Any, y: Any, top: int = 15, ax: Axes = None) -> Axes:
    """How much log-likelihood is lost when each feature is shuffled. Use held-out rows."""
    ax, losses = _axes(ax), metrics.feature_importance(model, x, y).nlargest(top)[::-1]
    ax.barh(range(len(losses)), losses)
    ax.set_yticks(range(len(losses)), losses.index, parse_math=False)
    return _label(ax, "log-likelihood lost when shuffled (nats a row)")


def _axes(ax: Axes) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # slow to import, and it picks a window system

    return pyplot.subplots(layout="constrained")[1]


def _label(ax: Axes, x: Any = None, y: Any = None) -> Axes:
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        if text is not None:
            setter(str(text), parse_math=False)  # a name may hold dollar signs
    return ax


def _name(dist: Distribution, default: str = "y") -> str:
    return dist.target_names[0] if dist.target_names else default


def _grid(dist: Distribution, size: int, y: ArrayLike | None = None) -> np.ndarray:
    ends = np.append(dist.quantile([0.002, 0.998]), [] if y is None else np.ravel(y))
    margin = 0.05 * np.ptp(ends) or 1.0
    return np.linspace(ends.min() - margin, ends.max() + margin, size)


def _atoms(dist: Distribution) -> np.ndarray:
    """The likely values that have a probability of their own, unless they are so many as to look continuous."""
    support, ends = dist.supports[0], dist.quantile([0.002, 0.998])
    if not support.resolution:
        return np.array([value for value in support.point_masses if ends.min() <= value <= ends.max()])
    count = round(np.ptp(ends) / support.resolution) + 1
    return ends.min() + support.resolution * np.arange(count if count <= MAX_STEMS else 0)


def _along(dist: Distribution, feature: ArrayLike) -> tuple[np.ndarray, Distribution]:
    x = np.ravel(feature)
    if len(x) != len(dist):
        raise ValueError(
            f"`feature` must hold one value for each of the {len(dist)} rows. Received: {np.shape(feature)}."
        )
    return np.sort(x), dist[np.argsort(x)]
