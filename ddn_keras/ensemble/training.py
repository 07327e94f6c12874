"""Trains every kind of member on every fold at once, keeping each kind's best checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
from keras import tree
from tqdm.auto import tqdm

from ddn_keras.data.reader import Scaled, take_rows
from ddn_keras.distributions.families.observed import Latents
from ddn_keras.ensemble.backup import Backup
from ddn_keras.ensemble.folds import Folds, Rows
from ddn_keras.ensemble.recipes import STEPS_PER_CALL, Recipe
from ddn_keras.ensemble.trainer import Trainer, borrow_trainer
from ddn_keras.models import AdaptiveDDN, held_out
from ddn_keras.models.held_out import Examiner, Observe, Questions

MAX_CHECKS = 12
STACKS_AT_ONCE = 6  # whose targets are prepared together
PATIENCE = 0.4  # of the steps: stop once no kind has improved for this long


@dataclass
class Session:
    """How a fit runs, as opposed to what it computes."""

    rng: np.random.Generator
    verbose: bool
    backup_dir: str | Path | None
    backup: Backup | None = None

    def progress(self, label: str, total: int, done: int = 0) -> tqdm:
        style = {"unit": "step", "leave": False, "mininterval": 0.5}
        return tqdm(desc=label, total=total, initial=done, disable=not self.verbose, **style)


class Checkpoints:
    """Each kind's weights from the check at which its folds predicted best."""

    def __init__(self, trainer: Trainer, checked: Questions, observe: Observe | None) -> None:
        self.observe = observe
        self.trainer = trainer
        self.checked = checked
        self.weights = trainer.model.get_weights()
        self.steps: list[int] = []
        self.scores: list[np.ndarray] = []
        self.log_likelihoods: list[np.ndarray] = []
        self.check(0)

    def check(self, step: int) -> None:
        state = self.trainer.averaged_state()
        answers = self.trainer.examiner.ask(state, self.checked)
        scores = held_out.score_kinds(answers, self.checked, self.observe)
        improved = np.repeat(scores > np.max([*self.scores, scores - np.inf], axis=0), self.trainer.examiner.folds)
        own = set(map(id, self.trainer.model.member_weights()))
        for variable, kept, new in zip(self.trainer.model.weights, self.weights, state, strict=True):
            if id(variable) in own:
                kept[improved] = np.asarray(new)[improved]
        self.steps.append(step)
        self.scores.append(scores)
        self.log_likelihoods.append(held_out.log_likelihood(answers, self.checked))

    def steps_without_gain(self) -> int:
        return self.steps[-1] - self.steps[np.argmax(self.scores, axis=0).max()]

    def history(self, recipe: Recipe) -> pd.DataFrame:
        names = [kind.name for kind in recipe.kinds]
        return pd.DataFrame(-np.array(self.log_likelihoods), self.steps, names).rename_axis(
            index="step", columns="kind"
        )

    def state(self, step: int) -> list[np.ndarray]:
        """All that training needs to go on from `step`."""
        own = [step, self.steps, self.scores, self.log_likelihoods, *self.weights]
        return [np.array(value) for value in own + self.trainer.variables]

    def restore(self, state: list[np.ndarray]) -> int:
        """The inverse of `state`."""
        step, steps, scores, log_likelihoods, *values = state
        self.steps = steps.tolist()
        self.scores = list(scores)
        self.log_likelihoods = list(log_likelihoods)
        self.weights = values[: len(self.weights)]
        for variable, value in zip(self.trainer.variables, values[len(self.weights) :], strict=True):
            variable.assign(value)
        return int(step)


def train(
    model: AdaptiveDDN,
    recipe: Recipe,
    folds: Folds,
    windows: Iterator[Rows],
    checked: Questions,
    observe: Observe | None,
    session: Session,
) -> tuple[Examiner, pd.DataFrame]:
    """Leaves the best checkpoints in `model`. Returns an examiner for it, and each kind's held-out NLL by step."""
    first = next(windows)
    backup = None
    if session.backup_dir:
        definition = [repr(recipe), model.architecture(), *model.get_weights(), *tree.flatten([first, checked])]
        backup = session.backup = Backup(session.backup_dir, definition)
    interval = STEPS_PER_CALL * -(-recipe.steps // (MAX_CHECKS * STEPS_PER_CALL))
    with borrow_trainer(model, recipe) as trainer:
        checkpoints = Checkpoints(trainer, checked, observe)
        step = checkpoints.restore(saved) if backup and (saved := backup.load()) else 0
        batches = _batches(chain([first], windows), model, recipe, folds, session.rng)
        batches = islice(batches, step // STEPS_PER_CALL, None)
        with session.progress("Resuming" if step else "Training", recipe.steps, step) as bar:
            while step < recipe.steps and checkpoints.steps_without_gain() <= PATIENCE * recipe.steps:
                trainer.take_steps(next(batches))
                step += STEPS_PER_CALL
                bar.update(STEPS_PER_CALL)
                if step % interval == 0 or step == recipe.steps:
                    checkpoints.check(step)
                if backup:
                    backup.save_if_due(partial(checkpoints.state, step))
    model.set_weights(checkpoints.weights)
    return trainer.examiner, checkpoints.history(recipe)


def _batches(
    windows: Iterator[Rows], model: AdaptiveDDN, recipe: Recipe, folds: Folds, rng: np.random.Generator
) -> Iterator[tuple[Scaled, Latents, np.ndarray]]:
    """Stacks of batches. A row's weight sets how often it comes up, so heavy rows add no noise."""
    shape = (STEPS_PER_CALL, recipe.batch_size)
    needed = STACKS_AT_ONCE * STEPS_PER_CALL * recipe.batch_size
    scalings = model.scalings()
    for rows in windows:
        size = len(rows.x)
        cumulative = np.cumsum(rows.labels.weights) / rows.labels.weights.sum()
        epochs = np.searchsorted(cumulative[:-1], (np.arange(size) + rng.random((-(-needed // size), 1))) / size)
        order = rng.permuted(epochs, axis=1).ravel()
        latents = held_out.to_latents(model.head, rows.labels.take(order).scaled(scalings), rng)
        trains_on = folds.trains_on(rows)
        for places in np.arange(len(order) - len(order) % np.prod(shape)).reshape(-1, *shape):
            index = order[places]
            mask = np.tile(trains_on[index], len(recipe.kinds)).astype("float32")
            yield Scaled(rows.x[index]), take_rows(latents, places), mask
