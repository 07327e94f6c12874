"""Finds the rows that are copies of each other, which must not fall on both sides of a split."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

MAX_SHARE = 0.05  # of the rows: a value as common as that is an ordinary outcome, such as no visits and no spending


def hash_rows(parts: Iterable[np.ndarray]) -> np.ndarray:
    """One number for each row of arrays of numbers or text. It is the same in every batch and every process."""
    total = np.zeros((), "uint64")
    for part in parts:
        cells = np.ravel(part)
        cells = cells.astype(float) + 0.0 if cells.dtype.kind in "biuf" else cells.astype(object)
        hashes = pd.util.hash_array(cells, categorize=False).reshape(len(part), -1)
        places = pd.util.hash_array(np.arange(1, hashes.shape[1] + 1)) | np.uint64(1)
        total = pd.util.hash_array(total + hashes @ places)
    return total


def identifying_columns(table: pd.DataFrame) -> list[str]:
    """Those by which copies are told. A column that never repeats may be a counter that a copy got a new value of."""
    return [name for name, column in table.items() if not column.is_unique]


def hash_table(table: pd.DataFrame) -> np.ndarray:
    """Of each row of typed columns."""
    return (
        pd.util.hash_pandas_object(table, index=False).to_numpy() if table.shape[1] else np.zeros(len(table), "uint64")
    )


def join(feature_hashes: np.ndarray, target_hashes: np.ndarray) -> np.ndarray:
    """The hashes of whole rows."""
    return pd.util.hash_array(pd.util.hash_array(feature_hashes) + target_hashes)


def equal_by_chance(feature_hashes: np.ndarray, target_hashes: np.ndarray) -> np.ndarray:
    """For each row, whether it has equals that are better explained as separate observations than as copies.

    With a few categories and a count for a target, say, equal rows are inevitable, and are what there is to learn.
    They are copies where the features, or else the target, all but identify a row.
    """
    (num_features, _), (num_targets, same_target), (num_rows, same_row) = map(
        _count, (feature_hashes, target_hashes, join(feature_hashes, target_hashes))
    )
    features_identify = num_features >= 0.75 * num_rows
    target_identifies = (num_targets >= 0.9 * num_rows and num_features >= 5) & (same_target == same_row)
    is_copy = (features_identify | target_identifies) & (same_row <= max(MAX_SHARE * len(same_row), 2))
    return (same_row > 1) & ~is_copy


def find_originals(feature_hashes: np.ndarray, target_hashes: np.ndarray) -> np.ndarray:
    """For each row, the position of the first row of which it is a copy, or else its own."""
    _, first, which = np.unique(join(feature_hashes, target_hashes), return_index=True, return_inverse=True)
    return np.where(equal_by_chance(feature_hashes, target_hashes), np.arange(len(which)), first[which])


def _count(hashes: np.ndarray) -> tuple[int, np.ndarray]:
    """How many are distinct, and how many rows share each row's."""
    _, which, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return len(counts), counts[which]
