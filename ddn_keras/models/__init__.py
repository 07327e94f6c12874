"""The Keras models, and `build_ddn`."""

from ddn_keras.data.streams import Data
from ddn_keras.models.adaptive import AdaptiveDDN
from ddn_keras.models.density_model import DensityModel
from ddn_keras.models.paper import PaperDDN

PRESETS: dict[str, type[DensityModel]] = {"default": AdaptiveDDN, "paper": PaperDDN}


def build_ddn(
    num_features: int | None = None, num_targets: int = 1, preset: str = "default", **options: Data
) -> DensityModel:
    """A compiled Deconvolutional Density Network, ready for `fit` on data in raw units.

    Args:
        num_features: the number of feature columns. Leave it out if an `encoder` has an input of its own.
        num_targets: up to 32 for the default preset, 1 or 2 for the paper's.
        preset: `"default"`, whose grid of bins follows each row, or `"paper"`.
        **options: `encoder`, `seed`, `learning_rate` and `jit_compile` (see `DensityModel`), and the
            preset's own (see `AdaptiveDDN` and `PaperDDN`).
    """
    if preset not in PRESETS:
        raise ValueError(f"`preset` must be one of {list(PRESETS)}. Received: preset={preset!r}.")
    return PRESETS[preset](num_features, num_targets, **options)


__all__ = ["AdaptiveDDN", "DensityModel", "PaperDDN", "build_ddn"]
