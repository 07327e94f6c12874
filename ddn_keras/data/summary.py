"""What a model learns about its data before training, in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

SAMPLE_SIZE = 500_000  # rows whose targets are kept


@dataclass
class Summary:
    """The features' weighted moments, and the targets that carry weight: of many rows, a sample."""

    feature_mean: np.ndarray
    feature_std: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def summarize(batches: Iterable[tuple[np.ndarray, ...]], with_features: bool) -> Summary:
    """`batches` are those of `Reader.raw_batch`."""
    origin, first, second = np.zeros(()), np.zeros(()), np.zeros(())
    rows: list[np.ndarray] = []  # of the targets, the weight, and a random lot
    rng, total, count = np.random.default_rng(0), 0.0, 0
    for x, low, high, weight in batches:
        keep = weight > 0
        if not keep.any():
            continue
        if with_features:  # moments about one of the rows, so that a large offset cannot cancel them
            origin = origin if rows else x[keep][0]
            deviation = x[keep] - origin
            first, second = first + weight[keep] @ deviation, second + weight[keep] @ deviation**2
        rows.append(np.column_stack([representative(low, high), weight, rng.random(len(weight))])[keep])
        total, count = total + weight.sum(), count + len(rows[-1])
        if count > 2 * SAMPLE_SIZE:
            rows, count = [_thin(np.concatenate(rows))], SAMPLE_SIZE
    if not rows:
        raise ValueError("There are no rows to learn from: the data is empty, or every sample weight is zero.")
    sample, mean = _thin(np.concatenate(rows)), first / total
    std = np.sqrt(np.maximum(second / total - mean**2, 0))
    return Summary(origin + mean, np.where(std > 0, std, 1.0), sample[:, :-2], sample[:, -2])


def _thin(rows: np.ndarray) -> np.ndarray:
    """The `SAMPLE_SIZE` rows with the lowest lots, and those that hold a target's extremes."""
    if len(rows) <= SAMPLE_SIZE:
        return rows
    lowest, y = np.argpartition(rows[:, -1], SAMPLE_SIZE)[:SAMPLE_SIZE], rows[:, :-2]
    return rows[np.unique(np.concatenate([lowest, y.argmin(axis=0), y.argmax(axis=0)]))]


def representative(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """One value for each row: the middle of a censored row's finite ends."""
    return (np.where(np.isinf(low), high, low) + np.where(np.isinf(high), low, high)) / 2


def check_varies(y: np.ndarray, names: Sequence[str] | None) -> None:
    for j in np.flatnonzero(np.ptp(y, axis=0) == 0).tolist():
        which = f" {names[j]!r}" if names else f" {j}" if y.shape[1] > 1 else ""
        raise ValueError(
            f"The target{which} is constant: it is {y[0, j]:g} in all {len(y)} sample(s), so it has no density."
        )


def typical_values(y: np.ndarray, weights: np.ndarray, size: int = 10_000) -> np.ndarray:
    """Sorted values that stand for weighted `y`, not all equal unless `y` is."""
    values = np.quantile(y, (np.arange(size) + 0.5) / size, weights=weights, method="inverted_cdf")
    values[0], values[-1] = y.min(), y.max()
    return values


def recording_step(y: np.ndarray) -> float:
    """The largest step of which all differences in `y` are multiples, such as 0.1; or 0 if there is none."""
    distinct = np.unique(y)
    gaps, reach = np.diff(distinct), np.ptp(distinct)
    for divisor in range(1, 21):  # the smallest gap is a multiple of the step
        counts = np.round(gaps / (gaps.min() / divisor))
        step = reach / counts.sum()
        if counts.sum() < 1e7 and len(distinct) < len(y) and np.abs(gaps / step - counts).max() < 0.01:
            return float(step)
    return 0.0
