"""Keeps a model behaving on several devices as it does on one.

The loss needs help on TensorFlow alone: on JAX, one program sees the whole batch.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras import ops

from ddn_keras.distributions.tensors import TINY, Tensor


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Along the last axis, such that the replicas' results average to the whole batch's."""
    return ops.sum(values * weights, axis=-1) / ops.maximum(_across(ops.sum(weights, axis=-1)), TINY)


def own_share(loss: Tensor) -> Tensor:
    """The replicas' gradients are summed. Keras's reduction of a loss divides it among them.

    It logs each replica's value by that replica's rows, so all take the whole batch's value.
    """
    value = ops.stop_gradient(loss)
    loss = ops.reshape(loss + (_across(value) - value), (1,))
    return _AsItIs(name="total", dtype="float32")(loss, loss)


@contextmanager
def alone() -> Iterator[None]:
    """For saving. Keras makes a scratch variable then, and on JAX would wait for every process to make it too."""
    distribution = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(distribution)


def _across(value: Tensor) -> Tensor:
    """The mean over the replicas."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if tf.distribute.has_strategy() and (replica := tf.distribute.get_replica_context()):
            return replica.all_reduce("MEAN", value)
    return value


class _AsItIs(keras.losses.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred
