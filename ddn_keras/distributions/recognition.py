"""Reads off the training targets which values they can take: steps, point masses and edges."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeAlias

import numpy as np

from ddn_keras.distributions.support import Support

FEW_LEVELS = 20
MAX_POINT_MASSES = 8
MIN_TIES = 10  # fewer equal values than this may be chance
MAX_STEPS = 20_000  # between the quartiles of the distinct values: a finer step than that counts as continuous
SCALE_ENDS = (1, 5, 10, 100)  # where ratings and scores usually stop
MISSED_ROWS = 6  # a count has an edge if, without one, this many rows should have been seen past it

Ends: TypeAlias = Sequence[float | None]
# With several targets, each is one value for all, or a list with an entry for each.
Resolution: TypeAlias = str | float | None | Sequence[str | float | None]
PointMasses: TypeAlias = str | float | None | Sequence[float | None | Sequence[float]]
Bounds: TypeAlias = Ends | None | Sequence[Ends | None]


def declared_supports(
    num_targets: int, resolution: Resolution, point_masses: PointMasses, bounds: Bounds
) -> list[Support]:
    """What the arguments alone say of each target. It also checks them."""
    return infer_supports(np.empty((0, num_targets)), np.empty((0, num_targets)), resolution, bounds, point_masses)


def infer_supports(
    low: np.ndarray, high: np.ndarray, resolution: Resolution, bounds: Bounds, point_masses: PointMasses = "auto"
) -> list[Support]:
    """`low` and `high` are `(rows, targets)`, without copies of a row. They differ in censored rows only."""
    named = {"resolution": resolution, "bounds": bounds, "point_masses": point_masses}
    settings = [_per_target(name, value, low.shape[1]) for name, value in named.items()]
    return [infer_support(*target) for target in zip(low.T, high.T, *settings, strict=True)]


def infer_support(
    low: np.ndarray,
    high: np.ndarray,
    resolution: str | float | None = "auto",
    bounds: Ends | None = None,
    point_masses: str | Sequence[float] | None = "auto",
) -> Support:
    """For one target. What is not `"auto"`, or for `bounds` not `None`, is taken as given."""
    for name, value in {"resolution": resolution, "point_masses": point_masses}.items():
        if isinstance(value, str) and value != "auto":
            raise ValueError(f'`{name}` must be "auto", None or numeric. Received: {value!r}.')
    if bounds is not None and not _is_pair(bounds):
        raise ValueError(f"`bounds` must be (low, high), with None for an open end. Received: {bounds}.")
    values, counts = np.unique(low[low == high], return_counts=True)
    ends = np.unique([low, high])
    ends = ends[np.isfinite(ends)]
    masses = () if point_masses is None or isinstance(point_masses, str) else tuple(np.ravel(point_masses))

    origin = 0.0
    if isinstance(resolution, str):
        resolution = None if masses else _lattice_step(values, counts, ends)
        origin = _as_written(values[0]) if resolution else 0.0
    if isinstance(point_masses, str) and not resolution:
        masses = _point_masses(values, counts)
    support = Support(resolution or None, origin, masses)
    if bounds is not None:
        return replace(support, low=bounds[0], high=bounds[1])
    if len(ends) < 2:
        return support

    least = None if np.isinf(low).any() else _piled_edge(support, values, counts, ends[0])
    most = None if np.isinf(high).any() else _piled_edge(support, values[::-1], counts[::-1], ends[-1])
    lowest, highest = min([ends[0], *masses]), max([ends[-1], *masses])
    if least is None and lowest >= 0 and not np.isinf(low).any():
        least = 0.0
    if most is None and not np.isinf(high).any():
        most = 0.0 if highest <= 0 else _ceiling(support, values, counts, highest) if lowest >= 0 else None
    return replace(support, low=least, high=most, inferred=True)


def accumulating_support(y: np.ndarray, resolution: Resolution) -> Support:
    """Of a sum over an exposure: it is zero over a short enough one, and has no ceiling."""
    with_zero = np.append(y, 0.0)
    step = infer_supports(with_zero[:, None], with_zero[:, None], resolution, None)[0].resolution
    return Support(step, point_masses=() if step else (0.0,), low=0.0)


def widen_edges(support: Support, low: np.ndarray, high: np.ndarray) -> Support:
    """`support`, without any inferred edge that new targets have passed. One that was never negative stays so."""
    if not support.inferred:
        return support
    least, most = support.limits
    lowest, highest = support.snap(high).min(), support.snap(low).max()
    if lowest < least:
        least = 0.0 if lowest >= 0 else -np.inf
    return replace(support, low=least, high=np.inf if highest > most else most)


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


def _as_written(value: float) -> float:
    """0.1, for the 0.10000000149 that float32 makes of it."""
    is_fraction_in_float32 = value % 1 and abs(value) < 2**24 and float(np.float32(value)) == value
    return float(str(np.float32(value))) if is_fraction_in_float32 else float(value)


def _lattice_step(values: np.ndarray, counts: np.ndarray, ends: np.ndarray) -> float | None:
    """Whole numbers, or a few repeated levels such as half stars, are discrete."""
    if len(values) < 2:
        return None
    if np.all(ends == np.round(ends)) and np.abs(ends).max() < 2**50:
        step = float(np.gcd.reduce(np.diff(ends).astype(np.int64)))
        return step if np.ptp(np.quantile(ends, [0.25, 0.75])) <= MAX_STEPS * step else None
    if len(values) <= FEW_LEVELS and counts.mean() >= 5:
        for levels in (list(map(_as_written, values)), values):
            step = recording_step(np.repeat(levels, 2))
            if step and np.ptp(values) / step <= 1000:
                return float(f"{step:.9g}") if abs(step / float(f"{step:.6g}") - 1) < 1e-9 else step
    return None


def _point_masses(values: np.ndarray, counts: np.ndarray) -> tuple[float, ...]:
    """The values that repeat far more often than their neighbours do."""
    found = []
    for i in np.argsort(-counts, kind="stable")[:MAX_POINT_MASSES]:
        neighbours = np.concatenate([counts[max(i - 5, 0) : i], counts[i + 1 : i + 6]])
        stands_out = len(values) <= MAX_POINT_MASSES or counts[i] >= 5 * np.median(neighbours)
        if counts[i] >= max(MIN_TIES, 0.005 * counts.sum()) and stands_out:
            found.append(_as_written(values[i]))
    return tuple(found)


def _piled_edge(support: Support, values: np.ndarray, counts: np.ndarray, end: float) -> float | None:
    """`end`, if rows pile up on it. `values` and `counts` run inwards from that end."""
    if len(values) < 2 or values[0] != end:
        return None
    end = _as_written(end)
    if not support.resolution:
        return end if end in support.point_masses else None
    steps = np.round(np.abs(values - values[0]) / support.resolution)
    last, before, earlier = (max(counts[steps == step].sum(), 1) for step in range(3))
    # A bell-shaped count falls away ever faster, so the next value's share is at most the last one's.
    fall = min(last / before, 1)
    next_count = last * fall * min(fall * earlier / before, 1)
    is_usual = end in SCALE_ENDS and last >= 0.01 * counts.sum()
    return end if last >= MIN_TIES and (next_count >= MISSED_ROWS or is_usual) else None


def _ceiling(support: Support, values: np.ndarray, counts: np.ndarray, highest: float) -> float | None:
    """1 for a share, and 100 for a percentage: a target that crowds up to 100 and never passes it."""
    if highest <= 1:
        return 1.0
    if highest > 100 or counts.sum() < 20:
        return None
    start = np.quantile(values, 0.8, weights=counts, method="inverted_cdf")
    top = values >= start
    scale = np.average(values[top] - start, weights=counts[top]) + (support.resolution or 1e-9) / 2
    missed = counts[top].sum() * np.exp((start - 100) / scale)  # rows past 100, were the tail to run on
    return 100.0 if missed >= (MISSED_ROWS if support.resolution else min(2, 0.01 * counts.sum())) else None


def _per_target(name: str, value: object, num_targets: int) -> list:
    is_shared = value is None or np.isscalar(value) or (name == "bounds" and _is_pair(value))
    if num_targets == 1 or is_shared:
        return [value] * num_targets
    if not isinstance(value, Sequence | np.ndarray) or len(value) != num_targets:
        raise ValueError(f"`{name}` must have an entry for each of the {num_targets} targets. Received: {value}.")
    return list(value)


def _is_pair(value: object) -> bool:
    is_two = isinstance(value, Sequence | np.ndarray) and len(value) == 2
    return is_two and all(end is None or isinstance(end, Real) for end in value)  # type: ignore[attr-defined]
