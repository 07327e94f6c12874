"""The paper's partition layer: one set of logits, read at several resolutions."""

from collections.abc import Iterator

import keras
from keras import ops

from ddn_keras.distributions.tensors import Tensor, safe_log, weighted_sum
from ddn_keras.layers.arguments import Shape, positive_int


@keras.saving.register_keras_serializable("ddn_keras")
class MultiscaleSoftmaxHead(keras.Layer):
    """Turns logits into the log-probabilities of the finest bins, and scores them at every scale.

    Each coarser scale halves the bins by averaging neighbouring logits. In a model of your own, compile
    with `loss=head.loss()` and train on the index of each row's finest bin.

    Args:
        num_scales: how many resolutions, the finest included.
        rank: how many trailing axes are bins: 1, or 2 for a grid.
    """

    def __init__(self, num_scales: int = 8, rank: int = 1, **kwargs: object) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # also under mixed precision
        self.num_scales = positive_int("num_scales", num_scales)
        self.rank = positive_int("rank", rank, limit=2)
        self.axes = tuple(range(-self.rank - 1, -1))  # of the bins, once the rows are last

    def build(self, input_shape: Shape) -> None:
        bins = tuple(input_shape[-self.rank :])
        if any(size % 2 ** (self.num_scales - 1) for size in bins):
            raise ValueError(
                f"`num_scales={self.num_scales}` needs a number of bins that {2 ** (self.num_scales - 1)} "
                f"divides. Received: {bins}."
            )

    def call(self, inputs: Tensor) -> Tensor:
        return self._bins_last(self._normalize(self._rows_last(inputs)))

    def scales(self, logits: Tensor) -> list[Tensor]:
        """The log-probabilities at every scale, finest first. The layer's output serves as `logits` too."""
        return [self._bins_last(self._normalize(pooled)) for pooled in self._pyramid(logits, 0.5**self.rank)]

    def log_likelihoods(self, logits: Tensor, shares: Tensor) -> list[Tensor]:
        """At every scale, the log of the bins' probabilities averaged with `shares`: one-hot for an exact value."""
        results = []
        for pooled, share in zip(self._pyramid(logits, 0.5**self.rank), self._pyramid(shares, 1.0), strict=True):
            odds = ops.exp(pooled - ops.stop_gradient(ops.max(pooled, axis=self.axes, keepdims=True)))
            results.append(safe_log(weighted_sum(share, odds, self.axes)) - ops.log(ops.sum(odds, axis=self.axes)))
        return results

    def summed_scales(self, log_masses: Tensor, shares: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The masses and the `shares` at every scale, with the rows last. Here a coarse bin's mass is its parts' sum.

        Averaging logits rewards too sharp a peak, at the cost of the tails. Sums keep every scale's score proper.
        """
        return zip(self._pyramid(ops.exp(log_masses), 1.0), self._pyramid(shares, 1.0), strict=True)

    def loss(self) -> keras.Loss:
        """`cross_entropy` as a Keras loss, which is saved with a model."""
        return MultiscaleCrossEntropy(self.num_scales, self.rank)

    def cross_entropy(self, bins: Tensor, outputs: Tensor) -> Tensor:
        """The paper's equation 4: the sum over scales of the cross-entropies. `bins` is `(batch, rank)`."""
        bins = ops.reshape(ops.cast(bins, "int32"), (-1, self.rank))
        hot = [ops.one_hot(bins[:, axis], outputs.shape[1 + axis]) for axis in range(self.rank)]
        shares = hot[0] if self.rank == 1 else hot[0][:, :, None] * hot[1][:, None, :]
        return -sum(self.log_likelihoods(outputs, shares))

    def _pyramid(self, values: Tensor, weight: float) -> Iterator[Tensor]:
        yield (values := self._rows_last(values))
        for _ in range(self.num_scales - 1):
            values = values[..., 0::2, :] + values[..., 1::2, :]  # far faster under XLA than a pooling operation
            if self.rank == 2:
                values = values[..., 0::2, :, :] + values[..., 1::2, :, :]
            yield (values := values * weight)

    def _normalize(self, logits: Tensor) -> Tensor:
        return logits - ops.logsumexp(logits, axis=self.axes, keepdims=True)

    def _rows_last(self, values: Tensor) -> Tensor:
        """As the blocks before it compute, so that XLA cancels the moves."""
        return ops.moveaxis(values, -self.rank - 1, -1)

    def _bins_last(self, values: Tensor) -> Tensor:
        return ops.moveaxis(values, -1, -self.rank - 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"num_scales": self.num_scales, "rank": self.rank}


@keras.saving.register_keras_serializable("ddn_keras")
class MultiscaleCrossEntropy(keras.Loss):
    def __init__(self, num_scales: int, rank: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.head = MultiscaleSoftmaxHead(num_scales, rank)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return self.head.cross_entropy(y_true, y_pred)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"num_scales": self.head.num_scales, "rank": self.head.rank}
