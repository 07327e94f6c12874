"""The export as a TensorFlow SavedModel, with a signature for each query."""

from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from ddn_keras.data import exposure
from ddn_keras.data.columns import Category
from ddn_keras.distributions.tensors import Tensor, Tensors
from ddn_keras.saving import files
from ddn_keras.saving.compacting import compact
from ddn_keras.saving.serving import Chunk, Server, input_keys


def write(server: Server, folder: Path) -> None:
    if folder.exists() and not (folder / "saved_model.pb").exists() and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is not a SavedModel, so it will not be replaced.")
    keys = input_keys(server.specs)
    lookups = {name: _lookup(column) for name, column in server.categories.items()}
    specs = server.specs | dict.fromkeys(lookups, tf.TensorSpec([None], "string"))
    # A function of its own, so that the signatures share one copy.
    forward = tf.function(server.forward, autograph=False, input_signature=[list(server.specs.values())])

    def read(name: str, cells: Tensor) -> Tensor:
        if name in lookups:
            return tf.cast(lookups[name][tf.strings.strip(cells)], "int64")
        return _checked(cells, cells >= 0, "The exposure must not be negative") if name == exposure.KEY else cells

    def signature(name: str, query: Callable[..., Tensor], **arguments: tf.TensorSpec) -> Callable[..., Tensor]:
        argument_keys = input_keys(arguments, map(str.lower, keys.values()))

        def serve(**given: Tensor) -> dict[str, Tensor]:
            cells = [read(column, given[key]) for column, key in keys.items()]
            own = [given[key] for key in argument_keys.values()]
            return {name: _in_chunks(server, forward, lambda chunk: query(chunk, *own), cells)}

        pairs = zip([*keys.values(), *argument_keys.values()], [*specs.values(), *arguments.values()], strict=True)
        named = {key: tf.TensorSpec(spec.shape, spec.dtype, key) for key, spec in pairs}
        return tf.function(serve, autograph=False).get_concrete_function(**named)

    def quantile(chunk: Chunk, levels: Tensor) -> Tensor:
        return chunk.quantile(_checked(levels, (levels > 0) & (levels < 1), "levels must be between 0 and 1"))

    def interval(chunk: Chunk, coverage: Tensor) -> Tensor:
        coverage = _checked(coverage, (coverage > 0) & (coverage < 1), "coverage must be between 0 and 1")
        levels = server.interval_levels(coverage)
        return chunk.as_interval(chunk.quantile(levels), levels)

    whole_number = tf.TensorSpec((), "int32")
    signatures = {
        "mean": signature("mean", Chunk.mean),
        "log_prob": signature("log_prob", Chunk.log_prob, y=server.y_spec),
        "cdf": signature("cdf", Chunk.cdf, y=server.y_spec),
        "quantile": signature("quantile", quantile, levels=tf.TensorSpec((None,), "float64")),
        "sample": signature("sample", Chunk.sample, num_samples=whole_number, seed=whole_number),
    }
    if server.model.calibration:
        signatures["interval"] = signature("interval", interval, coverage=tf.TensorSpec((), "float64"))

    root = tf.Module()
    root.weights = [weight.value for weight in server.model.weights]
    root.encoders = [layer for layer in server.model.layers if isinstance(layer, keras.Model)]  # for their tables
    root.resources = list(lookups.values())
    with files.replacing(folder) as draft:
        tf.saved_model.save(root, str(draft), signatures | {"serving_default": signatures["mean"]})
        compact(draft)


def _in_chunks(
    server: Server, forward: Callable[[list[Tensor]], Tensors], query: Callable[[Chunk], Tensor], cells: list[Tensor]
) -> Tensor:
    total = tf.shape(cells[0])[0]
    cells = [_with_rows(each, total) for each in cells]  # it fails for an input with another number of rows
    size = tf.minimum(total, server.chunk_rows)
    count = tf.maximum((total + server.chunk_rows - 1) // server.chunk_rows, 1)

    def answer(number: Tensor) -> Tensor:
        rows = tf.minimum(number * size + tf.range(size), total - 1)  # the last row fills the last chunk
        family = server.model.family(*forward([tf.gather(each, rows) for each in cells]))
        return query(Chunk(family, server.reader.scalings, rows, total))

    chunks = tf.map_fn(answer, tf.range(count), fn_output_signature=tf.float64, parallel_iterations=4)
    return tf.reshape(chunks, tf.concat([[count * size], tf.shape(chunks)[2:]], axis=0))[:total]


def _with_rows(values: Tensor, count: Tensor) -> Tensor:
    return tf.ensure_shape(tf.reshape(values, tf.concat([[count], tf.shape(values)[1:]], axis=0)), values.shape)


def _lookup(column: Category) -> tf.lookup.StaticHashTable:
    codes = column.spellings or {"": 0}
    entries = tf.lookup.KeyValueTensorInitializer(list(codes), list(codes.values()))
    return tf.lookup.StaticHashTable(entries, len(column.levels))


def _checked(values: Tensor, are_valid: Tensor, message: str) -> Tensor:
    return tf.debugging.check_numerics(tf.where(are_valid, values, tf.constant(float("nan"), "float64")), message)
