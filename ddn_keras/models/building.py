"""What a model's constructor needs before there is a graph: its inputs, and repeatable seeds."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import tree

from ddn_keras.layers.arguments import positive_int

MAX_FEATURES = 20_000


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Keras takes its default seeds from `random`. Seed that for a while, and leave it as it was."""
    if seed is None:
        yield
        return
    state = random.getstate()
    random.seed(int(seed))
    try:
        yield
    finally:
        random.setstate(state)


def make_inputs(num_features: int | None, encoder: keras.Model | None) -> Any:
    if not getattr(encoder, "inputs", None):
        return keras.Input((positive_int("num_features", num_features, MAX_FEATURES),), dtype="float32", name="x")
    specs = encoder.inputs[0] if len(encoder.inputs) == 1 else encoder.input  # type: ignore[union-attr]
    inputs = tree.map_structure(lambda spec: keras.Input(spec.shape[1:], dtype=spec.dtype, name=spec.name), specs)
    if num_features is not None and getattr(inputs, "shape", None) != (None, num_features):
        raise ValueError(f"`num_features` is {num_features}, but the encoder's input is {specs}. Leave it out.")
    return inputs


def prepares_its_input(encoder: keras.Model | None) -> bool:
    kinds = (keras.layers.Normalization, keras.layers.Embedding)
    return encoder is not None and any(isinstance(layer, kinds) for layer in encoder._flatten_layers())
