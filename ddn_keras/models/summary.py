"""What a model learns about its data before training, in one pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass
class Summary:
    """The features' weighted moments, and every target value that carries weight."""

    feature_mean: np.ndarray
    feature_std: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def summarize(batches: Iterable[tuple[np.ndarray, ...]], with_features: bool) -> Summary:
    """`batches` are those of `Reader.raw_batch`."""
    origin, first, second = np.zeros(()), np.zeros(()), np.zeros(())
    targets: list[np.ndarray] = []
    weights: list[np.ndarray] = []
    for x, low, high, weight in batches:
        keep = weight > 0
        if not keep.any():
            continue
        if with_features:  # moments about one of the rows, so that a large offset cannot cancel them
            origin = origin if targets else x[keep][0]
            deviation = x[keep] - origin
            first, second = first + weight[keep] @ deviation, second + weight[keep] @ deviation**2
        targets.append(representative(low, high)[keep])
        weights.append(weight[keep])
    if not targets:
        raise ValueError("There are no rows to learn from: the data is empty, or every sample weight is zero.")
    y, weight = np.concatenate(targets), np.concatenate(weights)
    mean = first / weight.sum()
    std = np.sqrt(np.maximum(second / weight.sum() - mean**2, 0))
    return Summary(origin + mean, np.where(std > 0, std, 1.0), y, weight)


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
