"""A compiled copy of an ensemble that takes many training steps in one call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import cachetools
import keras
import numpy as np
from keras import tree

from ddn_keras.distributions.runner import snapshot
from ddn_keras.distributions.tensors import Tensor, Tensors
from ddn_keras.ensemble.optimizer import MemberAdam
from ddn_keras.ensemble.recipes import Recipe
from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.held_out import Examiner

USES_XLA = True  # without it, TensorFlow takes five times as long over a step


class Trainer:
    """Runs the model's own `train_step`, but not through `fit`, which on TensorFlow enters XLA afresh for
    each step: that doubles the time of a step this small."""

    def __init__(self, like: AdaptiveDDN, folds: int) -> None:
        self.model = model = like.blank_copy()
        model.compile(MemberAdam(like.members), auto_scale_loss=False)
        model.optimizer.build(model.trainable_variables)
        self.variables = model.variables + model.optimizer.variables
        self.take_steps = (_loop_on_jax if keras.backend.backend() == "jax" else _loop_on_tensorflow)(model)
        self.examiner = Examiner(model, folds, jit_compile=USES_XLA)

    def averaged_state(self) -> list[Tensor]:
        optimizer = self.model.optimizer
        values = optimizer.unpack(np.array(optimizer.averages), np)
        averages = dict(zip(map(id, self.model.trainable_variables), values, strict=True))
        return snapshot([averages.get(id(weight), weight) for weight in self.model.weights])


_IDLE: cachetools.LRUCache[tuple[str, int], Trainer] = cachetools.LRUCache(12)
_LOCK = threading.Lock()


@contextmanager
def borrow_trainer(like: AdaptiveDDN, recipe: Recipe) -> Iterator[Trainer]:
    """A trainer in the state of `like`. Compiling takes longer than a small fit, so the last few are kept."""
    folds = like.members // len(recipe.kinds)
    key = (like.architecture(with_supports=False), folds)
    with _LOCK:
        trainer = _IDLE.pop(key, None)
    trainer = trainer or Trainer(like, folds)
    for copy, variable in zip(trainer.model.variables, like.variables, strict=True):
        copy.assign(np.array(variable))
    rates, decays = (recipe.per_member(setting, folds) for setting in ("learning_rate", "weight_decay"))
    trainer.model.optimizer.restart(rates, decays, recipe.steps)
    yield trainer
    with _LOCK:
        _IDLE[key] = trainer


def _loop_on_tensorflow(model: keras.Model) -> Callable[[Tensors], None]:
    import tensorflow as tf

    def loop(batches: Tensors) -> None:
        def step(i: Tensor) -> list[Tensor]:
            model.train_step(tree.map_structure(lambda stacked: stacked[i], batches))
            return [i + 1]

        tf.while_loop(lambda i: i < tree.flatten(batches)[0].shape[0], step, [0])

    return tf.function(loop, jit_compile=USES_XLA, autograph=False)


def _loop_on_jax(model: keras.Model) -> Callable[[Tensors], None]:
    import jax

    variables = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    scan = jax.jit(lambda state, batches: jax.lax.scan(lambda *args: model.train_step(*args)[::-1], state, batches)[0])

    def loop(batches: Tensors) -> None:
        state = scan(tuple([variable.value for variable in group] for group in variables), batches)
        for variable, value in zip(tree.flatten(variables), tree.flatten(state), strict=True):
            variable.assign(value)

    return loop
