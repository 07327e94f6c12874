"""Exports a model's queries as a TensorFlow SavedModel, in raw units and float64."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

import keras
from keras import ops, tree

from ddn_keras.data.encoding import Encoding
from ddn_keras.data.reader import Features, Reader, Scaled, standardize
from ddn_keras.distributions.families.joint import Family, marginals
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.saving import files

CHUNK_FLOATS = 2**24


class Exportable(Protocol):
    inputs: list[keras.KerasTensor]
    weights: list[keras.Variable]

    def __call__(self, inputs: Features, training: bool) -> Tensor: ...
    def family(self, outputs: Tensor, variance: Tensor = None) -> Family: ...
    def reader(self) -> Reader: ...
    def row_cost(self) -> int: ...


class Chunk(NamedTuple):
    """`size` of a request's `total` rows, from `start` on."""

    start: Tensor
    size: Tensor
    total: Tensor

    def of(self, values: Tensor) -> Tensor:
        """The last chunk takes all that is left, so that inputs of unequal length cannot go unnoticed."""
        end = self.start + self.size
        return values[self.start : ops.where(end < self.total, end, 2**31 - 1)]

    def of_targets(self, y: Tensor) -> Tensor:
        return self.of(ops.broadcast_to(y, (self.total, *y.shape[1:])))


def _in_chunks(answer: Callable[[Chunk], Tensor], total: Tensor, size: int) -> Tensor:
    """So that a request's memory does not grow with its rows."""
    import tensorflow as tf

    def step(i: Tensor, answers: tf.TensorArray) -> tuple[Tensor, tf.TensorArray]:
        result = answer(Chunk(i * size, tf.minimum(total - i * size, size), total))
        shapes.append(result.shape[1:])
        return i + 1, answers.write(i, result)

    shapes: list[tf.TensorShape] = []
    count = tf.maximum((total + size - 1) // size, 1)
    answers = tf.TensorArray("float64", count, infer_shape=False)
    answers = tf.while_loop(lambda i, _: i < count, step, (0, answers), parallel_iterations=4)[1]
    return tf.ensure_shape(answers.concat(), [None, *shapes[0]])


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


def export(model: Exportable, folder: str | Path, encoding: Encoding | None, format) -> None:
    """With an `encoding`, the inputs are its raw columns."""
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError("`export` needs the TensorFlow backend. Save the model, and load it there to export.")
    import tensorflow as tf

    from ddn_keras.saving.column_inputs import ColumnInputs

    folder = Path(folder)
    if folder.exists() and not (folder / "saved_model.pb").exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not a SavedModel, so it will not be replaced.")
    xp = tf.experimental.numpy
    reader = model.reader()
    scalings = reader.scalings
    count = len(scalings)
    raw = encoding and ColumnInputs(encoding)
    if raw:
        columns = raw.specs
    else:
        dtype = None if reader.feature_statistics is None else "float64"
        specs = {spec.name if tree.is_nested(reader.inputs) else "x": spec for spec in model.inputs}
        columns = {name: tf.TensorSpec(spec.shape, dtype or spec.dtype) for name, spec in specs.items()}
    order = list(columns)

    @tf.function(autograph=False, input_signature=[list(columns.values())])  # so that the signatures share one copy
    def forward(cells: list[Tensor]) -> tuple[Tensor, Tensor]:
        variance = None
        if raw:
            values = raw.read(dict(zip(order, cells, strict=True)))
            x = raw.features(values)
            variance = raw.encoding.added_variance(values, xp)
        else:
            x = tree.pack_sequence_as(reader.inputs, cells)
        if reader.feature_statistics is not None:
            x = tf.debugging.check_numerics(x, "The features must be finite")
            x = Scaled(tf.ensure_shape(standardize(x, reader.feature_statistics, xp), reader.inputs.shape))
        return ops.cast(model(x, training=False), "float32"), variance

    def by_target(answer: Callable[[int], Tensor]) -> Tensor:
        return answer(0) if count == 1 else tf.stack([answer(j) for j in range(count)], axis=-1)

    def column(values: Tensor, j: int) -> Tensor:
        return values if count == 1 else values[..., j]

    def scaled(y: Tensor, j: int) -> Tensor:
        return scalings[j].to_scaled(tf.debugging.check_numerics(column(y, j), "y must be finite"), xp)[:, None]

    def mean(joint: Family, chunk: Chunk) -> Tensor:
        each = marginals(joint)
        return by_target(lambda j: scalings[j].offset + scalings[j].scale * tf.cast(each[j].mean(), "float64"))

    def log_prob(joint: Family, chunk: Chunk, y: Tensor) -> Tensor:
        y = chunk.of_targets(y)
        units = sum(scaling.log_unit(column(y, j), xp) for j, scaling in enumerate(scalings))
        return tf.cast(joint.log_prob(by_target(lambda j: scaled(y, j)))[:, 0], "float64") + units

    def cdf(joint: Family, chunk: Chunk, y: Tensor) -> Tensor:
        y = chunk.of_targets(y)
        each = marginals(joint)
        return tf.cast(by_target(lambda j: each[j].tails(scaled(y, j))[0][:, 0]), "float64")

    def quantile(joint: Family, chunk: Chunk, levels: Tensor) -> Tensor:
        log_odds = tf.debugging.check_numerics(tf.math.log(levels / (1 - levels)), "levels must be between 0 and 1")
        log_odds = tf.tile(tf.cast(log_odds, "float32")[None], [chunk.size, 1])
        each = marginals(joint)
        return by_target(lambda j: scalings[j].to_raw(each[j].invert(log_odds), xp))

    def sample(joint: Family, chunk: Chunk, num_samples: Tensor, seed: Tensor) -> Tensor:
        shape = [chunk.size, num_samples, count + 1]
        uniform = tf.random.stateless_uniform(shape, [seed, chunk.start], 1e-12, 1, "float64")
        draws = joint.draw(tf.cast(tf.math.log(uniform / (1 - uniform)), "float32"))
        return by_target(lambda j: scalings[j].to_raw(column(draws, j), xp))

    y_spec = {"y": tf.TensorSpec((None,) if count == 1 else (None, count), "float64")}
    whole_number = tf.TensorSpec((), "int32")
    endpoints: list[tuple[Callable[..., Tensor], dict[str, tf.TensorSpec]]] = [
        (mean, {}),  # the first is the default signature
        (log_prob, y_spec),
        (cdf, y_spec),
        (quantile, {"levels": tf.TensorSpec((None,), "float64")}),
        (sample, {"num_samples": whole_number, "seed": whole_number}),
    ]

    keys = input_keys(order)

    def signature(query: Callable[..., Tensor], arguments: dict[str, tf.TensorSpec]) -> Callable[..., Tensor]:
        def serve(**given: Tensor) -> dict[str, Tensor]:
            inputs = [given[key] for key in keys.values()]

            def answer(chunk: Chunk) -> Tensor:
                joint = model.family(*forward([chunk.of(values) for values in inputs]))
                return query(joint, chunk, *(given[name] for name in arguments))

            size = max(CHUNK_FLOATS // (model.row_cost() * (1 if count == 1 else 16)), 16)
            return {query.__name__: _in_chunks(answer, tf.shape(inputs[0])[0], size)}

        specs = {keys[name]: spec for name, spec in columns.items()} | arguments
        specs = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    signatures = {query.__name__: signature(query, arguments) for query, arguments in endpoints}
    root = tf.Module()
    root.weights = [weight.value for weight in model.weights]
    root.encoders = [layer for layer in getattr(model, "layers", []) if isinstance(layer, keras.Model)]  # their tables
    root.resources = list(raw.lookups.values()) if raw else []
    with files.replacing(folder) as draft:
        tf.saved_model.save(root, str(draft), signatures | {"serving_default": signatures["mean"]})
