"""An `Encoding` as TensorFlow operations, for an export that takes raw columns."""

import numpy as np
import tensorflow as tf

from ddn_keras.data.columns import Category
from ddn_keras.data.encoding import Encoding, Values
from ddn_keras.distributions.tensors import Tensor


class ColumnInputs:
    """Categories are strings; all else is float64."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.specs = {
            column.name: tf.TensorSpec([None], "string" if isinstance(column, Category) else "float64")
            for column in encoding.columns
        }
        self.lookups = {column.name: _lookup(column) for column in encoding.columns if isinstance(column, Category)}

    def read(self, cells: Values) -> Values:
        return cells | {name: lookup[tf.strings.strip(cells[name])] for name, lookup in self.lookups.items()}

    def features(self, values: Values) -> Tensor:
        xp = tf.experimental.numpy
        features = [
            each for column in self.encoding.columns for each in column.encode(values[column.name], xp, _interp)
        ]
        return tf.stack(features or [tf.zeros(tf.shape(values[self.encoding.names[0]]), "float64")], axis=1)


def _lookup(column: Category) -> tf.lookup.StaticHashTable:
    codes = column.spellings or {"": 0}
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(list(codes), list(codes.values())), len(column.levels)
    )


def _interp(x: Tensor, knots: list[float], values: list[float]) -> Tensor:
    x = tf.clip_by_value(x, knots[0], knots[-1])
    piece = tf.searchsorted(tf.constant(knots[1:-1] + [np.inf], "float64"), x)
    start, value, slope = (
        tf.gather(np.array(each), piece) for each in (knots, values, np.diff(values) / np.diff(knots))
    )
    return value + slope * (x - start)
