"""Weights and widens the kinds of member, using only rows that they did not train on."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ddn_keras.models import held_out
from ddn_keras.models.held_out import Answers, Observe, Questions

PRIOR_ROWS = 1.0
MIN_WEIGHT = 0.02  # a kind that earns less is left out
NARROWING_COST = 1.0  # nats in all, for each step: intervals are narrowed on evidence only
# Held-out rows see one fold at a time, but predictions mix the folds. That already covers a member's misses,
# which is much of what a weak kind earns its weight for. So the strong kinds are favoured a little further.
FOLD_FAVOURING = 0.5
CRPS_CELLS = 4_000  # rows times targets


class Stack(NamedTuple):
    """The kinds' weights, `(kinds,)`; the logs of their widenings, `(kinds, targets)`; and the score of the whole."""

    shares: np.ndarray
    log_widenings: np.ndarray
    score: float


def stack(answers: Answers, rows: Questions, moving: np.ndarray, observe: Observe | None) -> Stack:
    """A mixture is wider than its parts, so after each kind is widened alone, all are narrowed together.

    Only the kinds whose grid is `moving` can be: narrowing a fixed grid would shift its peaks.
    """
    alone = held_out.best_widenings(answers, rows)
    steps = np.linspace(0, 3, 7)  # of `LOG_WIDENINGS`
    positions = alone - steps[:, None, None] * moving[:, None]
    centres = answers.latent_quantiles.mean(axis=-1, keepdims=True)
    widened = centres + (answers.latent_quantiles - centres) * np.exp(held_out.log_widening_at(alone))[..., None]
    distances = _distances(observe(widened), rows) if observe else None
    log_likelihoods = (_read_at(answers.log_likelihoods, position).sum(axis=-1) for position in positions)
    fits = [_fit_shares(each, distances, rows.weights) for each in log_likelihoods]
    scores = [score for _, score in fits] - NARROWING_COST * steps
    best = int(np.argmax(scores))
    shares = fits[best][0] ** (1 + FOLD_FAVOURING)
    shares = np.where(shares >= MIN_WEIGHT * shares.sum(), shares, 0.0)
    return Stack(shares / shares.sum(), held_out.log_widening_at(positions[best]), scores[best])


def _read_at(log_likelihoods: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Interpolates along the widenings, at a `position` for each kind and target."""
    position = np.clip(position, 0, log_likelihoods.shape[1] - 1)[None, None]
    before = np.take_along_axis(log_likelihoods, np.floor(position).astype(int), axis=1)
    after = np.take_along_axis(log_likelihoods, np.ceil(position).astype(int), axis=1)
    return (before + (after - before) * (position % 1))[:, 0]


def _distances(quantiles: np.ndarray, rows: Questions) -> np.ndarray:
    """`(targets, kinds, kinds)`, such that a mixture's CRPS is `shares @ distances @ shares`.

    The CRPS is `E|X - y| - E|X - X'| / 2`, where `X` and `X'` are independent draws.
    """
    some = slice(None, None, -(-rows.values.size // CRPS_CELLS))
    weights = rows.weights[some] / rows.weights[some].sum()
    quantiles = quantiles[some].astype(float)
    from_truth = np.einsum("r,rkt->tk", weights, np.abs(quantiles - rows.values[some, None, :, None]).mean(axis=-1))

    def spread(values: np.ndarray) -> np.ndarray:
        """`E|X - X'|` among equally likely `values`."""
        size = values.shape[-1]
        return np.tensordot(weights, np.sort(values) @ (2 * np.arange(size) + 1 - size), 1) * 2 / size**2

    within = spread(quantiles).T
    pooled = spread(np.concatenate(np.broadcast_arrays(quantiles[:, :, None], quantiles[:, None]), axis=-1))
    between = 2 * np.moveaxis(pooled, -1, 0) - (within[:, :, None] + within[:, None]) / 2
    return (from_truth[:, :, None] + from_truth[:, None] - between) / 2


def _fit_shares(
    log_likelihoods: np.ndarray, distances: np.ndarray | None, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Maximises the mixture's score, as `held_out.score_kinds` defines it, with a weak pull towards equal shares."""
    top = log_likelihoods.max(axis=1, keepdims=True).astype(float)
    likelihoods = np.exp(log_likelihoods - top)

    def loss(logits: np.ndarray) -> float:
        shares = softmax(logits)
        score = weights @ np.log(likelihoods @ shares) + PRIOR_ROWS * np.log(shares).sum()
        if distances is not None:
            crps = np.maximum(distances @ shares @ shares, 1e-30)
            score -= held_out.CRPS_WEIGHT * weights.sum() * np.log(crps).sum()
        return -score / weights.sum()

    fit = minimize(loss, np.zeros(likelihoods.shape[1]), method="L-BFGS-B", bounds=[(-8, 8)] * likelihoods.shape[1])
    return softmax(fit.x), float(weights @ top[:, 0] - fit.fun * weights.sum())
