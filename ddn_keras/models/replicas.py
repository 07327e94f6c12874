"""Keeps a loss the same when a `tf.distribute` strategy divides each batch among replicas.

JAX needs none of this: there, one program sees the whole batch.
"""

import keras
from keras import ops

from ddn_keras.distributions.tensors import TINY, Tensor


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Along the last axis, such that the replicas' results average to the whole batch's."""
    total = ops.sum(weights, axis=-1)
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if tf.distribute.has_strategy() and (replica := tf.distribute.get_replica_context()):
            total = replica.all_reduce("MEAN", total)
    return ops.sum(values * weights, axis=-1) / ops.maximum(total, TINY)


def own_share(loss: Tensor) -> Tensor:
    """The replicas' gradients are summed. Keras's reduction of a loss divides it among them."""
    loss = ops.reshape(loss, (1,))
    return _AsItIs(name="total", dtype="float32")(loss, loss)


class _AsItIs(keras.losses.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred
