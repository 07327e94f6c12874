"""Scores of predicted distributions against observed targets."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ddn_keras.distributions import Distribution


def log_likelihood(dist: Distribution, y: ArrayLike) -> float:
    """The mean of `dist.log_prob(y)`. Higher is better; its negative is the NLL."""
    return float(dist.log_prob(y).mean())


def crps(dist: Distribution, y: ArrayLike) -> float:
    """The mean continuous ranked probability score, in the target's units. Lower is better."""
    return float(dist.crps(y).mean())


def pit(dist: Distribution, y: ArrayLike, seed: int | None = 0) -> np.ndarray:
    """Each `y`'s place in its own distribution: uniform on `[0, 1]` if the model is calibrated.

    Where `y` has a probability of its own, the place is drawn at random within the CDF's jump.
    """
    return dist.cdf(y) - dist.pmf(y) * np.random.default_rng(seed).random(len(dist))


def calibration_error(dist: Distribution, y: ArrayLike, num_levels: int = 100) -> float:
    """The paper's equation 8: the sum, over even levels `p`, of `(p - share of PIT values up to p)^2`."""
    levels = np.arange(1, num_levels + 1) / num_levels
    observed = np.searchsorted(np.sort(pit(dist, y)), levels, side="right") / len(dist)
    return float(np.sum((levels - observed) ** 2))


def calibration_floor(num_rows: int, num_levels: int = 100) -> float:
    """The `calibration_error` that the true distribution scores on average, from sampling noise alone."""
    return (num_levels - 1 / num_levels) / (6 * num_rows)


def coverage(dist: Distribution, y: ArrayLike, level: float = 0.9) -> float:
    """The share of rows whose `y` is inside `dist.interval(level)`."""
    values = np.ravel(y)
    if len(values) != len(dist) or np.isnan(values).any():
        raise ValueError(f"`y` must hold {len(dist)} numbers, none of them NaN. Received the shape {np.shape(y)}.")
    low, high = dist.interval(level).T
    return float(np.mean((low <= values) & (values <= high)))


def sse(dist: Distribution, grid: ArrayLike, true_density: ArrayLike) -> float:
    """The sum over `grid` of squared errors against `true_density`, `(n, g)`, averaged over the rows."""
    predicted = dist.pdf_grid(grid)
    if np.shape(true_density) != predicted.shape:
        raise ValueError(f"`true_density` must have the shape {predicted.shape}. Received: {np.shape(true_density)}.")
    return float(np.square(predicted - true_density).sum(axis=1).mean())


def summary(dist: Distribution, y: Any) -> dict[str, Any]:
    """The joint `nll`, and for each target by name its `crps`, `coverage_90` and `calibration_error`."""
    result: dict[str, Any] = {"rows": len(dist), "nll": -log_likelihood(dist, y), "targets": {}}
    named = isinstance(y, pd.DataFrame) and dist.num_targets > 1 and dist.target_names
    columns = np.asarray(y[list(dist.target_names or [])] if named else y, float).reshape(len(dist), -1).T
    for j, name in enumerate(dist.target_names or [f"y{j}" for j in range(dist.num_targets)]):
        scorers = {"crps": crps, "coverage_90": coverage, "calibration_error": calibration_error}
        result["targets"][name] = {key: score(dist.marginal(j), columns[j]) for key, score in scorers.items()}  # type: ignore[operator]
    return result


def feature_importance(model: Any, x: Any, y: Any, seed: int | None = 0) -> pd.Series:
    """For each column of `x`, the log-likelihood that `model` loses when that column is shuffled."""
    frame, order = pd.DataFrame(x), np.random.default_rng(seed).permutation(len(x))

    def score(rows: pd.DataFrame) -> float:
        return log_likelihood(model.predict_distribution(rows if isinstance(x, pd.DataFrame) else rows.to_numpy()), y)

    losses, whole = {}, score(frame)
    for name, column in frame.items():
        shuffled = frame.copy(deep=False)
        shuffled[name] = column.array.take(order)
        losses[name] = whole - score(shuffled)
    return pd.Series(losses)
