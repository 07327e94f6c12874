"""Lets a long fit go on from where it was stopped."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ddn_keras.saving.files import replacing

SECONDS_BETWEEN = 30.0


class Backup:
    """One file in `folder`, named by a hash of all that defines the fit, so that no other fit reads or replaces it."""

    def __init__(self, folder: str | Path, definition: Iterable[ArrayLike]) -> None:
        digest = hashlib.sha256()
        for part in definition:
            digest.update(np.ascontiguousarray(part).tobytes())
        self.path = Path(folder) / f"{digest.hexdigest()[:16]}.npz"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.saved_at = time.monotonic()

    def load(self) -> list[np.ndarray]:
        """Empty if nothing has been saved."""
        if not self.path.exists():
            return []
        with np.load(self.path) as arrays:
            return list(arrays.values())

    def save_if_due(self, state: Callable[[], list[np.ndarray]]) -> None:
        if time.monotonic() - self.saved_at >= SECONDS_BETWEEN:
            self.path.parent.mkdir(parents=True, exist_ok=True)  # another fit removes it on finding it empty
            with replacing(self.path) as draft:
                np.savez(draft, *state())
            self.saved_at = time.monotonic()

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        with suppress(OSError):  # the folder holds other files
            self.path.parent.rmdir()
