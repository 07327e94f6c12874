"""Keeps `fit` honest however long it trains: each member leaves out some rows, and is checked on them."""

from dataclasses import dataclass
from functools import partial

import keras
import numpy as np

from ddn_keras.data import copies
from ddn_keras.data.reader import Features
from ddn_keras.data.summary import Summary, hash_batch
from ddn_keras.distributions.observations import Labels
from ddn_keras.distributions.runner import snapshot
from ddn_keras.models import held_out, runners
from ddn_keras.models.balance import balance
from ddn_keras.models.held_out import Examiner, Questions
from ddn_keras.models.raw_data import RawDataModel

MIN_ROWS = 10  # held out in all: fewer say nothing
MAX_ROWS = 2_048
CHECK_GROWTH = 1.15  # each check comes this many times later than the last, so a long fit spends little on them
AVERAGED_SHARE = 0.15  # the checked weights are a moving average over about this share of the steps so far


@dataclass
class Lottery:
    """Assigns rows to parts by their content, so that a stream's order and a row's copies make no difference.

    Attributes:
        shared_targets: the sorted hashes of the targets that rows with different features have. Any other target
            names its row alone, so the row stays in its part even if its features are augmented.
        common_rows: the sorted hashes of the rows that are equal by chance. All members train on them: leaving one
            out would leave out the outcome itself.
    """

    share: float
    shared_targets: np.ndarray
    common_rows: np.ndarray

    @classmethod
    def fit(cls, share: float, hashes: np.ndarray) -> "Lottery":
        targets, counts = np.unique(np.unique(hashes, axis=0)[:, 1], return_counts=True)
        common = copies.join(*hashes.T)[copies.equal_by_chance(*hashes.T)]
        return cls(share, targets[counts > 1], np.unique(common))

    def parts(self, hashes: np.ndarray) -> np.ndarray:
        """Each row's part, or -1."""
        whole = copies.join(*hashes.T)
        lots = np.where(_is_among(hashes[:, 1], self.shared_targets), whole, hashes[:, 1])
        return np.where(_is_among(whole, self.common_rows), -1, (lots / 2.0**64 / self.share).astype(int))


class SelfCheck(keras.callbacks.Callback):
    """Widens the answers as training goes on, and at the end restores the weights that predicted best."""

    def __init__(self, lottery: Lottery, own_parts: np.ndarray, training: Questions, checked: Questions) -> None:
        super().__init__()
        self.lottery = lottery
        self.own_parts = own_parts
        self.training = training
        self.checked = checked

    @classmethod
    def plan(cls, model: RawDataModel, summary: Summary, share: float) -> "SelfCheck | None":
        if not share or not summary.whole_rows:
            return None
        features, labels = summary.whole_rows
        reader = model.reader()
        hashes = hash_batch(features, labels)
        lottery = Lottery.fit(share, summary.hashes)
        count = 1 if model.encoder else int(1 / share)  # a shared encoder would show every row to every member
        own_parts = np.arange(model.members) % count
        rng = np.random.default_rng(0)
        parts = lottery.parts(hashes)
        units = np.where(parts < 0, np.arange(len(parts), dtype="uint64"), copies.join(*hashes.T))
        parts = np.where(parts < 0, (rng.random(len(parts)) / share).astype(int), parts)
        rows, folds = rng.permutation(np.argwhere(parts[:, None] == own_parts))[:MAX_ROWS].T
        if len(np.unique(units[rows])) < MIN_ROWS:
            return None
        latents = held_out.to_latents(model.head, labels.scaled(reader.scalings), rng)
        training = Questions(reader.scale_features(features), latents, labels.weights, parts)
        weights = held_out.effective_weights(labels.weights[rows], units[rows])
        checked = training.take(rows)._replace(weights=weights, folds=folds)
        return cls(lottery, own_parts, training, checked)

    def member_mask(self, features: Features, labels: Labels) -> np.ndarray:
        return self.lottery.parts(hash_batch(features, labels))[:, None] != self.own_parts

    def on_train_begin(self, logs: dict | None = None) -> None:
        model = self.model
        key = f"examiner, {model.jit_compile}"
        self.examiner = runners.shared(model, key, lambda own: Examiner(own, own.members, model.jit_compile))
        self.first_step = self.last_step = self._steps()
        self.next_check = float(self.first_step)
        self.average = [np.array(variable) for variable in model.weights]
        self.best_score = -np.inf

    def on_epoch_end(self, epoch: int, logs: dict | None = None) -> None:
        steps = self._steps()
        memory = np.exp(-(steps - self.last_step) / (AVERAGED_SHARE * (steps - self.first_step) + 1e-9))
        self.last_step = steps
        for variable, mean in zip(self.model.weights, self.average, strict=True):
            mean[...] = memory * mean + (1 - memory) * np.array(variable) if variable.trainable else np.array(variable)
        if steps >= self.next_check:
            self._check()

    def on_train_end(self, logs: dict | None = None) -> None:
        if self.last_step == self.first_step:
            return
        if self.checked_step < self.last_step:
            self._check()
        if self.best_score > -np.inf:
            self.model.set_weights(self.best)
            if not self.model.censored:  # else the total is not known
                balance(self.model, self.training, np.random.default_rng(0))

    def _check(self) -> None:
        head = self.model.head
        position = next(i for i, variable in enumerate(self.model.weights) if variable is head.log_widening)
        weights = [np.copy(mean) for mean in self.average]
        weights[position][:] = 0
        answers = self.examiner.ask(snapshot(weights), self.checked)
        weights[position][:] = held_out.log_widening_at(held_out.best_widenings(answers, self.checked))
        head.log_widening.assign(weights[position])
        observe = None if self.model.censored else partial(held_out.observe, head)
        score = held_out.score_kinds(answers, self.checked, observe)[0]
        if score > self.best_score:
            self.best_score = score
            self.best = weights
        self.checked_step = self.last_step
        self.next_check = self.first_step + CHECK_GROWTH * (self.last_step - self.first_step)

    def _steps(self) -> int:
        return int(np.array(self.model.optimizer.iterations))


def _is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.searchsorted(ordered, values, "left") < np.searchsorted(ordered, values, "right")
