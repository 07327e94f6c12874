"""The Deconvolutional Density Network as the paper describes it."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ddn_keras.data.inputs import Targets
from ddn_keras.data.summary import Summary
from ddn_keras.distributions.histogram import Histogram, bin_index
from ddn_keras.distributions.joint import Histogram2D
from ddn_keras.distributions.plateau import Plateau
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers import MultiscaleSoftmaxHead, UpsampleConvBlock1D, UpsampleConvBlock2D, VariationalBottleneck
from ddn_keras.layers.arguments import positive_int
from ddn_keras.models.density_model import DensityModel, RowLosses

MARGIN = 0.1  # the grid reaches this share of the training targets' range past either end
MAX_BINS = 2**16  # in all
DEFAULTS: dict[int, dict[str, Any]] = {
    1: {"num_bins": 1024, "num_scales": 8, "filters": [32, 16], "beta": 0.03},
    2: {"num_bins": 64, "num_scales": 5, "filters": [16, 8], "beta": 0.3},
}
LATENT_CHANNELS = 4


def encode(x: Any, encoded: bool, hidden_units: int, latent_dim: int, beta: float, variational: bool = True) -> Any:
    """The encoder and the variational layer, which the baselines share."""
    if not encoded:
        x = layers.Dense(positive_int("hidden_units", hidden_units), "leaky_relu", name="encoder")(x)
    if not variational:
        return layers.Dense(latent_dim, "leaky_relu", name="bottleneck")(x)
    return VariationalBottleneck(latent_dim, beta, name="bottleneck")(x)


class PaperModel(DensityModel):
    """A model of the paper's comparison: all are trained alike, and score the likelihood unless they say."""

    def default_optimizer(self, learning_rate: float | None) -> keras.Optimizer:
        schedule = keras.optimizers.schedules.InverseTimeDecay(learning_rate or 5e-3, 500, 1.0)
        return keras.optimizers.AdamW(schedule, weight_decay=0.5, global_clipnorm=10.0)

    def fit_scaling(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        """Puts the targets' range, with its margin, on `[-1, 1]`."""
        low, high = summary.targets.min(axis=0), summary.targets.max(axis=0)
        return (low + high) / 2, (high - low) * (0.5 + MARGIN)

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        log_prob = self.family(outputs).log_prob(targets.low if self.num_targets == 1 else targets.low[:, None])[:, 0]
        return RowLosses(-log_prob, log_prob - ops.sum(self.log_target_scales()))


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
        **kwargs: Any,
    ) -> None:
        if estimator not in ("deconv", "dense"):
            raise ValueError(f'`estimator` must be "deconv" or "dense". Received: estimator={estimator!r}.')
        given = {
            "beta": beta,
            "num_bins": num_bins,
            "num_scales": num_scales,
            "filters": None if filters is None else list(filters),
        }
        options: dict[str, Any] = DEFAULTS.get(num_targets, {}) | {k: v for k, v in given.items() if v is not None}
        options |= {"hidden_units": hidden_units, "latent_dim": latent_dim}
        options |= {"variational": variational, "estimator": estimator}
        super().__init__(num_features, num_targets, options, **kwargs)
        self.grid = Plateau(options["num_bins"])
        self.point_cost = 1 if num_targets == 1 else self.grid.num_bins

    @classmethod
    def network(cls, features: Any, num_targets: int, encoded: bool, **o: Any) -> tuple[Any, dict[str, Any]]:
        bins = (positive_int("num_bins", o["num_bins"], round(MAX_BINS ** (1 / num_targets))),) * num_targets
        x = encode(features, encoded, o["hidden_units"], o["latent_dim"], o["beta"], o["variational"])
        if o["estimator"] == "deconv":
            block = UpsampleConvBlock1D if num_targets == 1 else UpsampleConvBlock2D
            side, factors = plan_upsampling(o["latent_dim"], bins, len(o["filters"]) + 1)
            x = layers.Reshape((*[side] * num_targets, LATENT_CHANNELS))(x)
            for filters, factor in zip(o["filters"], factors, strict=False):
                x = block(filters, factor)(x)
            x = block(1, factors[-1], batch_norm=False, activation=None, gain=0.1)(x)
        else:
            for depth in range(len(o["filters"])):
                x = layers.Dense(o["latent_dim"] * 4**depth, use_bias=False)(x)
                x = layers.LeakyReLU(0.2)(layers.BatchNormalization(momentum=0.9)(x))
            x = layers.Dense(int(np.prod(bins)))(x)
        head = MultiscaleSoftmaxHead(o["num_scales"], rank=num_targets, name="partition")
        return head(layers.Reshape(bins)(x)), {"head": head}

    def family(self, outputs: Tensor) -> Any:
        return (Histogram if self.num_targets == 1 else Histogram2D)(self.grid, outputs)

    def row_losses(self, outputs: Tensor, targets: Targets, training: bool) -> RowLosses:
        loss = self.parts["head"].cross_entropy(bin_index(self.grid, targets.low, self.grid.num_bins), outputs)
        return super().row_losses(outputs, targets, training)._replace(loss=loss)


def plan_upsampling(latent_dim: int, bins: tuple[int, ...], num_blocks: int) -> tuple[int, list[int]]:
    """The latent map's side, and each block's factor: powers of two, as even as they can be, largest first."""
    rank = len(bins)
    side = round((positive_int("latent_dim", latent_dim) / LATENT_CHANNELS) ** (1 / rank))
    if side**rank * LATENT_CHANNELS != latent_dim:
        raise ValueError(
            f"`latent_dim` must be 4 times {'a square' if rank == 2 else 'a whole number'}. Received: {latent_dim}."
        )
    doublings = (bins[0] // side).bit_length() - 1
    if doublings < num_blocks or side << doublings != bins[0]:
        raise ValueError(
            f"`num_bins` must be the {side} latent positions times a power of two, and at least "
            f"{side << num_blocks} with {num_blocks} blocks. Received: num_bins={bins[0]}."
        )
    return side, [2 ** (doublings // num_blocks + (i < doublings % num_blocks)) for i in range(num_blocks)]
