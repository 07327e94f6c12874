"""Plots of whether to trust a model."""

import keras
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy import stats

from ddn_keras import metrics
from ddn_keras.distributions import Distribution
from ddn_keras.io.frames import Table
from ddn_keras.plots.axes import get_axes, label, legend
from ddn_keras.tabular import DDNRegressor


def pit_histogram(dist: Distribution, y: ArrayLike, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Flat if calibrated. A U means overconfident, a hump underconfident, and a slope biased."""
    ax = get_axes(ax)
    ax.hist(metrics.pit(dist, y), bins, range=(0, 1), density=True, edgecolor="white")
    band = np.array(stats.binom.interval(0.95, len(dist), 1 / bins)) * bins / len(dist)
    ax.axhspan(*band, color="0.4", alpha=0.2, lw=0, label="95% of a calibrated model's bars")
    legend(ax)
    ax.set_xlim(0, 1)
    return label(ax, "predicted CDF at the observed value", "relative frequency")


def calibration_curve(dist: Distribution, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """How often `y` falls below each predicted quantile, with the band that chance alone explains."""
    ax = get_axes(ax)
    levels = np.linspace(0, 1, 101)
    band = np.array(stats.binom.interval(0.95, len(dist), levels)) / len(dist)
    ax.fill_between(levels, *band, color="0.85", lw=0, label="calibrated, 95% band")
    ax.plot(levels, np.searchsorted(np.sort(metrics.pit(dist, y)), levels, "right") / len(dist), label="model")
    legend(ax)
    return label(ax, "predicted quantile level", "share of rows below it")


def history(fitted: DDNRegressor | keras.callbacks.History, ax: Axes | None = None) -> Axes:
    """The NLL through training, of the `History` that Keras's `fit` returns or of a `DDNRegressor`."""
    ax = get_axes(ax)
    if isinstance(fitted, DDNRegressor):
        curves = fitted.history_.rename(columns=lambda kind: kind if isinstance(kind, str) else f"network {kind + 1}")
        labels = ("training step", "error on held-out rows (NLL)")
    else:
        curves = pd.DataFrame(
            {key: pd.Series(fitted.history[key]) for key in ("nll", "val_nll") if key in fitted.history}
        )
        labels = ("epoch", "NLL")
        curves = curves.rename(index=lambda i: i + 1, columns={"nll": "training", "val_nll": "validation"})
    for name, curve in curves.items():
        ax.plot(curve, label=name)
    legend(ax)
    return label(ax, *labels)


def importance(
    model: metrics.Predictor,
    x: Table,
    y: Table,
    top: int = 15,
    ax: Axes | None = None,
    exposure: ArrayLike | None = None,
) -> Axes:
    """How much log-likelihood is lost when each feature is shuffled. Use held-out rows."""
    ax = get_axes(ax)
    losses = metrics.feature_importance(model, x, y, exposure=exposure).nlargest(top)[::-1]
    ax.barh(range(len(losses)), losses)
    ax.set_yticks(range(len(losses)), losses.index, parse_math=False)
    return label(ax, "log-likelihood lost when shuffled")
