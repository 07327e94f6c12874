"""The paper's variational layer."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import Shape, fan_in_uniform, member_axis, positive_int


@keras.saving.register_keras_serializable("ddn_keras")
class VariationalBottleneck(keras.Layer):
    """Projects to a Gaussian `q(z | x)`, and returns a draw from it in training and its mean otherwise.

    It adds `beta * KL(q || N(0, I))`, averaged over the batch, to the model's losses. The term is added
    with one entry a row, which Keras sums, so that a model can weight it by row.

    Args:
        latent_dim: the size of `z`.
        beta: the weight of the KL term, or one for each member. `layer.beta` is a variable.
        members: see `ddn_keras.layers`.
        initial_sigma: the noise's standard deviation before training.
        seed: makes the noise repeatable.
    """

    def __init__(
        self,
        latent_dim: int,
        beta: float | Sequence[float] = 0.01,
        members: int | None = None,
        initial_sigma: float = 1.0,
        seed: int | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(**kwargs)
        self.latent_dim = positive_int("latent_dim", latent_dim)
        self.members = members
        self.initial_sigma = initial_sigma
        self.seed = seed
        values = np.asarray(beta, "float32")
        if values.shape not in ((), member_axis(members)) or not np.all(np.isfinite(values) & (values >= 0)):
            raise ValueError(f"`beta` must be a number from 0 up, or one for each member. Received: beta={beta}.")
        values = np.broadcast_to(values, member_axis(members))
        self.beta = self.add_weight(values.shape, "zeros", "float32", trainable=False, autocast=False, name="beta")
        self.beta.assign(values)
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: Shape) -> None:
        leading, size = member_axis(self.members), input_shape[-1]
        shape = (*leading, size, 2 * self.latent_dim)
        self.kernel = self.add_weight(shape, fan_in_uniform(size, 0.5), name="kernel")
        self.bias = self.add_weight((*leading, 1, 2 * self.latent_dim), "zeros", name="bias")

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        z, penalty = self.encode(inputs, training)
        rows = ops.cast(ops.size(penalty), "float32") / (self.members or 1)
        self.add_loss(penalty / rows)
        return z

    def encode(self, inputs: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """`z`, and `beta * KL` for each row."""
        kernel, columns, bias = (ops.swapaxes(value, -1, -2) for value in (self.kernel, inputs, self.bias))
        mean, log_sigma = ops.split(ops.matmul(kernel, columns) + bias, 2, axis=-2)  # rows last, which vectorises
        log_sigma = ops.minimum(log_sigma + float(np.log(self.initial_sigma)), 5.0)
        mu, log_sd = ops.cast(mean, "float32"), ops.cast(log_sigma, "float32")
        terms = ops.square(mu) + ops.exp(2 * log_sd) - 1 - 2 * log_sd
        kl = ops.sum(ops.where(terms > 0, terms, 0.0), axis=-2) / 2  # see `weighted_sum`
        if training:  # members share one draw: on a CPU, drawing costs more than the layer's product
            shape = ops.shape(mean)[len(member_axis(self.members)) :]
            mean += ops.exp(log_sigma) * keras.random.normal(shape, dtype=mean.dtype, seed=self.seed_generator)
        return ops.swapaxes(mean, -1, -2), ops.expand_dims(self.beta, -1) * kl

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        rows = input_shape[:-1] if self.members is None else (self.members, input_shape[-2])
        return (*rows, self.latent_dim)

    def get_config(self) -> dict[str, object]:
        beta = np.array(self.beta).tolist()
        own = {"latent_dim": self.latent_dim, "beta": beta, "members": self.members, "seed": self.seed}
        return super().get_config() | own | {"initial_sigma": self.initial_sigma}
