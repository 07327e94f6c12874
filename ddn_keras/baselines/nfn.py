"""The normalising flow network of Trippe and Turner."""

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
class NFN(Baseline):
    """One affine flow and `num_flows` radial flows, which take the target to a standard normal."""

    def __init__(
        self, num_features: int | None = None, num_targets: int = 1, num_flows: int = 5, **kwargs: Data
    ) -> None:
        super().__init__(num_features, num_targets, {"num_flows": positive_int("num_flows", num_flows, 64)}, **kwargs)
        self.num_flows = num_flows
        self.point_cost = 4 if num_targets == 1 else 512

    @classmethod
    def num_parameters(cls, num_targets: int, options: Options) -> int:
        return 2 * num_targets + options["num_flows"] * (num_targets + 2)

    def family(self, outputs: Tensor, variance: Tensor = None) -> Family:
        from ddn_keras.baselines.flows import Flow, Flow1D, Radial

        d, values = self.num_targets, outputs[:, None]
        scale = MIN_SCALE + ops.exp(ops.minimum(values[..., d : 2 * d] + float(np.log(0.4)), 10.0))
        radials = []
        for flow in ops.split(values[..., 2 * d :], self.num_flows, axis=-1):
            # Bounded in both directions, so that each flow stays invertible in float32.
            alpha, gain = ops.unstack(ops.exp(4 * ops.tanh(flow[..., d:] / 4)), 2, axis=-1)
            radials.append(Radial(flow[..., :d], alpha[..., None], gain[..., None] - 1))
        flow = Flow(values[..., :d], scale, radials)
        return Flow1D(flow) if d == 1 else flow
