"""Saves weights under names that are written out, where Keras would go by the names of attributes."""

from collections.abc import Iterator, Mapping
from typing import Protocol

import keras
import numpy as np


class Store(Protocol):
    """The part of a weights file that Keras hands to one layer."""

    def __getitem__(self, key: str) -> np.ndarray: ...
    def __setitem__(self, key: str, value: np.ndarray) -> None: ...
    def __contains__(self, key: str) -> bool: ...


def name_weights(parts: Mapping[str, keras.Layer]) -> dict[str, keras.Variable]:
    """Each weight of `parts`, as `part.sublayer.weight`."""
    named: dict[str, keras.Variable] = {}
    for part, whole in parts.items():
        for layer in _with_sublayers(whole):
            prefix = part if layer is whole else f"{part}.{layer.name}"
            inner = {id(weight) for sublayer in layer._layers for weight in sublayer.weights}
            named |= {f"{prefix}.{weight.name}": weight for weight in layer.weights if id(weight) not in inner}
    return named


def leave_saving_to_owner(part: keras.Layer) -> None:
    """Keras would also save and load `part` by itself, under the name of the attribute that holds it."""
    for layer in _with_sublayers(part):
        layer.save_own_variables = layer.load_own_variables = lambda store: None


def _with_sublayers(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for sublayer in layer._layers:
        yield from _with_sublayers(sublayer)
