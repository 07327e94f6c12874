"""What a Keras model learns about its data before training, in one pass."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from keras import tree

from ddn_keras.data import copies
from ddn_keras.data.reader import Features, join_rows, take_rows
from ddn_keras.distributions.observations import Labels

SAMPLE_SIZE = 500_000  # rows whose targets are kept
WHOLE_ROWS = (500, 20_000)  # the least and the most rows whose features are kept too
WHOLE_CELLS = 2**23


@dataclass
class Summary:
    """Of the rows that carry weight.

    Attributes:
        feature_mean, feature_std: the features' weighted moments, if they were asked for.
        labels: the targets. Of many rows it is a sample, with those that hold each target's extremes.
        hashes: `(rows, 2)`: those rows' features and targets, each hashed.
        whole_rows: the features and labels of a smaller sample, unless the features vary in shape.
    """

    feature_mean: np.ndarray
    feature_std: np.ndarray
    labels: Labels
    hashes: np.ndarray
    whole_rows: tuple[Features, Labels] | None

    def distinct_labels(self) -> Labels:
        return self.labels.take(np.unique(copies.find_originals(*self.hashes.T)))


class _Reservoir:
    """Keeps, of all the rows that it is given, the `size` with the lowest lots."""

    def __init__(self, size: int, keeps_extremes: bool) -> None:
        self.size = size
        self.keeps_extremes = keeps_extremes
        self.parts: list[tuple[np.ndarray, Labels, Features]] = []
        self.count = 0

    def add(self, lots: np.ndarray, labels: Labels, rest: Features) -> None:
        self.parts.append((lots, labels, rest))
        self.count += len(lots)
        if self.count > 2 * self.size:
            self.parts, self.count = [self.result()], self.size

    def result(self) -> tuple[np.ndarray, Labels, Features]:
        lots, labels, _ = rows = join_rows(self.parts)
        if len(lots) <= self.size:
            return rows
        kept = [np.argpartition(lots, self.size)[: self.size]]
        if self.keeps_extremes:
            kept += [labels.values.argmin(axis=0), labels.values.argmax(axis=0)]
        return take_rows(rows, np.unique(np.concatenate(kept)))


def hash_batch(features: Features, labels: Labels) -> np.ndarray:
    """See `Summary.hashes`."""
    return np.stack([copies.hash_rows(tree.flatten(features)), copies.hash_rows([labels.low, labels.high])], axis=1)


def summarize(batches: Iterable[tuple[Features, Labels]], with_moments: bool, with_rows: bool) -> Summary:
    """`batches` are those of `Reader.raw_batch`."""
    origin, first, second = np.zeros(()), np.zeros(()), np.zeros(())
    rng = np.random.default_rng(0)
    total = 0.0
    targets, whole = _Reservoir(SAMPLE_SIZE, True), _Reservoir(0, False)
    for features, labels in batches:
        counted = np.flatnonzero(labels.weights)
        if not len(counted):
            continue
        features, labels = take_rows(features, counted), labels.take(counted)
        if with_moments:  # about one of the rows, so that a large offset cannot cancel them
            origin = origin if total else features[0]
            first = first + labels.weights @ (features - origin)
            second = second + labels.weights @ (features - origin) ** 2
        total += labels.weights.sum()
        lots = rng.random(len(counted))
        targets.add(lots, labels, hash_batch(features, labels))
        if with_rows:
            cells = sum(part[:1].size for part in tree.flatten(features))
            whole.size = int(np.clip(WHOLE_CELLS // cells, *WHOLE_ROWS))
            whole.add(lots, labels, features)
    if not total:
        raise ValueError("There are no rows to learn from: the data is empty, or every sample weight is zero.")
    mean = first / total
    std = np.sqrt(np.maximum(second / total - mean**2, 0))
    whole_rows = whole.result()[:0:-1] if with_rows else None
    return Summary(origin + mean, np.where(std > 0, std, 1.0), *targets.result()[1:], whole_rows)  # type: ignore[arg-type]
