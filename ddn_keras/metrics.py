"""Scores of predicted distributions against observed targets."""

from typing import Protocol, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ddn_keras.data.inputs import check_some_weight, read_labels, read_weights
from ddn_keras.distributions import Distribution
from ddn_keras.io.frames import Table, as_pandas

BLOCK_ROWS = 2048
JOINT_DRAWS = 512  # for each row, to score more than two targets


class Predictor(Protocol):
    def predict_distribution(self, x: Table, exposure: ArrayLike | None = None, /) -> Distribution: ...


class Summary(TypedDict):
    rows: int
    nll: float
    targets: dict[str, dict[str, float]]


def predict(model: Predictor, x: Table, exposure: ArrayLike | None) -> Distribution:
    """A predictor of the user's own need not take an exposure."""
    return model.predict_distribution(x) if exposure is None else model.predict_distribution(x, exposure)


def log_likelihood(
    dist: Distribution, y: ArrayLike, sample_weight: ArrayLike | None = None, y_upper: ArrayLike | None = None
) -> float:
    """The mean of `dist.log_prob(y)`. Higher is better; its negative is the NLL.

    Where `y_upper` differs from `y`, the row is censored, and scores the probability of that interval.
    """
    return _mean(row_log_likelihoods(dist, y, y_upper), sample_weight)


def row_log_likelihoods(dist: Distribution, y: ArrayLike, y_upper: ArrayLike | None = None) -> np.ndarray:
    if y_upper is None:
        return dist.log_prob(y)
    low = np.ravel(y)
    high = np.ravel(y_upper)
    return np.where(low == high, dist.log_prob(low), np.log(np.maximum(dist.prob(low, high), 1e-300)))


def standard_error(values: np.ndarray, sample_weight: ArrayLike | None = None) -> float:
    """Of the weighted mean of `values`."""
    weights = read_weights(sample_weight, len(values))
    deviations = np.where(weights > 0, values - _mean(values, weights), 0.0)
    return float(np.linalg.norm(weights * deviations) / weights.sum())


def is_clearly_positive(gains: np.ndarray, sample_weight: ArrayLike | None = None) -> bool:
    """Whether the mean of `gains` is more than two standard errors above zero."""
    return _mean(gains, sample_weight) > 2 * standard_error(gains, sample_weight)


def crps(dist: Distribution, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The mean continuous ranked probability score, in the target's units. Lower is better."""
    return _mean(dist.crps(y), sample_weight)


def pit(dist: Distribution, y: ArrayLike, seed: int | None = 0) -> np.ndarray:
    """Each `y`'s place in its own distribution: uniform on `[0, 1]` if the model is calibrated.

    Where `y` has a probability of its own, the place is drawn at random within the CDF's jump.
    """
    return dist.cdf(y) - dist.pmf(y) * np.random.default_rng(seed).random(len(dist))


def calibration_error(
    dist: Distribution, y: ArrayLike, num_levels: int = 100, sample_weight: ArrayLike | None = None
) -> float:
    """The paper's equation 8: the sum, over even levels `p`, of `(p - share of PIT values up to p)^2`."""
    return _uneven(pit(dist, y), num_levels, sample_weight)


def calibration_floor(num_rows: int, num_levels: int = 100) -> float:
    """The `calibration_error` that the true distribution scores on average, from sampling noise alone."""
    return (num_levels - 1 / num_levels) / (6 * num_rows)


def coverage(dist: Distribution, y: ArrayLike, level: float = 0.9, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose `y` is inside `dist.interval(level)`."""
    values = np.ravel(y)
    if len(values) != len(dist) or np.isnan(values).any():
        raise ValueError(f"`y` must hold {len(dist)} numbers, none of them NaN. Received the shape {np.shape(y)}.")
    low, high = dist.interval(level).T
    return _mean((low <= values) & (values <= high), sample_weight)


def sse(dist: Distribution, grid: ArrayLike, true_density: ArrayLike) -> float:
    """The sum over `grid` of squared errors against `true_density`, `(n, g)`, averaged over the rows."""
    predicted = dist.pdf_grid(grid)
    if np.shape(true_density) != predicted.shape:
        raise ValueError(f"`true_density` must have the shape {predicted.shape}. Received: {np.shape(true_density)}.")
    return float(np.square(predicted - true_density).sum(axis=1).mean())


def summary(
    dist: Distribution, y: Table, sample_weight: ArrayLike | None = None, y_upper: ArrayLike | None = None
) -> Summary:
    """The joint `nll`, and for each target by name its `crps`, `coverage_90` and `calibration_error`.

    Censored rows have the `nll` alone. With more than two targets, the other scores come from draws.
    """
    values = read_labels(len(dist), dist.target_names, dist.num_targets, y, y_upper=y_upper).low
    result: Summary = {"rows": len(dist), "nll": -log_likelihood(dist, values, sample_weight, y_upper), "targets": {}}
    if y_upper is not None:
        return result
    scorer = _scores_of_draws if dist.num_targets > 2 else _exact_scores
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(dist), BLOCK_ROWS)]
    by_target = np.concatenate([scorer(dist[rows], values[rows], rows.start) for rows in blocks], axis=1).transpose(
        2, 0, 1
    )
    names = dist.target_names or [f"y{j}" for j in range(dist.num_targets)]
    for name, (row_crps, is_covered, places) in zip(names, by_target, strict=True):
        result["targets"][name] = {
            "crps": _mean(row_crps, sample_weight),
            "coverage_90": _mean(is_covered, sample_weight),
            "calibration_error": _uneven(places, 100, sample_weight),
        }
    return result


def feature_importance(
    model: Predictor, x: Table, y: Table, seed: int | None = 0, exposure: ArrayLike | None = None
) -> pd.Series:
    """For each column of `x`, the log-likelihood that `model` loses when that column is shuffled."""
    x = as_pandas(x)
    frame = pd.DataFrame(x)
    order = np.random.default_rng(seed).permutation(len(frame))

    def score(rows: pd.DataFrame) -> float:
        return log_likelihood(predict(model, rows if isinstance(x, pd.DataFrame) else rows.to_numpy(), exposure), y)  # type: ignore[arg-type]

    whole = score(frame)
    losses = {}
    for name, column in frame.items():
        shuffled = frame.copy(deep=False)
        shuffled[name] = column.array.take(order)
        losses[name] = whole - score(shuffled)
    return pd.Series(losses)


def _mean(values: np.ndarray, sample_weight: ArrayLike | None) -> float:
    weights = read_weights(sample_weight, len(values))
    check_some_weight(weights)
    return float(np.average(values[weights > 0], weights=weights[weights > 0]))


def _uneven(places: np.ndarray, num_levels: int, sample_weight: ArrayLike | None) -> float:
    levels = np.arange(1, num_levels + 1) / num_levels
    weights = read_weights(sample_weight, len(places))
    shares = np.bincount(np.searchsorted(levels[:-1], places), weights / weights.sum(), num_levels)
    return float(np.sum((levels - np.cumsum(shares)) ** 2))


def _exact_scores(dist: Distribution, y: np.ndarray, seed: int) -> np.ndarray:
    """`(3, rows, targets)`: the CRPS, whether the 90% interval covers, and the PIT value."""
    scores = []
    for j, values in enumerate(y.T):
        one = dist.marginal(j)
        low, high = one.interval(0.9).T
        scores.append([one.crps(values), (low <= values) & (values <= high), pit(one, values, seed)])
    return np.stack(scores, axis=-1)


def _scores_of_draws(dist: Distribution, y: np.ndarray, seed: int) -> np.ndarray:
    """The same, at a cost that grows only as the number of targets does."""
    rng = np.random.default_rng(seed)
    draws = np.sort(dist.sample(JOINT_DRAWS, rng), axis=1)
    levels = (np.arange(JOINT_DRAWS)[:, None] + 0.5) / JOINT_DRAWS
    misses = y[:, None] - draws
    low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="inverted_cdf")
    places = np.mean(misses > 0, axis=1) + np.mean(misses == 0, axis=1) * rng.random(y.shape)
    return np.stack([2 * np.mean(misses * (levels - (misses < 0)), axis=1), (low <= y) & (y <= high), places])
