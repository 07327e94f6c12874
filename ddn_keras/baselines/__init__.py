"""The paper's three baselines. Each is called like `build_ddn`, and sits on the paper's encoder.

TensorFlow Probability is slow to import, so only building an MDN or an NFN imports it.
"""

from ddn_keras.baselines.jbcenn import JBCENN
from ddn_keras.baselines.mdn import MDN
from ddn_keras.baselines.nfn import NFN
from ddn_keras.data.streams import Data


def build_mdn(num_features: int | None = None, num_targets: int = 1, **options: Data) -> MDN:
    """A compiled mixture density network, for one or two targets. `MDN` lists the options."""
    return MDN(num_features, num_targets, **options)


def build_nfn(num_features: int | None = None, num_targets: int = 1, **options: Data) -> NFN:
    """A compiled normalising flow network, for one or two targets. `NFN` lists the options."""
    return NFN(num_features, num_targets, **options)


def build_jbcenn(num_features: int | None = None, num_targets: int = 1, **options: Data) -> JBCENN:
    """A compiled joint binary cross-entropy network, for one target. `JBCENN` lists the options."""
    return JBCENN(num_features, num_targets, **options)


__all__ = ["JBCENN", "MDN", "NFN", "build_jbcenn", "build_mdn", "build_nfn"]
