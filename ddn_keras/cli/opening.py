"""Opens the models and the rows that a command names."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ddn_keras import loading, zoo
from ddn_keras.io import cells, sheets
from ddn_keras.models import DensityModel
from ddn_keras.saving.files import replacing
from ddn_keras.tabular import DDNRegressor

Model = DDNRegressor | DensityModel


@dataclass
class Source:
    """A file, and what the options say of how it is written."""

    path: Path
    decimal: str | None
    encoding: str | None
    exposure: str | None  # a column's name, or a number


@dataclass
class Labelled:
    x: pd.DataFrame
    y: pd.DataFrame
    weights: pd.Series | None
    upper: pd.Series | None
    exposure: np.ndarray | None


def open_model(name: str) -> Model:
    return zoo.load(*name.split(":")[1:3]) if name.startswith("zoo:") else loading.load(name)


@contextmanager
def on_disk(path: Path) -> Iterator[Path]:
    """A file is read more than once, so standard input or a pipe is first copied to one."""
    is_standard_input = str(path) == "-"
    if not is_standard_input and (path.is_file() or path.is_dir() or not path.exists()):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "standard input" if is_standard_input else path.name)
        with nullcontext(sys.stdin.buffer) if is_standard_input else path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


def read_features(model: Model, table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Typed, and under the model's names for them."""
    if isinstance(model, DDNRegressor):
        kinds = model.encoding_.kinds
    elif names := getattr(model, "feature_names", None):
        kinds = dict.fromkeys(names, cells.NUMBER)
    else:
        raise ValueError("This model does not know its columns' names. Fit it on a DataFrame, or with `ddn fit`.")
    found = sheets.find_columns(kinds, table)
    return cells.parse(table, dict(zip(found, kinds.values(), strict=True)), decimal).set_axis(list(kinds), axis=1)


def read_exposure(model: Model, table: pd.DataFrame, option: str | None, decimal: str | None) -> np.ndarray | None:
    known = model.encoding_.exposure if isinstance(model, DDNRegressor) else None
    if known is None:
        if option:
            raise ValueError("This model was fitted without an exposure, so leave `--exposure` out.")
        return None
    name = option or known.name
    if name is None or (option is None and sheets.name_key(name) not in map(sheets.name_key, table)):
        held = f" In training it was in the column {name!r}." if name else ""
        raise ValueError(f"This model needs an exposure: give `--exposure` a column, or a number such as 1.{held}")
    if name not in table and pd.notna(amount := pd.to_numeric(name, errors="coerce")):
        return np.full(len(table), float(amount))
    amounts = sheets.read_numbers([name], table, decimal)[name]
    if (amounts < 0).any():
        raise ValueError(f"The exposure {name!r} is negative in {cells.name_row(amounts, (amounts < 0).argmax())}.")
    return amounts.to_numpy()


def target_names(model: Model) -> Sequence[str]:
    names = (model.model_ if isinstance(model, DDNRegressor) else model).target_names
    if not names:
        raise ValueError("This model does not know its target's name. Fit it on a named Series, or with `ddn fit`.")
    return names


def read_outcomes(
    table: pd.DataFrame, targets: Sequence[str], weight: str | None, upper: str | None, decimal: str | None
) -> tuple[pd.DataFrame, pd.Series | None, pd.Series | None]:
    """The targets, the weights and the upper ends. If there are upper ends, an empty end is open."""
    y = sheets.read_numbers(list(targets), table, decimal, complete=not upper).fillna(-float("inf"))
    weights = sheets.read_numbers([weight], table, decimal)[weight] if weight else None
    ends = sheets.read_numbers([upper], table, decimal, complete=False)[upper].fillna(float("inf")) if upper else None
    return y, weights, ends


def read_labelled(model: Model, source: Source, weight: str | None, upper: str | None = None) -> Labelled:
    names = target_names(model)
    with on_disk(source.path) as path:
        table = sheets.read_table(path, source.encoding)
    decimal = source.decimal or cells.decimal_mark(table)
    table = sheets.without_summaries(table, list(names), decimal)
    outcomes = read_outcomes(table, names, weight, upper, decimal)
    return Labelled(
        read_features(model, table, decimal), *outcomes, read_exposure(model, table, source.exposure, decimal)
    )


@contextmanager
def writing(output: Path, *inputs: str | Path) -> Iterator[Path]:
    """Enter it before the work, so that an output that cannot be written wastes none."""
    if any(output.exists() and Path(given).exists() and output.samefile(given) for given in inputs):
        raise ValueError(f"{output} is an input, so it will not be overwritten. Choose another output.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name a file.")
    with replacing(output) as draft:
        yield draft
