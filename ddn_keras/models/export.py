"""Exports a model's queries as a TensorFlow SavedModel, in raw units and float64."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
from keras import ops, tree

from ddn_keras.distributions.univariate import Tensor
from ddn_keras.models import files
from ddn_keras.models.inputs import Scaled, standardize


def input_keys(names: list[str]) -> dict[str, str]:
    """Each column's name in the signatures. TensorFlow allows few characters, and four names are taken."""
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
        key = key if key[:1].isalpha() else f"x_{key}"
        while key.lower() in {"y", "levels", "num_samples", "seed", *map(str.lower, keys.values())}:
            key += "_"
        keys[name] = key
    return keys


def export_model(
    model: Any,
    folder: str | Path,
    columns: dict[str, Any] | None = None,
    encode: Callable[[dict[str, Tensor]], Tensor] | None = None,
) -> None:
    """`columns` gives the inputs' specs, if they are not the model's own, and `encode` turns them into those."""
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError("`export` needs the TensorFlow backend. Save the model, and load it there to export.")
    import tensorflow as tf

    folder = Path(folder)
    if folder.exists() and not (folder / "saved_model.pb").exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not a SavedModel, so it will not be replaced.")
    xp, reader, count = tf.experimental.numpy, model.reader(), model.num_targets
    scalings = reader.scalings
    if columns is None:
        dtype = None if reader.feature_statistics is None else "float64"
        specs = {spec.name if len(model.inputs) > 1 else "x": spec for spec in model.inputs}
        columns = {name: tf.TensorSpec(spec.shape, dtype or spec.dtype) for name, spec in specs.items()}

    order = list(columns)

    @tf.function(autograph=False, input_signature=[list(columns.values())])  # so that the signatures share one copy
    def forward(values: list[Tensor]) -> Tensor:
        x = encode(dict(zip(order, values, strict=True))) if encode else tree.pack_sequence_as(reader.inputs, values)
        if reader.feature_statistics is not None:
            x = tf.debugging.check_numerics(x, "The features must be finite")
            x = Scaled(tf.ensure_shape(standardize(x, reader.feature_statistics, xp), reader.inputs.shape))
        return ops.cast(model(x, training=False), "float32")

    def by_target(answer: Callable[[int], Tensor]) -> Tensor:
        return answer(0) if count == 1 else tf.stack([answer(j) for j in range(count)], axis=-1)

    def column(values: Tensor, j: int) -> Tensor:
        return values if count == 1 else values[..., j]

    def marginal(joint: Any, j: int) -> Any:
        return joint if count == 1 else joint.marginal(j)

    def scaled(y: Tensor, j: int) -> Tensor:
        return scalings[j].to_scaled(tf.debugging.check_numerics(column(y, j), "y must be finite"), xp)[:, None]

    def mean(joint: Any) -> Tensor:
        return by_target(
            lambda j: scalings[j].offset + scalings[j].scale * tf.cast(marginal(joint, j).mean(), "float64")
        )

    def log_prob(joint: Any, y: Tensor) -> Tensor:
        units = sum(scaling.log_unit(column(y, j), xp) for j, scaling in enumerate(scalings))
        return tf.cast(joint.log_prob(by_target(lambda j: scaled(y, j)))[:, 0], "float64") + units

    def cdf(joint: Any, y: Tensor) -> Tensor:
        return tf.cast(by_target(lambda j: marginal(joint, j).tails(scaled(y, j))[0][:, 0]), "float64")

    def quantile(joint: Any, levels: Tensor, rows: Tensor) -> Tensor:
        log_odds = tf.debugging.check_numerics(tf.math.log(levels / (1 - levels)), "levels must be between 0 and 1")
        log_odds = tf.tile(tf.cast(log_odds, "float32")[None], [rows, 1])
        return by_target(lambda j: scalings[j].to_raw(marginal(joint, j).invert(log_odds), xp))

    def sample(joint: Any, num_samples: Tensor, seed: Tensor, rows: Tensor) -> Tensor:
        uniform = tf.random.stateless_uniform([rows, num_samples, count + 1], [seed, 0], 1e-12, 1, "float64")
        draws = joint.draw(tf.cast(tf.math.log(uniform / (1 - uniform)), "float32"))
        return by_target(lambda j: scalings[j].to_raw(column(draws, j), xp))

    y_spec = {"y": tf.TensorSpec((None,) if count == 1 else (None, count), "float64")}
    whole_number = tf.TensorSpec((), "int32")
    endpoints: list[tuple[Callable[..., Tensor], dict[str, Any]]] = [
        (mean, {}),  # the first is the default signature
        (log_prob, y_spec),
        (cdf, y_spec),
        (quantile, {"levels": tf.TensorSpec((None,), "float64")}),
        (sample, {"num_samples": whole_number, "seed": whole_number}),
    ]

    keys = input_keys(order)

    def signature(query: Callable[..., Tensor], arguments: dict[str, Any]) -> Any:
        def serve(**given: Tensor) -> dict[str, Tensor]:
            inputs = [given[key] for key in keys.values()]
            rows = [tf.shape(inputs[0])[0]] if query in (quantile, sample) else []
            return {query.__name__: query(model.family(forward(inputs)), *(given[name] for name in arguments), *rows)}

        specs = {keys[name]: spec for name, spec in columns.items()} | arguments
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    signatures = {query.__name__: signature(query, arguments) for query, arguments in endpoints}
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    root.resources = getattr(encode, "resources", [])
    with files.replacing(folder) as draft:
        tf.saved_model.save(root, str(draft), signatures | {"serving_default": signatures["mean"]})
