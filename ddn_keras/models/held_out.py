"""Asks each member of a default model about rows that it did not train on.

Members are ordered by *kind*, a setting of their options, and then by *fold*, the part of the rows they leave out.
"""

from typing import NamedTuple, Protocol

import keras
import numpy as np
from keras import ops
from scipy.special import logit, softmax

from ddn_keras.data.reader import Features, take_rows
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.runner import Runner
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.layers import DensityHead

LOG_WIDENINGS = np.linspace(-0.6, 1.2, 10)
LEVELS = (np.arange(30) + 0.5) / 30  # the second is 0.05
LOG_FLOOR = -15.0  # a wild target must not decide alone which checkpoint or kind wins
CRPS_WEIGHT = 1.0  # for a bell shape, minus the log of the CRPS and the log-likelihood change alike


class Ensemble(Protocol):
    head: DensityHead
    weights: list[keras.Variable]
    jit_compile: bool

    def __call__(self, inputs: Features, training: bool) -> Tensor: ...
    def row_cost(self) -> int: ...


class Questions(NamedTuple):
    """Scaled rows, and the fold that is to answer each. The weights sum to the number of rows they are worth."""

    x: Features
    targets: Targets
    weights: np.ndarray
    folds: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Questions":
        return take_rows(self, rows)


class Answers(NamedTuple):
    """Each target's distribution given the true earlier ones.

    Attributes:
        log_likelihoods: `(rows, widenings, kinds, targets)`, at each of `LOG_WIDENINGS`.
        quantiles, latent_quantiles: `(rows, kinds, targets, levels)`, at `LEVELS`.
        latent_ends: `(rows, targets, 2)`: between what the true latent variables lie.
    """

    log_likelihoods: np.ndarray
    quantiles: np.ndarray
    latent_quantiles: np.ndarray
    latent_ends: np.ndarray


class Examiner:
    """Compiled queries on `model`, which take its weights as `state`."""

    def __init__(self, model: Ensemble, folds: int, jit_compile: bool) -> None:
        self.model = model
        self.folds = folds
        head = model.head
        row_cost = max(model.row_cost(), 1024 * head.members * head.num_targets)
        self.repeated = Runner(self._parameters, model.weights, jit_compile, row_cost)
        self.once = Runner(self._parameters, model.weights, False, row_cost)  # compiling would take longer

    def ask(self, state: list[Tensor], rows: Questions) -> Answers:
        return Answers(*self.repeated.run("answers", self._answers, state, (rows.x, rows.targets, rows.folds)))

    def bins(self, state: list[Tensor], rows: Questions) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's mass, and the mean of the target given that bin: `(rows, kinds, targets, bins)`."""
        return self.once.run("bins", self._bins, state, (rows.x, rows.targets, rows.folds))

    def _parameters(self, rows: tuple[Features, Targets, Tensor]) -> tuple[Tensor, Targets]:
        """`(kinds, rows, targets, 2 + bins)`, of each row's own fold."""
        x, targets, folds = rows
        head = self.model.head
        parameters, _ = head.given_earlier(ops.cast(self.model(x, training=False), "float32"), targets, False)
        parameters += head.log_widening[:, None, :, None] * constant(np.arange(2 + head.num_bins) == 1)
        by_fold = ops.reshape(parameters, (-1, self.folds, *parameters.shape[1:]))
        chosen = ops.one_hot(ops.cast(folds, "int32"), self.folds, axis=0, dtype="bool")[:, :, None, None]
        return ops.sum(ops.where(chosen, by_fold, 0.0), axis=1), targets

    def _answers(self, prepared: tuple[Tensor, Targets]) -> tuple[Tensor, ...]:
        parameters, targets = prepared
        head = self.model.head
        seen = head.target_links.intervals(targets)
        widened = head.latents(parameters, constant(LOG_WIDENINGS))
        log_likelihoods = widened.log_mass(seen.low, seen.high, seen.width) + seen.log_factor
        # One step of a large count is so narrow that even a perfect answer would be under the floor.
        floor = LOG_FLOOR + ops.minimum(ops.log(ops.maximum(seen.width, 1e-30)) + seen.log_factor, 0.0)
        log_likelihoods = ops.where(log_likelihoods > floor, log_likelihoods, floor)
        latent_quantiles = head.latents(parameters).invert(
            constant(logit(LEVELS)) + ops.zeros_like(parameters[..., :1])
        )
        return (
            ops.transpose(log_likelihoods, (1, 3, 0, 2)),
            ops.swapaxes(head.target_links.observe(latent_quantiles), 0, 1),
            ops.swapaxes(latent_quantiles, 0, 1),
            ops.concatenate([seen.low, seen.high], axis=-1),
        )

    def _bins(self, prepared: tuple[Tensor, Targets]) -> tuple[Tensor, Tensor]:
        latents = self.model.head.latents(prepared[0])
        means = latents.expect_in_bins(self.model.head.target_links.observe)
        return ops.swapaxes(ops.exp(latents.log_masses), 0, 1), ops.swapaxes(means, 0, 1)


def effective_weights(weights: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Scaled to sum to Kish's effective number of `units`, which label the rows that are copies of each other."""
    totals = np.bincount(np.unique(units, return_inverse=True)[1], weights / weights.max())
    return weights / weights.max() * totals.sum() / np.square(totals).sum()


def spread_ties(head: DensityHead, rows: Questions, rng: np.random.Generator) -> Questions:
    """Dithers once, as training does at every step, so that a spike on a repeated value wins no check."""
    noise = rng.uniform(-0.5, 0.5, rows.targets.low.shape).astype("float32")
    moved = head.target_links.dither(Targets(*map(ops.convert_to_tensor, rows.targets)), ops.convert_to_tensor(noise))
    return rows._replace(targets=Targets(*map(np.asarray, moved)))


def is_censored(rows: Questions) -> bool:
    return not np.array_equal(*rows.targets)


def log_likelihood(answers: Answers, rows: Questions) -> np.ndarray:
    """Each kind's, at its best widening, so that an accurate but overconfident kind can win."""
    return np.tensordot(rows.weights / rows.weights.sum(), answers.log_likelihoods, 1).max(axis=0).sum(axis=-1)


def judge(answers: Answers, rows: Questions) -> np.ndarray:
    """Each kind's score: higher is better.

    The likelihood hardly notices mass that lies far away, and the CRPS hardly notices sharpness, so both count.
    """
    shares = rows.weights / rows.weights.sum()
    score = log_likelihood(answers, rows)
    if is_censored(rows):
        return score
    misses = rows.targets.low[:, None, :, None] - answers.quantiles
    crps = np.tensordot(shares, (misses * (LEVELS - (misses < 0))).mean(axis=-1), 1)
    return np.nan_to_num(score - CRPS_WEIGHT * np.log(crps + 1e-3 * shares.min()).sum(axis=-1), nan=-np.inf)


def best_widenings(answers: Answers, rows: Questions) -> np.ndarray:
    """`(kinds, targets)`, as positions in `LOG_WIDENINGS`. A posterior mean is steadier than the best step."""
    evidence = softmax(np.tensordot(rows.weights, answers.log_likelihoods, 1), axis=0)
    return np.tensordot(np.arange(len(evidence)), evidence, 1)


def log_widening_at(positions: np.ndarray) -> np.ndarray:
    return np.interp(positions, np.arange(len(LOG_WIDENINGS)), LOG_WIDENINGS).astype("float32")
