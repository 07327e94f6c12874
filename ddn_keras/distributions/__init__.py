"""The maths of densities.

`Distribution` and `Region` are what users hold. Behind them are *families*: light objects over tensors,
written in `keras.ops`, which the losses, the queries and the export all share.
"""

from ddn_keras.distributions.distribution import Distribution
from ddn_keras.distributions.region import Region

__all__ = ["Distribution", "Region"]
