"""A compiled copy of an ensemble that takes many training steps in one call."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cachetools
import keras
import numpy as np
from keras import ops, tree

from ddn_keras.data.inputs import Scaled, Targets
from ddn_keras.distributions.runner import Runner, snapshot
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.ensemble.optimizer import MemberAdam
from ddn_keras.ensemble.recipes import Recipe
from ddn_keras.ensemble.stacking import LOG_WIDENINGS
from ddn_keras.models import AdaptiveDDN

_IDLE: Any = cachetools.LRUCache(4)
_LOCK = threading.Lock()


class Trainer:
    """Runs the model's own `train_step`, but not through `fit`, which on TensorFlow enters XLA afresh for
    each step: that doubles the time of a step this small."""

    def __init__(self, like: AdaptiveDDN) -> None:
        self.model = model = AdaptiveDDN.from_config(like.get_config())
        model.compile(MemberAdam(like.members), auto_scale_loss=False)
        model.optimizer.build(model.trainable_variables)
        self.variables = model.variables + model.optimizer.variables
        self.take_steps = (_loop_on_jax if keras.backend.backend() == "jax" else _loop_on_tensorflow)(model)
        self.runner = Runner(self._score, model.weights, True, 1024 * like.members * like.num_targets)

    def averaged_state(self) -> list[Tensor]:
        model = self.model
        averages = dict(
            zip(map(id, model.trainable_variables), model.optimizer.unpack(model.optimizer.averages), strict=True)
        )
        return snapshot([averages.get(id(weight), weight) for weight in model.weights])

    def scores(self, state: list[Tensor], x: np.ndarray, targets: Targets) -> np.ndarray:
        """Log-likelihoods at each widening: `(rows, widenings, members, targets)`."""
        return self.runner.run("scores", lambda scores: scores, state, (Scaled(x), targets))

    def _score(self, rows: tuple[Scaled, Targets]) -> Tensor:
        outputs = ops.cast(self.model(rows[0], training=False), "float32")
        widenings = self.model.log_widening[:, None, :, None] + constant(LOG_WIDENINGS)
        latent, seen, _ = self.model.teacher_forced(outputs, rows[1], False, widenings)
        return ops.transpose(latent.log_mass(seen.low, seen.high, seen.width) + seen.log_factor, (1, 3, 0, 2))


@contextmanager
def borrow_trainer(like: AdaptiveDDN, recipe: Recipe) -> Iterator[Trainer]:
    """A trainer in the state of `like`. Compiling takes longer than a small fit, so the last few are kept."""
    with _LOCK:
        trainer = _IDLE.pop(like.architecture(), None)
    trainer = trainer or Trainer(like)
    for copy, variable in zip(trainer.model.variables, like.variables, strict=True):
        copy.assign(np.array(variable))
    trainer.model.optimizer.restart(recipe.per_member("learning_rate"), recipe.per_member("weight_decay"), recipe.steps)
    yield trainer
    with _LOCK:
        _IDLE[like.architecture()] = trainer


def _loop_on_tensorflow(model: keras.Model) -> Callable[[Any], None]:
    import tensorflow as tf

    def loop(batches: Any) -> None:
        def step(i: Tensor) -> list[Tensor]:
            model.train_step(tree.map_structure(lambda stacked: stacked[i], batches))
            return [i + 1]

        tf.while_loop(lambda i: i < tree.flatten(batches)[0].shape[0], step, [0])

    return tf.function(loop, jit_compile=True, autograph=False)


def _loop_on_jax(model: keras.Model) -> Callable[[Any], None]:
    import jax

    variables = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )
    scan = jax.jit(lambda state, batches: jax.lax.scan(lambda *args: model.train_step(*args)[::-1], state, batches)[0])

    def loop(batches: Any) -> None:
        state = scan(tuple([variable.value for variable in group] for group in variables), batches)
        for variable, value in zip(tree.flatten(variables), tree.flatten(state), strict=True):
            variable.assign(value)

    return loop
