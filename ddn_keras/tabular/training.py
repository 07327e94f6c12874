"""Trains every kind of member on every fold at once, keeping each kind's best checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.inputs import Scaled, Targets
from ddn_keras.tabular import stacking
from ddn_keras.tabular.recipes import STEPS_PER_CALL, Recipe
from ddn_keras.tabular.trainer import Trainer, borrow_trainer

MAX_CHECKS = 30
PATIENCE = 0.4  # of the steps: stop once no kind has improved for this long


@dataclass
class Rows:
    """Scaled rows. `mask`, `(rows, folds)`, says which folds use each."""

    x: np.ndarray
    targets: Targets
    weights: np.ndarray
    mask: np.ndarray


class Checkpoints:
    """Each kind's weights, and its held-out scores, from the check at which its folds predicted best."""

    def __init__(self, trainer: Trainer, recipe: Recipe, held_out: Rows) -> None:
        self.trainer, self.recipe, self.held_out = trainer, recipe, held_out
        self.history: dict[int, np.ndarray] = {}
        self.best = np.full(len(recipe.kinds), -np.inf)
        self.check(0)

    def check(self, step: int) -> None:
        state, rows, model = self.trainer.averaged_state(), self.held_out, self.trainer.model
        pooled = stacking.pool(self.trainer.scores(state, rows.x, rows.targets), rows.mask)
        scores, weights = stacking.judge(pooled, rows.weights), [np.array(value) for value in state]
        self.history[step] = scores
        if step == 0:
            self.weights, self.pooled = weights, pooled
        better = scores > self.best
        if better.any():
            self.last_gain = step
        self.best[better], self.pooled[:, :, better] = scores[better], pooled[:, :, better]
        members, own = np.repeat(better, self.recipe.folds), set(map(id, model.member_weights()))
        for variable, kept, new in zip(model.weights, self.weights, weights, strict=True):
            if id(variable) in own:
                kept[members] = new[members]


def train(
    model: AdaptiveDDN, recipe: Recipe, rows: Rows, held_out: Rows, rng: np.random.Generator, verbose: bool
) -> Checkpoints:
    """Leaves the best checkpoints in `model`, whose members are ordered by kind and then by fold."""
    rates, decays = recipe.per_member("learning_rate"), recipe.per_member("weight_decay")
    interval = STEPS_PER_CALL * -(-recipe.steps // (MAX_CHECKS * STEPS_PER_CALL))
    bar = tqdm(total=recipe.steps, desc="Training", unit="step", disable=not verbose, leave=False, mininterval=0.5)
    with bar, borrow_trainer(model) as trainer:
        trainer.model.optimizer.restart(trainer.model.trainable_variables, rates, decays, recipe.steps)
        checkpoints, batches = Checkpoints(trainer, recipe, held_out), _batches(rows, recipe, rng)
        for step in range(STEPS_PER_CALL, recipe.steps + 1, STEPS_PER_CALL):
            trainer.take_steps(next(batches))
            bar.update(STEPS_PER_CALL)
            if step % interval == 0 or step == recipe.steps:
                checkpoints.check(step)
                if step - checkpoints.last_gain > PATIENCE * recipe.steps:
                    break
    model.set_weights(checkpoints.weights)
    return checkpoints


def _batches(rows: Rows, recipe: Recipe, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """Endless stacks of batches. A row's weight sets how often it comes up, so heavy rows add no noise."""
    cumulative = np.cumsum(rows.weights) / rows.weights.sum()
    size, needed, order = len(cumulative), STEPS_PER_CALL * recipe.batch_size, np.empty(0, int)
    while True:
        while len(order) < needed:
            epoch = np.searchsorted(cumulative[:-1], (np.arange(size) + rng.random()) / size)
            order = np.concatenate([order, rng.permutation(epoch)])
        index, order = order[:needed].reshape(STEPS_PER_CALL, -1), order[needed:]
        mask = np.tile(rows.mask[index], len(recipe.kinds)).astype("float32")
        yield Scaled(rows.x[index]), Targets(rows.targets.low[index], rows.targets.high[index]), mask
