"""Bishop's mixture density network."""

import keras
import numpy as np
from keras import ops

from ddn_keras.baselines.baseline import MIN_SCALE, Baseline
from ddn_keras.data.streams import Data
from ddn_keras.distributions.families.joint import Family
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers.arguments import positive_int
from ddn_keras.models.graph import Options


@keras.saving.register_keras_serializable("ddn_keras")
class MDN(Baseline):
    """A mixture of `num_components` Gaussians, each with a diagonal covariance."""

    def __init__(
        self, num_features: int | None = None, num_targets: int = 1, num_components: int = 20, **kwargs: Data
    ) -> None:
        positive_int("num_components", num_components, 256)
        super().__init__(num_features, num_targets, {"num_components": num_components}, **kwargs)
        self.num_components = self.point_cost = num_components

    @classmethod
    def num_parameters(cls, num_targets: int, options: Options) -> int:
        return options["num_components"] * (1 + 2 * num_targets)

    def family(self, outputs: Tensor, variance: Tensor = None) -> Family:
        from ddn_keras.baselines.flows import GaussianMixture

        d = self.num_targets
        values = ops.transpose(ops.reshape(outputs, (-1, self.num_components, 1, 1 + 2 * d)), (1, 0, 2, 3))
        scale = MIN_SCALE + ops.exp(ops.minimum(values[..., 1 + d :] + float(np.log(0.3)), 10.0))
        mixture = GaussianMixture(ops.log_softmax(values[..., 0], axis=0), values[..., 1 : 1 + d], scale)
        return mixture.marginal(0) if d == 1 else mixture
