"""Reads off the training targets which values they can take."""

from typing import Any

import numpy as np

from ddn_keras.data.summary import recording_step
from ddn_keras.distributions.support import Support
from ddn_keras.layers.arguments import positive_int
from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.target_links import per_target, read_bounds

FEW_LEVELS = 20
MAX_POINT_MASSES = 8
MIN_TIES = 10  # fewer equal values than this may be chance


def infer_supports(low: np.ndarray, high: np.ndarray, resolution: Any, bounds: Any) -> list[Support]:
    count = positive_int("the number of targets", low.shape[1], AdaptiveDDN.max_targets)
    settings = per_target("resolution", resolution, count), per_target("bounds", bounds, count)
    return [infer_support(*target) for target in zip(low.T, high.T, *settings, strict=True)]


def infer_support(low: np.ndarray, high: np.ndarray, resolution: Any, bounds: Any) -> Support:
    """For one target. `low` and `high` differ in censored rows only."""
    values, counts = np.unique(low[low == high], return_counts=True)
    ends = np.unique([low, high])
    ends = ends[np.isfinite(ends)]
    if isinstance(resolution, str):
        if resolution != "auto":
            raise ValueError(f'`resolution` must be "auto", None or a number. Received: {resolution!r}.')
        resolution = _lattice_step(values, counts, ends)
        origin = values[0] if resolution else 0.0
    else:
        origin = 0.0
    masses = () if resolution else _point_masses(values, counts)
    if bounds is not None:
        return Support(resolution or None, float(origin), masses, *read_bounds(bounds))

    def edge(at: int, open_ended: bool) -> float | None:
        if len(values) < 2 or open_ended or values[at] != ends[at]:
            return None
        crowded = counts[at] >= max(MIN_TIES, 0.01 * counts.sum()) if resolution else values[at] in masses
        return float(values[at]) if crowded else None

    least, most = edge(0, bool(np.isinf(low).any())), edge(-1, bool(np.isinf(high).any()))
    if resolution and least is None and ends[0] >= 0:
        least = 0.0  # counts
    return Support(resolution or None, float(origin), masses, least, most, inferred=True)


def _lattice_step(values: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> float | None:
    """Whole numbers, or a few repeated levels such as half stars, are discrete."""
    if len(values) < 2:
        return None
    if np.all(ends == np.round(ends)) and np.abs(ends).max() < 2**50:
        return float(np.gcd.reduce(np.diff(ends).astype(np.int64)))
    if len(values) <= FEW_LEVELS and counts.mean() >= 5:
        step = recording_step(np.repeat(values, 2))
        return float(f"{step:.12g}") if step and np.ptp(values) / step <= 1000 else None
    return None


def _point_masses(values: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """The values that repeat far more often than their neighbours do."""
    found = []
    for i in np.argsort(-counts, kind="stable")[:MAX_POINT_MASSES]:
        neighbours = np.concatenate([counts[max(i - 5, 0) : i], counts[i + 1 : i + 6]])
        stands_out = len(values) <= MAX_POINT_MASSES or counts[i] >= 5 * np.median(neighbours)
        if counts[i] >= max(MIN_TIES, 0.005 * counts.sum()) and stands_out:
            found.append(float(values[i]))
    return tuple(found)
