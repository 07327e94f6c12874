"""Encoded rows, in memory or not, and their division into training and validation."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from ddn_keras.data.arguments import Names, check_some_weight, read_labels, to_frame
from ddn_keras.data.encoding import Encoding
from ddn_keras.distributions.support import Support
from ddn_keras.ensemble.folds import Parts
from ddn_keras.io.spill import Spill


class Sample(NamedTuple):
    """Encoded features, and targets in their own units. `low` and `high` differ in censored rows only."""

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weights: np.ndarray


class Folded(NamedTuple):
    """`mask`, `(rows, folds)`, says which folds use each row."""

    sample: Sample
    mask: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Folded":
        return Folded(Sample(*(values[rows] for values in self.sample)), self.mask[rows])


def read_sample(
    encoding: Encoding, names: Names, supports: Sequence[Support], X: Any, *given: Any, **named: Any
) -> tuple[Sample, np.ndarray | None]:
    """Rows beside those that `encoding` was learned from, and their groups. See `read_labels` for the rest."""
    x = encoding.transform(to_frame(X, encoding.names))
    labels = read_labels(len(x), names, len(supports), *given, **named)
    labels.check_bounds([(-np.inf, np.inf) if support.inferred else support.limits for support in supports], names)
    low, high, weights, groups = labels.weighted()
    # A rare target past an edge that was inferred from the other rows counts as on that edge.
    limits = np.transpose([support.limits if support.inferred else (-np.inf, np.inf) for support in supports])
    return Sample(x[labels.weights > 0], np.clip(low, *limits), np.clip(high, *limits), weights), groups


def divide(
    data: Sample, spill: Spill, own_validation: Sample | None, parts: Parts, folds: int, rng: np.random.Generator
) -> tuple[Iterator[Folded], Folded, Folded]:
    """Endless windows of all the training rows, those of them that are in memory, and the validation rows.

    `spill` holds the fields of further `Sample`s, and then their rows' parts.
    """
    if own_validation is None:
        trains_on, held = parts.hold_out(folds, rng)
        training, validation = Folded(data, trains_on), Folded(data, held).take(np.flatnonzero(held.any(axis=1)))
    else:
        check_some_weight(own_validation.weights)
        training, validation = (Folded(rows, np.ones((len(rows.x), folds), bool)) for rows in (data, own_validation))

    def windows() -> Iterator[Folded]:
        while True:
            for number, (*fields, their_parts) in enumerate(spill.windows(rng)):
                share = training.take(slice(number, None, spill.num_windows))
                mask = ~parts.held_by(their_parts, folds) | (own_validation is not None)
                sample = Sample(*map(np.concatenate, zip(share.sample, fields, strict=True)))
                yield Folded(sample, np.concatenate([share.mask, mask]))

    return windows() if len(spill) else repeat(training), training, validation
