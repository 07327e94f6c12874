"""Reads a UCI table from a local folder, or downloads it once."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pooch

from ddn_keras.datasets.catalogue import UCI_TABLES, Source

UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/"


@dataclass(frozen=True)
class Table:
    """Features `x` and targets `y` in raw units. `y` is a Series for one target, else a DataFrame."""

    x: pd.DataFrame
    y: pd.Series | pd.DataFrame
    groups: pd.Series | None
    source: Source


def load_uci(name: str, cache_dir: str | Path | None = None, base_url: str = UCI_URL) -> Table:
    """Loads one of `UCI_TABLES`.

    If `DDN_KERAS_DATA` is set, `NAME.csv` is read from the folder that it names. Otherwise the published
    file is downloaded from `base_url` into `cache_dir` (by default the user's cache folder), once.
    """
    if name not in UCI_TABLES:
        raise ValueError(f"Unknown table {name!r}. The tables are: {', '.join(UCI_TABLES)}.")
    source = UCI_TABLES[name]
    columns = source.columns.split()
    folder = os.environ.get("DDN_KERAS_DATA")
    if folder:
        path = Path(folder) / f"{name}.csv"
        if not path.is_file():
            raise FileNotFoundError(
                f"DDN_KERAS_DATA names {folder}, which has no {path.name}. Put the file there, "
                "or unset the variable to download the table."
            )
    else:
        path = _download(source, Path(cache_dir or pooch.os_cache("ddn-keras")), base_url)
    try:
        frame = pd.read_csv(path)[columns] if folder else _read_published(path, source)
        _verify(frame, source)
    except (ValueError, KeyError, IndexError, zipfile.BadZipFile) as error:
        remedy = "Replace it." if folder else "Delete it to download it again."
        raise ValueError(f"{path} is not the {source.title} table ({error}). {remedy}") from error
    targets = columns[-source.num_targets :]
    groups = frame.pop(source.group) if source.group else None
    return Table(frame.drop(columns=targets), frame[targets].squeeze(axis=1), groups, source)


def _download(source: Source, cache_dir: Path, base_url: str) -> Path:
    url, path = base_url + quote(source.path), cache_dir / Path(source.path).name
    try:
        pooch.retrieve(url, known_hash=None, fname=path.name, path=cache_dir)
    except OSError as error:
        raise OSError(
            f"Could not download {url} ({type(error).__name__}). Fetch it elsewhere and save it as {path}, "
            "or set DDN_KERAS_DATA to a folder of the tables as CSV files."
        ) from error
    return path


def _read_published(path: Path, source: Source) -> pd.DataFrame:
    file = zipfile.Path(path, source.member) if source.member else path
    header = 0 if source.header else None
    with file.open("rb") as stream:
        if file.name.endswith((".xls", ".xlsx")):
            frame = pd.read_excel(stream, header=header)
        else:
            frame = pd.read_csv(stream, sep=source.separator, header=header, na_values="?")
    columns = source.columns.split()
    positions = list(source.positions or range(len(columns)))
    frame = frame.iloc[:, positions].set_axis(columns, axis=1)
    return frame.dropna(how="any" if source.complete else "all", ignore_index=True)


def _verify(frame: pd.DataFrame, source: Source) -> None:
    if len(frame) != source.num_rows:
        raise ValueError(f"it has {len(frame)} rows, not {source.num_rows}")
    if abs(frame.astype(float).mean().abs().sum() / source.fingerprint - 1) > 1e-5:
        raise ValueError("its column means differ from the published ones")
