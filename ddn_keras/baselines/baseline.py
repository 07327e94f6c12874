"""What the baselines share: the paper's encoder, then one dense layer of parameters."""

import keras

from ddn_keras.data.streams import Data
from ddn_keras.models.graph import Network, Options
from ddn_keras.models.paper import PaperModel, encode

MIN_SCALE = 1e-4  # of the scaled target, so that noise-free data cannot drive a scale to zero


class Baseline(PaperModel):
    """Takes `hidden_units`, `latent_dim` and `beta` as `PaperDDN` does, and `DensityModel`'s arguments."""

    needs_tensorflow = True

    def __init__(
        self,
        num_features: int | None,
        num_targets: int,
        options: Options,
        hidden_units: int = 100,
        latent_dim: int = 64,
        beta: float = 0.01,
        **kwargs: Data,
    ) -> None:
        if self.needs_tensorflow:
            if keras.backend.backend() != "tensorflow":
                raise RuntimeError(
                    f"{type(self).__name__} uses TensorFlow Probability, so it needs the TensorFlow backend."
                )
            import ddn_keras.baselines.flows  # noqa: F401 (now, rather than in the middle of tracing)
        options = options | {"hidden_units": hidden_units, "latent_dim": latent_dim, "beta": beta}
        super().__init__(num_features, num_targets, options, **kwargs)

    @classmethod
    def num_parameters(cls, num_targets: int, options: Options) -> int:
        raise NotImplementedError

    @classmethod
    def network(cls, features: keras.KerasTensor, num_targets: int, encoded: bool, options: Options) -> Network:
        z = encode(features, encoded, options)
        small = keras.initializers.VarianceScaling(0.1)
        size = cls.num_parameters(num_targets, options)
        return keras.layers.Dense(size, kernel_initializer=small, dtype="float32", name="parameters")(z), {}
