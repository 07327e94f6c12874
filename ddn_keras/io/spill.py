"""Shuffles more rows than fit in memory, through a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

WINDOW_BYTES = 2**25


class Spill:
    """Holds `blocks`, each a tuple of arrays of equal length, and reads them back a window at a time.

    Each block is written in a random order, and a window takes a piece of every block. So a window is a
    sample of all the rows, even of a sorted file, which a shuffle buffer's is not.
    """

    def __init__(self, blocks: Iterable[tuple[np.ndarray, ...]], rng: np.random.Generator) -> None:
        self._file = tempfile.SpooledTemporaryFile(WINDOW_BYTES)  # noqa: SIM115 (closed with this object)
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)
        self._record = np.dtype([])
        self._sizes: list[int] = []
        for block in blocks:
            self._record = np.dtype([("", values.dtype, values.shape[1:]) for values in block])
            records = np.rec.fromarrays(block, self._record)
            self._file.write(records[rng.permutation(len(records))].tobytes())
            self._sizes.append(len(records))
        self.num_windows = -(-len(self) * self._record.itemsize // WINDOW_BYTES)

    def __len__(self) -> int:
        return sum(self._sizes)

    def windows(self, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
        """One pass over the rows, in a new order."""
        sizes, count = np.array(self._sizes), self.num_windows
        starts, turns = np.cumsum(sizes) - sizes, rng.integers(count, size=len(sizes))
        for window in range(count):
            piece = (window + turns) % count
            records = self._read(starts + sizes * piece // count, starts + sizes * (piece + 1) // count)
            records = records[rng.permutation(len(records))]
            yield tuple(np.ascontiguousarray(records[name]) for name in self._record.names or ())

    def _read(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        size, pieces = self._record.itemsize, []
        with self._lock:
            for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
                self._file.seek(start * size)
                pieces.append(self._file.read((end - start) * size))
        return np.frombuffer(b"".join(pieces), self._record)
