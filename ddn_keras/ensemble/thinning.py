"""From draws of a sum over one exposure to draws over another. The sum is taken to be of independent events."""

import numpy as np
from scipy import stats

MAX_RATIO = 24
MAX_CLUSTER = 4  # whole numbers whose events would be larger than this are amounts, and not counts of events
LOG_SPREAD = 1.4  # of the ratios


def other_exposures(
    draws: np.ndarray, count: int, is_whole: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` ratios of exposure for each row of `draws`, and one draw at each: both `(rows, count)`.

    A longer exposure is cut into equal pieces no longer than the row's own. Each is a draw, thinned to its length.
    """
    draws = np.sort(draws, axis=1)
    events = _count_events(draws, is_whole)
    ratios = np.minimum(np.exp(rng.normal(0, LOG_SPREAD, (len(draws), count))), MAX_RATIO)
    pieces = np.ceil(ratios).astype(int).ravel()
    owners = np.repeat(np.arange(ratios.size), pieces)
    chosen = (owners // count, rng.integers(draws.shape[1], size=len(owners)))
    kept = _thin(draws[chosen], events[chosen], (ratios.ravel() / pieces)[owners], is_whole, rng)
    return ratios, np.bincount(owners, kept, ratios.size).reshape(ratios.shape)


def _count_events(draws: np.ndarray, is_whole: bool) -> np.ndarray:
    """How many events make up each of a row's sorted `draws`: a Poisson number, larger for a larger draw."""
    size = draws.shape[1]
    from_zeros = -np.log(np.maximum(np.mean(draws == 0, axis=1), 1 / size))
    from_spread = np.square(draws.mean(axis=1)) / (draws.var(axis=1) + 1e-12)  # exact if the events are equal
    expected = np.clip(np.maximum(from_zeros, from_spread), 1e-3, 1e6)
    rounded, which = np.unique(np.log(expected).round(1), return_inverse=True)  # as the quantile function is slow
    events = stats.poisson.ppf((np.arange(size) + 0.5) / size, np.exp(rounded)[:, None])[which]
    events = np.maximum(events, 1) * (draws > 0)
    if is_whole:
        is_count = draws.mean(axis=1) < MAX_CLUSTER * expected
        events = np.where(is_count[:, None], draws, np.minimum(events, draws))
    return events.astype(int)


def _thin(
    totals: np.ndarray, events: np.ndarray, chance: np.ndarray, is_whole: bool, rng: np.random.Generator
) -> np.ndarray:
    """Splits each total among its `events` at random, and keeps each event with this `chance`."""
    kept = rng.binomial(events, chance)
    share = rng.beta(np.maximum(kept, 1), np.maximum(events - kept, 1))
    share = np.where(kept == 0, 0.0, np.where(kept == events, 1.0, share))
    return kept + rng.binomial(totals.astype(int) - events, share) if is_whole else totals * share
