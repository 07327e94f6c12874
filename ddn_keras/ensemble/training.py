"""Trains every kind of member on every fold at once, keeping each kind's best checkpoint."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras import tree
from tqdm.auto import tqdm

from ddn_keras.data.inputs import Scaled, Targets
from ddn_keras.ensemble import stacking
from ddn_keras.ensemble.backup import Backup
from ddn_keras.ensemble.recipes import STEPS_PER_CALL, Recipe
from ddn_keras.ensemble.trainer import Trainer, borrow_trainer
from ddn_keras.models import AdaptiveDDN

MAX_CHECKS = 30
PATIENCE = 0.4  # of the steps: stop once no kind has improved for this long


class Rows(NamedTuple):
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
        self.check(0)

    def check(self, step: int) -> None:
        state, rows, model = self.trainer.averaged_state(), self.held_out, self.trainer.model
        pooled = stacking.pool(self.trainer.scores(state, rows.x, rows.targets), rows.mask)
        scores, weights = stacking.judge(pooled, rows.weights), [np.array(value) for value in state]
        if step == 0:
            self.weights, self.pooled = weights, pooled
        else:
            better = scores > np.max(list(self.history.values()), axis=0)
            self.pooled[:, :, better] = pooled[:, :, better]
            members, own = np.repeat(better, self.recipe.folds), set(map(id, model.member_weights()))
            for variable, kept, new in zip(model.weights, self.weights, weights, strict=True):
                if id(variable) in own:
                    kept[members] = new[members]
        self.history[step] = scores

    def last_gain(self) -> int:
        return list(self.history)[np.argmax(list(self.history.values()), axis=0).max()]

    def state(self, step: int) -> list[np.ndarray]:
        """All that training needs to go on from `step`."""
        own = [step, list(self.history), list(self.history.values()), self.pooled, *self.weights]
        return [np.array(value) for value in own + self.trainer.variables]

    def restore(self, state: list[np.ndarray]) -> int:
        """The inverse of `state`."""
        step, checks, scores, self.pooled, *values = state
        self.history = dict(zip(checks.tolist(), scores, strict=True))
        self.weights, values = values[: len(self.weights)], values[len(self.weights) :]
        for variable, value in zip(self.trainer.variables, values, strict=True):
            variable.assign(value)
        return int(step)


def train(
    model: AdaptiveDDN,
    recipe: Recipe,
    windows: Iterator[Rows],
    held_out: Rows,
    rng: np.random.Generator,
    verbose: bool,
    backup_dir: str | Path | None,
) -> Checkpoints:
    """Leaves the best checkpoints in `model`, whose members are ordered by kind and then by fold.

    `windows` is endless. Each is the whole of the training rows, or a random part of them.
    """
    first, backup = next(windows), None
    if backup_dir:
        definition = [repr(recipe), model.architecture(), *model.get_weights(), *tree.flatten([first, held_out])]
        backup = Backup(backup_dir, definition)
    interval = STEPS_PER_CALL * -(-recipe.steps // (MAX_CHECKS * STEPS_PER_CALL))
    with borrow_trainer(model, recipe) as trainer:
        checkpoints = Checkpoints(trainer, recipe, held_out)
        step = checkpoints.restore(saved) if backup and (saved := backup.load()) else 0
        batches = islice(_batches(chain([first], windows), recipe, rng), step // STEPS_PER_CALL, None)
        label, style = "Resuming" if step else "Training", {"unit": "step", "leave": False, "mininterval": 0.5}
        with tqdm(total=recipe.steps, initial=step, desc=label, disable=not verbose, **style) as bar:
            while step < recipe.steps and max(checkpoints.history) - checkpoints.last_gain() <= PATIENCE * recipe.steps:
                trainer.take_steps(next(batches))
                step += STEPS_PER_CALL
                bar.update(STEPS_PER_CALL)
                if step % interval == 0 or step == recipe.steps:
                    checkpoints.check(step)
                if backup:
                    backup.save_if_due(lambda step=step: checkpoints.state(step))  # type: ignore[misc]
    model.set_weights(checkpoints.weights)
    if backup:
        backup.remove()
    return checkpoints


def _batches(windows: Iterator[Rows], recipe: Recipe, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """Stacks of batches. A row's weight sets how often it comes up, so heavy rows add no noise."""
    needed = STEPS_PER_CALL * recipe.batch_size
    for rows in windows:
        cumulative, size = np.cumsum(rows.weights) / rows.weights.sum(), len(rows.weights)
        epochs = np.searchsorted(cumulative[:-1], (np.arange(size) + rng.random((-(-needed // size), 1))) / size)
        order = rng.permuted(epochs, axis=1).ravel()
        for index in order[: len(order) // needed * needed].reshape(-1, STEPS_PER_CALL, recipe.batch_size):
            mask = np.tile(rows.mask[index], len(recipe.kinds)).astype("float32")
            yield Scaled(rows.x[index]), Targets(rows.targets.low[index], rows.targets.high[index]), mask
