"""Weights and widens the kinds of member, using only rows that they did not train on."""

import numpy as np
from scipy.special import logsumexp, softmax

LOG_WIDENINGS = np.linspace(-0.6, 1.2, 10)
LOG_FLOOR = -15.0  # a wild target must not decide alone which checkpoint or kind wins
PRIOR_ROWS = 1.0
MIN_WEIGHT = 0.02  # a kind that earns less is not worth its prediction time
NARROWING_COST = 1.0  # nats in all, for each step: intervals are narrowed on evidence only
# Held-out rows see one fold at a time, but predictions mix the folds. That already covers a member's misses,
# which is much of what a weak kind earns its weight for. So the strong kinds are favoured a little further.
FOLD_FAVOURING = 0.5


def pool(scores: np.ndarray, held: np.ndarray) -> np.ndarray:
    """`(rows, widenings, kinds * folds, targets)` to `(rows, widenings, kinds, targets)`, from held-out folds only."""
    by_fold = scores.reshape(*scores.shape[:2], -1, held.shape[1], scores.shape[-1])
    if held.sum(axis=1).max() == 1:
        pooled = by_fold[np.arange(len(held)), :, :, held.argmax(axis=1)]
    else:
        pooled = logsumexp(by_fold, axis=3, b=(held / held.sum(axis=1, keepdims=True))[:, None, None, :, None])
    return np.fmax(pooled, LOG_FLOOR)


def judge(pooled: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each kind's log-likelihood at its best widening, so that an accurate but overconfident one can win."""
    return np.tensordot(weights / weights.sum(), pooled, 1).max(axis=0).sum(axis=-1)


def stack(
    pooled: np.ndarray, weights: np.ndarray, moving: np.ndarray, folds_mixed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The kinds' weights, `(kinds,)`, and the logs of their widenings, `(kinds, targets)`.

    A mixture is wider than its parts, so after each kind is widened alone, all are narrowed together.
    Only the kinds whose grid is `moving` can be: narrowing a fixed grid would shift its peaks.
    """
    weights = weights / weights.mean()
    evidence = softmax(np.tensordot(weights, pooled, 1), axis=0)
    alone = np.tensordot(np.arange(len(evidence)), evidence, 1)  # a posterior mean is steadier than the best step
    steps = np.linspace(0, 3, 7)  # of `LOG_WIDENINGS`
    narrowings = steps[:, None, None] * moving[:, None]
    fits = [_mixture_weights(_read_at(pooled, alone - narrowing).sum(axis=-1), weights) for narrowing in narrowings]
    best = int(np.argmax([score for _, score in fits] - NARROWING_COST * steps))
    shares = fits[best][0] ** (1 if folds_mixed else 1 + FOLD_FAVOURING)
    shares = np.where(shares >= MIN_WEIGHT * shares.sum(), shares, 0.0)
    position = alone - narrowings[best]
    return shares / shares.sum(), np.interp(position, np.arange(len(LOG_WIDENINGS)), LOG_WIDENINGS)


def _read_at(pooled: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Interpolates along the widenings, at a `position` for each kind and target."""
    position = np.clip(position, 0, pooled.shape[1] - 1)
    ends = (
        np.take_along_axis(pooled, end(position).astype(int)[None, None], axis=1)[:, 0] for end in (np.floor, np.ceil)
    )
    return next(ends) * (1 - position % 1) + next(ends) * (position % 1)


def _mixture_weights(log_likelihoods: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Expectation-maximisation, with a weak pull towards equal shares."""
    top = log_likelihoods.max(axis=1, keepdims=True).astype(float)
    likelihoods, kinds = np.exp(log_likelihoods - top), log_likelihoods.shape[1]
    shares = np.full(kinds, 1 / kinds)
    for _ in range(100):
        shares = shares * ((weights / (likelihoods @ shares)) @ likelihoods) + PRIOR_ROWS
        shares /= shares.sum()
    return shares, float(weights @ (np.log(likelihoods @ shares) + top[:, 0]))
