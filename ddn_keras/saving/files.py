"""Writes files whole or not at all, and opens saved models."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import keras
from filelock import FileLock

from ddn_keras.saving import schema

DRAFT_PREFIX = ".ddn-"
LOCK_NAME = ".lock"


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a path to write to, and moves what is written to `path` only if the block succeeds.

    A file keeps the permissions of the one that it replaces. A folder replaces only the entries that it has.
    """
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: the folder {path.parent} does not exist.")
    _clear_abandoned_drafts(path.parent)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=DRAFT_PREFIX) as name, FileLock(Path(name, LOCK_NAME)):
        draft = Path(name, "new", path.name)
        draft.parent.mkdir()
        yield draft
        _move(draft, path)


def _move(draft: Path, path: Path) -> None:
    if draft.is_dir() and path.is_dir():
        for entry in sorted(draft.iterdir(), key=Path.is_file):  # a SavedModel's own file last, as servers watch it
            _move(entry, path / entry.name)
        return
    if path.exists():
        shutil.copymode(path, draft)
    os.replace(draft, path)


def _clear_abandoned_drafts(folder: Path) -> None:
    """A process that is killed leaves its draft behind, but not its lock."""
    for draft in folder.glob(f"{DRAFT_PREFIX}*/new"):
        with suppress(OSError), FileLock(draft.with_name(LOCK_NAME), blocking=False):
            shutil.rmtree(draft.parent)


def load_model(path: str | Path) -> keras.Model:
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no model file at {path}.")
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder, not a .keras file. An export is opened by `tf.saved_model.load`.")
    try:
        with zipfile.ZipFile(path) as archive:
            intact = archive.testzip() is None and {"config.json", "model.weights.h5"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        intact = False
    if not intact:
        raise ValueError(f"{path} is not a whole .keras file: it is truncated, damaged or of another kind.")
    with zipfile.ZipFile(path) as archive:  # asked first, as Keras would bury the answer under the whole config
        config = json.loads(archive.read("config.json"))["config"]
    schema.check_format(config.get("format_version", schema.FORMAT_VERSION))
    return keras.saving.load_model(path, safe_mode=True)
