"""Makes the predicted means add up to the observed total, with the least change to the distributions.

The likelihood gives a rare large value no more say than any other row, though such values rule a total. The least
change that moves a mean, in the sense of the KL divergence, multiplies each mass by `exp(strength * value)`.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ddn_keras.distributions.runner import snapshot
from ddn_keras.layers import DensityHead
from ddn_keras.models.held_out import Examiner, Questions, is_censored

MAX_ROWS = 6_000
MAX_CELLS = 2**23
MAX_DIVERGENCE = 0.02  # nats a row: one mistyped target must not drag every answer after it
MAX_STRENGTH = 8.0  # the log of the most by which one bin may gain on another


def balance(head: DensityHead, weights: list, examiner: Examiner, rows: Questions, rng: np.random.Generator) -> None:
    """Adds to the `head`'s tilt. `weights` are its model's, and `rows` the training rows, whose `folds` are unused."""
    if is_censored(rows):  # the total is not known
        return
    shares = softmax(np.array(head.member_logits)).reshape(-1, examiner.folds)
    size = min(MAX_ROWS, MAX_CELLS // (len(shares) * head.num_targets * head.num_bins))
    rows = _sample(rows, np.flatnonzero(shares.sum(axis=0) > 1e-6), size, rng)
    masses, means = examiner.bins(snapshot(weights), rows)
    counts = rows.weights[:, None] * shares.T[rows.folds]
    counts /= counts.sum()
    tilts = []
    for target, y in enumerate(rows.targets.low.T):
        observed = np.average(y, weights=rows.weights)
        tilts.append(_fit_tilt(masses[:, :, target], means[:, :, target], counts, observed))
    head.tilt.assign_add(np.repeat(np.stack(tilts, axis=1), examiner.folds, axis=0).astype("float32"))


def _sample(rows: Questions, folds: np.ndarray, size: int, rng: np.random.Generator) -> Questions:
    """About `size` rows. The most extreme are all kept, and of a small table each row goes to several folds."""
    count = len(rows.weights)
    if count > size:
        y = rows.targets.low
        distance = np.abs(y - np.median(y, axis=0)) * rows.weights[:, None]
        order = np.argsort(-(distance / (distance.sum(axis=0) + 1e-30)).max(axis=1))
        extreme, rest = np.split(order, [size // 5])
        rows = rows.take(np.concatenate([extreme, rng.choice(rest, size - len(extreme), replace=False)]))
        rows.weights[len(extreme) :] *= len(rest) / (size - len(extreme))
        count = size
    repeats = min(size // count, len(folds))
    turns = rng.permutation(count) + np.arange(repeats)[:, None]
    return rows.take(np.tile(np.arange(count), repeats))._replace(folds=folds[turns.ravel() % len(folds)])


def _fit_tilt(masses: np.ndarray, means: np.ndarray, counts: np.ndarray, observed: float) -> np.ndarray:
    """`(kinds, bins)`. A bin's value is its mean over the rows that use it, as all rows share one tilt."""
    usage = np.einsum("rk,rkb->kb", counts, masses) + 1e-30
    amounts = masses * means
    row_means = amounts.sum(axis=-1, keepdims=True)
    values = np.einsum("rk,rkb->kb", counts, amounts - masses * row_means) / usage
    values = np.maximum.accumulate(np.where(usage > 1e-9, values, values[usage > 1e-9].min()), axis=-1)
    values = (values / (np.ptp(values) + 1e-30)).astype("float32")

    def tilted(table: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return np.einsum("rkb,kb->rk", table, factors)

    def excess(strength: float) -> float:
        factors = np.exp(strength * values)
        return np.sum(counts * tilted(amounts, factors) / tilted(masses, factors)) - observed

    def overreach(strength: float) -> float:
        """The divergence of the tilted masses from the present ones, over what is allowed."""
        factors = np.exp(strength * values)
        totals = tilted(masses, factors)
        divergence = strength * tilted(masses, factors * values) / totals - np.log(totals)
        return np.sum(counts * divergence) - MAX_DIVERGENCE

    limit = -np.sign(excess(0.0)) * MAX_STRENGTH
    if not np.isfinite(limit) or limit == 0:
        return 0 * np.nan_to_num(values)
    if overreach(limit) > 0:
        limit = brentq(overreach, 0, limit, rtol=0.01)
    strength = limit if excess(limit) * limit <= 0 else brentq(excess, 0, limit, rtol=1e-3)
    return strength * values
