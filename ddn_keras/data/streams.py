"""Data that comes in batches: `tf.data` pipelines, `PyDataset`s and generators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import keras
import numpy as np
from keras import tree

from ddn_keras.data.reader import Features, Reader, Scaled, count_rows, join_rows
from ddn_keras.distributions.observations import Targets
from ddn_keras.distributions.tensors import Tensor

if TYPE_CHECKING:
    import tensorflow as tf

Data: TypeAlias = Any  # whatever Keras's `fit` takes: arrays, frames, lists or dicts of them, or a stream
Batch: TypeAlias = tuple[Data, ...]

ENDLESS_ROWS = 100_000  # how much of an endless stream to learn the scaling from, at least
PEEKED_ROWS = 20_000
PEEKED_CELLS = 2**25


def is_dataset(data: Data) -> bool:
    return hasattr(data, "as_numpy_iterator")  # asked without importing TensorFlow


def can_be_read_again(data: Data) -> bool:
    """A dataset of unknown length may be drawing on a generator."""
    return not isinstance(data, Iterator) and not (is_dataset(data) and data.cardinality() == -2)


def is_stream(data: Data) -> bool:
    return is_dataset(data) or isinstance(data, keras.utils.PyDataset | Iterator)


def batches(stream: Data) -> Iterator[Batch]:
    """The stream's batches, each as `(x,)`, `(x, y)` or `(x, y, weights)`."""
    if isinstance(stream, keras.utils.PyDataset):
        source: Data = map(stream.__getitem__, range(stream.num_batches or 2**62))
    else:
        source = stream.as_numpy_iterator() if is_dataset(stream) else stream
    return (batch if isinstance(batch, tuple) else (batch,) for batch in source)


def survey(stream: Data, steps: int | None, whole: bool = True) -> Iterator[Batch]:
    """All of a stream that ends, as its first rows may be unlike the rest; else `steps` batches or more.

    If not `whole`, a long stream is treated as endless.
    """
    consumed = (
        "The data is a generator that can be read only once, and learning the scaling would use it up. "
        "Call `model.adapt(x, y)` on a sample first, or pass a dataset that starts afresh each time."
    )
    if isinstance(stream, Iterator):
        raise ValueError(consumed)
    length = int(stream.cardinality()) if is_dataset(stream) else stream.num_batches or -1  # -2 is unknown
    endless = not whole or length == -1 or (length == -2 and steps is not None)
    rows = 0
    for step, batch in enumerate(batches(stream), start=1):
        yield batch
        rows += count_rows(batch)
        if endless and rows >= ENDLESS_ROWS and step >= (steps or 0):
            return
    if rows and length == -2 and next(batches(stream), None) is None:
        raise ValueError(consumed)


def gather(stream: Data) -> Batch:
    """All of a stream, as `(x, y, weights)`."""
    if is_dataset(stream) and stream.cardinality() == -1:
        raise ValueError("The dataset repeats without end. Pass a part of it, as in `dataset.take(100)`.")
    parts = list(batches(stream))
    if not parts:
        raise ValueError("The dataset is empty.")
    return (*join_rows(parts), None, None)[:3]


def peek(stream: Iterator[Batch]) -> tuple[list[Batch], Iterator[Batch]]:
    """The first batches of a generator, and all of its batches."""
    first: list[Batch] = []
    rows = 0
    for batch in batches(stream):
        first.append(batch)
        rows += count_rows(batch)
        if rows >= PEEKED_ROWS or sum(np.size(part) for part in tree.flatten(batch)) * len(first) >= PEEKED_CELLS:
            break
    return first, (batch for batch in chain(first, stream))


class _Mapped(keras.utils.PyDataset):
    def __init__(self, source: keras.utils.PyDataset, function: Callable[..., Batch]) -> None:
        super().__init__(source.workers, source.use_multiprocessing, source.max_queue_size)
        self.source, self.function = source, function

    def __getitem__(self, index: int) -> Data:
        return self.function(*self.source[index])

    @property
    def num_batches(self) -> int | None:
        return self.source.num_batches

    def on_epoch_begin(self) -> None:
        self.source.on_epoch_begin()

    def on_epoch_end(self) -> None:
        self.source.on_epoch_end()


@contextmanager
def reading(reader: Reader) -> Iterator[Callable[..., Batch]]:
    """Yields a function from `(x, y, sample_weight)`, arrays or a stream, to the same in the model's form.

    TensorFlow buries an error raised inside a pipeline under its own, so the original is raised on exit.
    """
    errors: list[ValueError] = []

    def read_batch(*batch: Data) -> Data:
        try:
            return reader.batch(*batch)
        except ValueError as error:
            errors.append(ValueError(f"In one of the batches: {error}"))
            raise

    def read(x: Data, y: Data = None, weights: Data = None) -> Batch:
        if not is_stream(x):
            features, *rest = reader.batch(x, y, weights)
            return tree.map_structure(text_as_tensor, features), *rest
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


def text_as_tensor(values: Features) -> Tensor:
    """Keras would read an array of objects as floats."""
    if getattr(values, "dtype", None) != np.dtype(object) or not isinstance(values, np.ndarray):
        return values
    return keras.ops.convert_to_tensor(values, "string")


def check_dataset(dataset: "tf.data.Dataset", reader: Reader) -> None:
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise ValueError(f"The dataset must yield `(x, y)` or `(x, y, sample_weight)` batches. It yields {spec}.")
    if dataset.cardinality() == 0:
        raise ValueError("The dataset is empty.")
    ranks = [part.shape.rank for part in tree.flatten(spec)]
    if 0 in ranks or (ranks[0] == 1 and not tree.is_nested(spec[0]) and reader.inputs.shape[1:] not in ((), (1,))):
        raise ValueError("The dataset yields single rows. Batch it, as in `dataset.batch(64)`.")


def _map_dataset(dataset: "tf.data.Dataset", read_batch: Callable[..., Batch], reader: Reader) -> Data:
    import tensorflow as tf

    spec = dataset.element_spec
    check_dataset(dataset, reader)
    if isinstance(spec[1], Targets):
        return dataset
    rows = tf.nest.flatten(spec)[0].shape[:1]  # Keras divides a batch among processes only if it knows the size
    features = tree.map_structure(lambda input: tf.TensorSpec(rows + input.shape[1:], input.dtype), reader.inputs)
    features = tuple(features) if isinstance(features, list) else features
    ends = tf.TensorSpec(rows + [len(reader.scalings)])
    by_member = tf.TensorSpec(rows + [reader.members])
    result = (
        features if reader.feature_statistics is None else Scaled(features),
        Targets(ends, ends),
        Targets(by_member, by_member) if reader.member_mask else tf.TensorSpec(rows),
    )
    parts = tf.nest.flatten(result)

    def on_arrays(*arrays: Data) -> list[Tensor]:
        return tf.nest.flatten(read_batch(*tf.nest.pack_sequence_as(spec, arrays)))

    @tf.autograph.experimental.do_not_convert
    def on_tensors(*batch: Data) -> Data:
        tensors = tf.numpy_function(on_arrays, tf.nest.flatten(batch), [part.dtype for part in parts], stateful=False)
        shaped = [tf.ensure_shape(tensor, part.shape) for tensor, part in zip(tensors, parts, strict=True)]
        return tf.nest.pack_sequence_as(result, shaped)

    return dataset.map(on_tensors).prefetch(2)


def split_off(share: float, *data: Data) -> tuple[Data, Data]:
    """The first rows, and the last `share` of them, as Keras splits."""
    if is_stream(data[0]):
        raise ValueError("`validation_split` needs arrays. With a dataset, pass `validation_data`.")
    total = len(next(iter(data[1].values())) if isinstance(data[1], dict) else data[1])
    cut = int(total * (1 - share))
    if not 0 < cut < total:
        raise ValueError(f"`validation_split={share}` leaves one side of the {total} rows empty.")

    def part(rows: slice, value: Data) -> Data:
        if isinstance(value, dict):
            return {key: part(rows, item) for key, item in value.items()}
        if isinstance(value, list | tuple) and len(value) != total:
            return [part(rows, item) for item in value]
        return None if value is None else (value.iloc if hasattr(value, "iloc") else value)[rows]

    return [part(slice(cut), value) for value in data], tuple(part(slice(cut, None), value) for value in data)
