"""Trains the one network that is kept, the *student*, on made-up rows that the teachers have labelled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ddn_keras.data.encoding import Encoding
from ddn_keras.data.reader import Scaled, take_rows
from ddn_keras.distributions.families.observed import POINT_WIDTH, Interval, Latents
from ddn_keras.distributions.observations import Targets
from ddn_keras.ensemble.mixing import Mixer
from ddn_keras.ensemble.recipes import STEPS_PER_CALL, Recipe
from ddn_keras.ensemble.teachers import Teachers
from ddn_keras.ensemble.thinning import other_exposures
from ddn_keras.ensemble.trainer import borrow_trainer
from ddn_keras.ensemble.training import Session
from ddn_keras.layers import DensityHead
from ddn_keras.models import AdaptiveDDN, held_out

PASSES = 12  # over each labelled row: labelling one costs as much as several steps on it
LESSON_ROWS = 32_768
LESSON_CELLS = 2**24
EXPOSURE_ROUNDS = 6  # of the teachers' draws for each row, as sums need many independent ones

Lesson = tuple[np.ndarray, Latents]


@dataclass
class Lessons:
    """`head` is any head with the student's links."""

    teachers: Teachers
    folds: int
    mixer: Mixer
    encoding: Encoding
    head: DensityHead
    rng: np.random.Generator

    def make(self, size: int) -> tuple[Lesson, int]:
        """Also how many passes it is good for."""
        if self.encoding.exposure:
            return self._at_other_exposures(max(size // EXPOSURE_ROUNDS, 1)), 1
        x, latents = self._unlabelled(size)
        points = self.teachers.draw(x, latents, self.folds, self.rng)
        width = np.full_like(points, POINT_WIDTH)
        seen = Interval(points, points, width, -np.log(width), width > 0)
        return (x, latents._replace(seen=seen, grid_weights=np.ones_like(latents.known))), PASSES

    def _unlabelled(self, size: int) -> Lesson:
        values, targets = self.mixer.make(size)
        targets = targets.astype("float32")
        return self.encoding.features(values), held_out.to_latents(self.head, Targets(targets, targets))

    def _at_other_exposures(self, size: int) -> Lesson:
        x, latents = self._unlabelled(size)
        points = [self.teachers.draw(x, latents, self.folds, self.rng) for _ in range(EXPOSURE_ROUNDS)]
        draws = held_out.observe(self.head, np.concatenate(points, axis=-1))[:, 0].astype(float)
        is_whole = bool(self.head.supports[0].resolution)
        ratios, sums = other_exposures(draws, PASSES * EXPOSURE_ROUNDS, is_whole, self.rng)
        x = np.repeat(x, ratios.shape[1], axis=0)
        x[:, -1] += np.log(ratios.ravel())
        sums = sums.reshape(-1, 1).astype("float32")
        means = (ratios * draws.mean(axis=1, keepdims=True)).reshape(-1, 1).astype("float32")
        return x, held_out.to_latents(self.head, Targets(sums, sums))._replace(means=means)


def distil(student: AdaptiveDDN, recipe: Recipe, lessons: Lessons, session: Session) -> None:
    batches = _batches(lessons, recipe, student.input.shape[1])
    with borrow_trainer(student, recipe) as trainer, session.progress("Distilling", recipe.steps) as bar:
        for _ in range(recipe.steps // STEPS_PER_CALL):
            trainer.take_steps(next(batches))
            bar.update(STEPS_PER_CALL)
        student.set_weights([np.asarray(weight) for weight in trainer.averaged_state()])


def _batches(lessons: Lessons, recipe: Recipe, num_features: int) -> Iterator[tuple[Scaled, Latents, np.ndarray]]:
    """Stacks of batches, from as few lessons of equal size as the limits on memory allow."""
    shape = (STEPS_PER_CALL, recipe.batch_size)
    rows = recipe.steps * recipe.batch_size // PASSES
    most = min(LESSON_ROWS, LESSON_CELLS // (num_features + 64 * lessons.head.num_targets))
    size = -(-rows // -(-rows // most)) + EXPOSURE_ROUNDS
    while True:
        (x, latents), passes = lessons.make(size)
        order = np.concatenate([lessons.rng.permutation(len(x)) for _ in range(passes)])
        for index in np.resize(order, (-(-len(order) // np.prod(shape)), *shape)):
            yield Scaled(x[index]), take_rows(latents, index), np.ones((*shape, 1), "float32")
