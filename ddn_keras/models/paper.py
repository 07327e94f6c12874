"""The Deconvolutional Density Network as the paper describes it."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers, ops

from ddn_keras.data.streams import Data
from ddn_keras.data.summary import Summary
from ddn_keras.distributions.families.histogram import Histogram, bin_index
from ddn_keras.distributions.families.joint import Family, Histogram2D
from ddn_keras.distributions.families.plateau import Plateau
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers import (
    MultiscaleSoftmaxHead,
    Standardize,
    UpsampleConvBlock1D,
    UpsampleConvBlock2D,
    VariationalBottleneck,
)
from ddn_keras.layers.arguments import positive_int
from ddn_keras.layers.bin_decoder import LATENT_CHANNELS, plan_upsampling
from ddn_keras.layers.density_head import RowLosses
from ddn_keras.models.density_model import DensityModel
from ddn_keras.models.graph import Network, Options
from ddn_keras.models.optimizer import SettlingAdamW

MARGIN = 0.1  # the grid reaches this share of the training targets' range past either end
MAX_BINS = 2**16  # in all
DEFAULTS: dict[int, Options] = {
    1: {"num_bins": 1024, "num_scales": 8, "filters": [32, 16], "beta": 0.03},
    2: {"num_bins": 64, "num_scales": 5, "filters": [16, 8], "beta": 0.3},
}


def encode(x: keras.KerasTensor, encoded: bool, options: Options) -> keras.KerasTensor:
    """The encoder and the variational layer, which the baselines share."""
    if not encoded:
        x = layers.Dense(positive_int("hidden_units", options["hidden_units"]), "leaky_relu", name="encoder")(x)
    if not options.get("variational", True):
        return layers.Dense(options["latent_dim"], "leaky_relu", name="bottleneck")(x)
    return VariationalBottleneck(options["latent_dim"], options["beta"], name="bottleneck")(x)


def deconvolve(z: keras.KerasTensor, bins: tuple[int, ...], filters: Sequence[int]) -> keras.KerasTensor:
    """The estimator of Figure 2: the latent vector as a small map, upsampled block by block to the bins' logits."""
    block = UpsampleConvBlock1D if len(bins) == 1 else UpsampleConvBlock2D
    side, factors = plan_upsampling(z.shape[-1], bins, len(filters) + 1)
    x = layers.Reshape((*[side] * len(bins), LATENT_CHANNELS))(z)
    for channels, factor in zip(filters, factors, strict=False):
        x = block(channels, factor)(x)
    return block(1, factors[-1], batch_norm=False, activation=None, gain=0.1)(x)


def connect_fully(z: keras.KerasTensor, bins: tuple[int, ...], filters: Sequence[int]) -> keras.KerasTensor:
    """The ablation with a dense layer in the place of each block."""
    x = z
    for depth in range(len(filters)):
        x = layers.Dense(z.shape[-1] * 4**depth, use_bias=False)(x)
        x = layers.BatchNormalization(momentum=0.9)(x)
        x = layers.LeakyReLU(0.2)(x)
    return layers.Dense(int(np.prod(bins)))(x)


ESTIMATORS = {"deconv": deconvolve, "dense": connect_fully}


class PaperModel(DensityModel):
    """A model of the paper's comparison: all are trained alike, and score the likelihood unless they say."""

    def __init__(self, num_features: int | None, num_targets: int, options: Options, **kwargs: Data) -> None:
        super().__init__(num_features, num_targets, options, **kwargs)
        self.target_scaler = Standardize(name="target_scaling")  # saved under this attribute's name
        self.target_scaler.build((None, num_targets))

    def default_optimizer(self, learning_rate: float | None) -> keras.Optimizer:
        return SettlingAdamW(0.5, learning_rate=learning_rate or 5e-3, global_clipnorm=10.0)

    def adapt_to(self, summary: Summary) -> None:
        """Puts the targets' range, with its margin, on `[-1, 1]`."""
        low = summary.labels.low.min(axis=0)
        high = summary.labels.high.max(axis=0)
        self.target_scaler.set_statistics((low + high) / 2, (high - low) * (0.5 + MARGIN))
        if self.feature_scaler:
            self.feature_scaler.set_statistics(summary.feature_mean, summary.feature_std)

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        log_prob = self.family(outputs).log_prob(targets.low if self.num_targets == 1 else targets.low[:, None])[:, 0]
        return RowLosses(-log_prob, log_prob - ops.sum(ops.log(self.target_scaler.terms[0, 1])))


@keras.saving.register_keras_serializable("ddn_keras")
class PaperDDN(PaperModel):
    """`build_ddn(preset="paper")`: a fixed grid of bins over the training targets' range.

    Args:
        hidden_units: the width of the encoder's one layer.
        latent_dim: the size of the variational layer: 4 channels at each of its positions.
        num_bins: for each target; 1024 for one and 64 for two. A power of two times the latent positions.
        filters: the channels of each block before the last: 32 and 16 for one target, 16 and 8 for two.
        num_scales: 8 for one target and 5 for two. 1 is the paper's single-scale ablation.
        beta: the weight of the KL term: 0.03 for one target and 0.3 for two.
        variational: `False` is the ablation with a dense layer in the variational layer's place.
        estimator: `"deconv"`, or `"dense"` for the ablation with fully connected layers.
    """

    def __init__(
        self,
        num_features: int | None = None,
        num_targets: int = 1,
        hidden_units: int = 100,
        latent_dim: int = 64,
        num_bins: int | None = None,
        filters: Sequence[int] | None = None,
        num_scales: int | None = None,
        beta: float | None = None,
        variational: bool = True,
        estimator: str = "deconv",
        **kwargs: Data,
    ) -> None:
        if estimator not in ESTIMATORS:
            raise ValueError(f'`estimator` must be "deconv" or "dense". Received: estimator={estimator!r}.')
        given = {
            "beta": beta,
            "num_bins": num_bins,
            "num_scales": num_scales,
            "filters": None if filters is None else list(filters),
        }
        options: Options = DEFAULTS.get(num_targets, {}) | {k: v for k, v in given.items() if v is not None}
        options |= {"hidden_units": hidden_units, "latent_dim": latent_dim}
        options |= {"variational": variational, "estimator": estimator}
        super().__init__(num_features, num_targets, options, **kwargs)
        self.grid = Plateau(options["num_bins"])
        self.point_cost = 1 if num_targets == 1 else self.grid.num_bins

    @classmethod
    def network(cls, features: keras.KerasTensor, num_targets: int, encoded: bool, options: Options) -> Network:
        bins = (positive_int("num_bins", options["num_bins"], round(MAX_BINS ** (1 / num_targets))),) * num_targets
        partition = MultiscaleSoftmaxHead(options["num_scales"], rank=num_targets, name="partition")
        z = encode(features, encoded, options)
        logits = ESTIMATORS[options["estimator"]](z, bins, options["filters"])
        return partition(layers.Reshape(bins)(logits)), {"partition": partition}

    def family(self, outputs: Tensor, variance: Tensor = None) -> Family:
        return (Histogram if self.num_targets == 1 else Histogram2D)(self.grid, outputs)

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        loss = self.parts["partition"].cross_entropy(bin_index(self.grid, targets.low, self.grid.num_bins), outputs)
        return super().row_losses(outputs, targets, training)._replace(loss=loss)
