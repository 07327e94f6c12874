"""The joint binary cross-entropy network of Li, Reich and Bondell."""

import keras
import numpy as np
from keras import ops

from ddn_keras.baselines.baseline import Baseline
from ddn_keras.data.streams import Data
from ddn_keras.distributions.families.histogram import Histogram, bin_index
from ddn_keras.distributions.families.plateau import Plateau
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.tensors import Tensor, constant
from ddn_keras.layers.arguments import positive_int
from ddn_keras.layers.density_head import RowLosses
from ddn_keras.models.graph import Options
from ddn_keras.models.paper import MAX_BINS


@keras.saving.register_keras_serializable("ddn_keras")
class JBCENN(Baseline):
    """A softmax over `num_bins` bins, cumulated, with a binary cross-entropy averaged over the cut points."""

    max_targets = 1
    needs_tensorflow = False

    def __init__(
        self,
        num_features: int | None = None,
        num_targets: int = 1,
        num_bins: int = 1024,
        beta: float = 1e-3,
        **kwargs: Data,
    ) -> None:
        if positive_int("num_bins", num_bins, MAX_BINS) < 16:
            raise ValueError(f"`num_bins` must be at least 16. Received: num_bins={num_bins}.")
        super().__init__(num_features, num_targets, {"num_bins": num_bins}, beta=beta, **kwargs)
        self.grid = Plateau(num_bins)

    @classmethod
    def num_parameters(cls, num_targets: int, options: Options) -> int:
        return options["num_bins"]

    def family(self, outputs: Tensor, variance: Tensor = None) -> Histogram:
        return Histogram(self.grid, ops.log_softmax(outputs))

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        cdf = ops.cumsum(ops.softmax(outputs), axis=-1)[:, :-1]
        index = ops.cast(bin_index(self.grid, targets.low, self.grid.num_bins), "float32")
        passed = ops.cast(index <= constant(np.arange(self.grid.num_bins - 1)), "float32")
        loss = ops.mean(ops.binary_crossentropy(passed, cdf), axis=-1)
        return super().row_losses(outputs, targets, training)._replace(loss=loss)
