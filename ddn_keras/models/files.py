"""Writes files whole or not at all, and opens saved models."""

import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

FORMAT_VERSION = 2  # 1 had no `periodic_features`


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a path to write to, and moves what is written to `path` only if the block succeeds."""
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path.name}: the folder {path.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ddn-") as folder:
        draft = Path(folder) / path.name
        yield draft
        if draft.is_dir() and path.is_dir():  # a rename cannot replace a folder that holds files
            os.replace(path, Path(folder) / f"{path.name}.old")
        os.replace(draft, path)


def check_format(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, and this release of ddn-keras reads formats "
            f"up to {FORMAT_VERSION}. Upgrade ddn-keras."
        )


def load_model(path: str | Path) -> Any:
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
        check_format(json.loads(archive.read("config.json"))["config"].get("format_version", FORMAT_VERSION))
    return keras.saving.load_model(path, safe_mode=True)
