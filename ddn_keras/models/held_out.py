"""Asks each member of a default model about rows that it did not train on.

Members are ordered by *kind*, a setting of their options, and then by *fold*, the part of the rows they leave out.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import keras
import numpy as np
from keras import ops, tree
from scipy.special import logit, softmax

from ddn_keras.data.reader import Features, take_rows
from ddn_keras.distributions.families.observed import Latents
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.runner import Runner
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.layers import DensityHead

LOG_WIDENINGS = np.linspace(-0.6, 1.2, 10)
LEVELS = (np.arange(16) + 0.5) / 16
CHUNK_ROWS = 512  # always, so that one compiled function serves every table
LOG_FLOOR = -15.0  # a wild target must not decide alone which checkpoint or kind wins
CRPS_WEIGHT = 1.0  # for a bell shape, minus the log of the CRPS and the log-likelihood change alike

Observe = Callable[[np.ndarray], np.ndarray]  # see `observe`


class Ensemble(Protocol):
    head: DensityHead
    weights: list[keras.Variable]
    jit_compile: bool

    def __call__(self, inputs: Features, training: bool) -> Tensor: ...
    def row_cost(self) -> int: ...


class Questions(NamedTuple):
    """Scaled rows, and the fold that is to answer each. The weights sum to the number of rows they are worth."""

    x: Features
    latents: Latents
    weights: np.ndarray
    folds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Questions":
        return take_rows(self, rows)

    @property
    def values(self) -> np.ndarray:
        """The scaled targets, `(rows, targets)`."""
        return self.latents.means


class Answers(NamedTuple):
    """Each target's distribution given the true earlier ones.

    Attributes:
        log_likelihoods: `(rows, widenings, kinds, targets)`, at each of `LOG_WIDENINGS`.
        latent_quantiles: `(rows, kinds, targets, levels)`, at `LEVELS`.
    """

    log_likelihoods: np.ndarray
    latent_quantiles: np.ndarray


class Examiner:
    """One compiled query on `model`, which takes its weights as `state`."""

    def __init__(self, model: Ensemble, folds: int, jit_compile: bool) -> None:
        self.model = model
        self.folds = folds
        row_cost = max(model.row_cost(), 1024 * model.head.members * model.head.num_targets)
        self._runner = Runner(
            self._answer, model.weights, jit_compile, row_cost, chunk_rows=(CHUNK_ROWS,), min_compiled_floats=0
        )

    def ask(self, state: list[Tensor], rows: Questions, shifts: np.ndarray | None = None) -> Answers:
        """Each row's own fold answers. `shifts`, `(rows, kinds, targets)`, move its latent distributions."""
        log_likelihoods, quantiles = self._run(state, rows, np.tile(LEVELS, (len(rows.folds), 1)), shifts)
        return Answers(log_likelihoods, quantiles[np.arange(len(quantiles)), :, rows.folds])

    def quantiles(self, state: list[Tensor], x: Features, latents: Latents, levels: np.ndarray) -> np.ndarray:
        """Every member's latent quantiles at each row's own `levels`: `(rows, kinds, folds, targets, levels)`."""
        zeros = np.zeros(len(levels), int)
        return self._run(state, Questions(x, latents, zeros, zeros), levels, None)[1]

    def _run(
        self, state: list[Tensor], rows: Questions, levels: np.ndarray, shifts: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        head = self.model.head
        if shifts is None:
            shifts = np.zeros((len(levels), head.members // self.folds, head.num_targets))
        inputs = (rows.x, rows.latents, rows.folds.astype("int32"), logit(levels).astype("f4"), shifts.astype("f4"))
        return self._runner.run("answers", lambda answers: answers, state, inputs)

    def _answer(self, rows: tuple[Features, Latents, Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        x, latents, folds, log_odds, shifts = rows
        head = self.model.head
        parameters = widened_parameters(self.model, x, latents.known)
        shifts = ops.repeat(ops.swapaxes(shifts, 0, 1), self.folds, axis=0)
        parameters += shifts[..., None] * constant(np.arange(2 + head.num_bins) == 0)
        quantiles = head.conditionals(parameters).invert(log_odds[:, None] + ops.zeros_like(parameters[..., :1]))
        quantiles = ops.reshape(quantiles, (-1, self.folds, *quantiles.shape[1:]))

        seen = latents.seen
        widened = head.conditionals(own_fold(parameters, folds, self.folds), constant(LOG_WIDENINGS))
        log_likelihoods = widened.log_mass(seen.low, seen.high, seen.width) + seen.log_factor
        # One step of a large count is so narrow that even a perfect answer would be under the floor.
        floor = LOG_FLOOR + ops.minimum(ops.log(ops.maximum(seen.width, 1e-30)) + seen.log_factor, 0.0)
        log_likelihoods = ops.where(log_likelihoods > floor, log_likelihoods, floor)
        return ops.transpose(log_likelihoods, (1, 3, 0, 2)), ops.moveaxis(quantiles, 2, 0)


def widened_parameters(model: Ensemble, x: Features, known: Tensor) -> Tensor:
    """`(members, rows, targets, 2 + bins)`."""
    head = model.head
    parameters, _ = head.given_earlier(ops.cast(model(x, training=False), "float32"), known, False)
    return parameters + head.log_widening[:, None, :, None] * constant(np.arange(2 + head.num_bins) == 1)


def own_fold(parameters: Tensor, folds: Tensor, num_folds: int) -> Tensor:
    """From the members' parameters to the kinds', taking for each row those of its own fold."""
    by_fold = ops.reshape(parameters, (-1, num_folds, *parameters.shape[1:]))
    chosen = ops.one_hot(ops.cast(folds, "int32"), num_folds, axis=0, dtype="bool")[:, :, None, None]
    return ops.sum(ops.where(chosen, by_fold, 0.0), axis=1)


def to_latents(head: DensityHead, targets: Targets, rng: np.random.Generator | None = None) -> Latents:
    """As arrays. `rng` dithers them, as in training, so that a spike on a repeated value wins no check."""
    noise = rng and ops.convert_to_tensor(rng.uniform(-0.5, 0.5, targets.low.shape), "float32")
    return tree.map_structure(np.asarray, head.target_links.latents(targets, noise))


def observe(head: DensityHead, latent_values: np.ndarray) -> np.ndarray:
    """The scaled targets that `(..., targets, points)` stand for."""
    return np.asarray(head.target_links.observe(ops.convert_to_tensor(latent_values, "float32")))


def effective_weights(weights: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Scaled to sum to Kish's effective number of `units`, which label the rows that are copies of each other."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], weights / weights.max())
    return weights / weights.max() * totals.sum() / np.square(totals).sum()


def log_likelihood(answers: Answers, rows: Questions) -> np.ndarray:
    """Each kind's, at its best widening, so that an accurate but overconfident kind can win."""
    return np.tensordot(rows.weights / rows.weights.sum(), answers.log_likelihoods, 1).max(axis=0).sum(axis=-1)


def score_kinds(answers: Answers, rows: Questions, observe: Observe | None) -> np.ndarray:
    """Higher is better. The likelihood hardly notices mass that lies far away, and the CRPS hardly notices
    sharpness, so both count. Censored rows have no CRPS, and then there is no `observe`."""
    shares = rows.weights / rows.weights.sum()
    score = log_likelihood(answers, rows)
    if observe is None:
        return score
    misses = rows.values[:, None, :, None] - observe(answers.latent_quantiles)
    crps = np.tensordot(shares, (misses * (LEVELS - (misses < 0))).mean(axis=-1), 1)
    return np.nan_to_num(score - CRPS_WEIGHT * np.log(crps + 1e-3 * shares.min()).sum(axis=-1), nan=-np.inf)


def best_widenings(answers: Answers, rows: Questions) -> np.ndarray:
    """`(kinds, targets)`, as positions in `LOG_WIDENINGS`. A posterior mean is steadier than the best step."""
    evidence = softmax(np.tensordot(rows.weights, answers.log_likelihoods, 1), axis=0)
    return np.tensordot(np.arange(len(evidence)), evidence, 1)


def log_widening_at(positions: np.ndarray) -> np.ndarray:
    return np.interp(positions, np.arange(len(LOG_WIDENINGS)), LOG_WIDENINGS).astype("float32")
