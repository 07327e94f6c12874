"""Data that comes in batches: `tf.data` pipelines, `PyDataset`s and generators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import tree

from ddn_keras.data.inputs import Reader, Scaled, Targets

ENDLESS_ROWS = 100_000  # how much of an endless stream to learn the scaling from, at least


def is_dataset(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator")  # asked without importing TensorFlow


def is_stream(data: Any) -> bool:
    return is_dataset(data) or isinstance(data, keras.utils.PyDataset | Iterator)


def batches(stream: Any) -> Iterator[tuple[Any, ...]]:
    """The stream's batches, each as `(x,)`, `(x, y)` or `(x, y, weights)`."""
    if isinstance(stream, keras.utils.PyDataset):
        source: Any = map(stream.__getitem__, range(stream.num_batches or 2**62))
    else:
        source = stream.as_numpy_iterator() if is_dataset(stream) else stream
    return (batch if isinstance(batch, tuple) else (batch,) for batch in source)


def survey(stream: Any, steps: int | None) -> Iterator[tuple[Any, ...]]:
    """All of a stream that ends, as its first rows may be unlike the rest; else `steps` batches or more."""
    consumed = (
        "The data is a generator that can be read only once, and learning the scaling would use it up. "
        "Call `model.adapt(x, y)` on a sample first, or pass a dataset that starts afresh each time."
    )
    if isinstance(stream, Iterator):
        raise ValueError(consumed)
    length = int(stream.cardinality()) if is_dataset(stream) else stream.num_batches or -1  # -2 is unknown
    endless, rows = length == -1 or (length == -2 and steps is not None), 0
    for step, batch in enumerate(batches(stream), start=1):
        yield batch
        rows += len(tree.flatten(batch)[0])
        if endless and rows >= ENDLESS_ROWS and step >= (steps or 0):
            return
    if rows and length == -2 and next(batches(stream), None) is None:
        raise ValueError(consumed)


class _Mapped(keras.utils.PyDataset):
    def __init__(self, source: keras.utils.PyDataset, function: Callable[..., Any]) -> None:
        super().__init__(source.workers, source.use_multiprocessing, source.max_queue_size)
        self.source, self.function = source, function

    def __getitem__(self, index: int) -> Any:
        return self.function(*self.source[index])

    @property
    def num_batches(self) -> int | None:
        return self.source.num_batches

    def on_epoch_begin(self) -> None:
        self.source.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.source.on_epoch_end()


@contextmanager
def reading(reader: Reader) -> Iterator[Callable[..., tuple[Any, Any, Any]]]:
    """Yields a function from `(x, y, sample_weight)`, arrays or a stream, to the same in the model's form.

    TensorFlow buries an error raised inside a pipeline under its own, so the original is raised on exit.
    """
    errors: list[ValueError] = []

    def read_batch(*batch: Any) -> Any:
        try:
            return reader.batch(*batch)
        except ValueError as error:
            errors.append(ValueError(f"In one of the batches: {error}"))
            raise

    def read(x: Any, y: Any = None, weights: Any = None) -> tuple[Any, Any, Any]:
        if not is_stream(x):
            return reader.batch(x, y, weights)
        if is_dataset(x):
            return _map_dataset(x, read_batch, reader), y, weights
        if isinstance(x, keras.utils.PyDataset):
            return _Mapped(x, read_batch), y, weights
        return (read_batch(*batch) for batch in batches(x)), y, weights

    try:
        yield read
    except Exception:
        if errors:
            raise errors[0] from None
        raise


def check_dataset(dataset: Any, reader: Reader) -> None:
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise ValueError(f"The dataset must yield `(x, y)` or `(x, y, sample_weight)` batches. It yields {spec}.")
    if dataset.cardinality() == 0:
        raise ValueError("The dataset is empty.")
    ranks = [part.shape.rank for part in tree.flatten(spec)]
    if 0 in ranks or (ranks[0] == 1 and not tree.is_nested(spec[0]) and reader.inputs.shape[1:] != (1,)):
        raise ValueError("The dataset yields single rows. Batch it, as in `dataset.batch(64)`.")


def _map_dataset(dataset: Any, read_batch: Callable[..., Any], reader: Reader) -> Any:
    import tensorflow as tf

    spec = dataset.element_spec
    check_dataset(dataset, reader)
    if isinstance(spec[1], Targets):
        return dataset
    rows = tf.nest.flatten(spec)[0].shape[:1]  # Keras divides a batch among processes only if it knows the size
    features = tree.map_structure(lambda input: tf.TensorSpec(rows + input.shape[1:], input.dtype), reader.inputs)
    features = tuple(features) if isinstance(features, list) else features
    ends = tf.TensorSpec(rows + [reader.num_targets])
    result = (
        features if reader.feature_statistics is None else Scaled(features),
        Targets(ends, ends),
        tf.TensorSpec(rows),
    )
    parts = tf.nest.flatten(result)

    def on_arrays(*arrays: Any) -> list[Any]:
        return tf.nest.flatten(read_batch(*tf.nest.pack_sequence_as(spec, arrays)))

    @tf.autograph.experimental.do_not_convert
    def on_tensors(*batch: Any) -> Any:
        tensors = tf.numpy_function(on_arrays, tf.nest.flatten(batch), [part.dtype for part in parts], stateful=False)
        shaped = [tf.ensure_shape(tensor, part.shape) for tensor, part in zip(tensors, parts, strict=True)]
        return tf.nest.pack_sequence_as(result, shaped)

    return dataset.map(on_tensors).prefetch(2)


def split_off(share: float, *data: Any) -> tuple[Any, Any]:
    """The first rows, and the last `share` of them, as Keras splits."""
    if is_stream(data[0]):
        raise ValueError("`validation_split` needs arrays. With a dataset, pass `validation_data`.")
    cut = int(len(data[1]) * (1 - share))
    if not 0 < cut < len(data[1]):
        raise ValueError(f"`validation_split={share}` leaves one side of the {len(data[1])} rows empty.")

    def part(rows: slice, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: part(rows, item) for key, item in value.items()}
        if isinstance(value, list | tuple) and len(value) != len(data[1]):
            return [part(rows, item) for item in value]
        return None if value is None else getattr(value, "iloc", value)[rows]

    return [part(slice(cut), value) for value in data], tuple(part(slice(cut, None), value) for value in data)
