"""What a model's constructor needs before there is a graph: its inputs, its precision and repeatable seeds."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras import layers, tree

from ddn_keras.layers.arguments import positive_int

MAX_FEATURES = 20_000
# These read their input in its own units, so it must not be standardised first.
PREPARING_LAYERS = (
    layers.CategoryEncoding,
    layers.Discretization,
    layers.Embedding,
    layers.Hashing,
    layers.IntegerLookup,
    layers.Normalization,
    layers.Rescaling,
)

_SEEDING = threading.RLock()


@contextmanager
def building(seed: int | None, policy: str | None) -> Iterator[None]:
    """Keras takes its default seeds from `random`, and its precision from a global. Sets both for a while.

    Threads take turns, as they share that generator.
    """
    with _SEEDING:
        usual_state = random.getstate()
        usual_policy = keras.config.dtype_policy()
        if seed is not None:
            random.seed(int(seed))
        keras.config.set_dtype_policy(policy or usual_policy)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(usual_policy)
            if seed is not None:
                random.setstate(usual_state)


def as_model(encoder: keras.Model | keras.utils.FeatureSpace | None) -> keras.Model | None:
    if isinstance(encoder, keras.utils.FeatureSpace):
        return keras.Model(encoder.get_inputs(), encoder.get_encoded_features())
    return encoder


def make_inputs(num_features: int | None, encoder: keras.Model | None) -> keras.KerasTensor:
    if encoder is None or not getattr(encoder, "inputs", None):
        return keras.Input((positive_int("num_features", num_features, MAX_FEATURES),), dtype="float32", name="x")
    is_single = isinstance(encoder, keras.Sequential) or (
        len(encoder.inputs) == 1 and not isinstance(encoder.input, dict)
    )
    specs = encoder.inputs[0] if is_single else encoder.input
    inputs = tree.map_structure(lambda spec: keras.Input(spec.shape[1:], dtype=spec.dtype, name=spec.name), specs)
    if num_features is not None and getattr(inputs, "shape", None) != (None, num_features):
        raise ValueError(f"`num_features` is {num_features}, but the encoder's input is {specs}. Leave it out.")
    return inputs


def decide_scaling(wanted: bool | None, inputs: keras.KerasTensor, encoder: keras.Model | None) -> bool:
    """Whether to standardise the features."""
    is_flat = not tree.is_nested(inputs) and len(inputs.shape) == 2 and inputs.dtype == "float32"
    if wanted is None:
        return is_flat and not any(isinstance(layer, PREPARING_LAYERS) for layer in all_layers(encoder))
    if wanted and not is_flat:
        raise ValueError("`scale_features` needs one float input of shape (rows, features).")
    return wanted


def all_layers(model: keras.Model | None) -> list[keras.Layer]:
    """Those inside other layers too."""
    return [] if model is None else model._flatten_layers()
