"""Opens the models and the rows that a command names."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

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


@dataclass
class Labelled:
    x: pd.DataFrame
    y: pd.DataFrame
    weights: pd.Series | None
    upper: pd.Series | None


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


def read_outcomes(
    table: pd.DataFrame, targets: Sequence[str], weight: str | None, upper: str | None, decimal: str | None
) -> tuple[pd.DataFrame, pd.Series | None, pd.Series | None]:
    """The targets, the weights and the upper ends. If there are upper ends, an empty end is open."""
    y = sheets.read_numbers(list(targets), table, decimal, complete=not upper).fillna(-float("inf"))
    weights = sheets.read_numbers([weight], table, decimal)[weight] if weight else None
    ends = sheets.read_numbers([upper], table, decimal, complete=False)[upper].fillna(float("inf")) if upper else None
    return y, weights, ends


def read_labelled(model: Model, source: Source, weight: str | None, upper: str | None = None) -> Labelled:
    names = getattr(model, "model_", model).target_names
    if not names:
        raise ValueError("This model does not know its target's name. Fit it on a named Series, or with `ddn fit`.")
    with on_disk(source.path) as path:
        table = sheets.read_table(path, source.encoding)
    decimal = source.decimal or cells.decimal_mark(table)
    table = sheets.without_summaries(table, list(names), decimal)
    return Labelled(read_features(model, table, decimal), *read_outcomes(table, names, weight, upper, decimal))


@contextmanager
def writing(output: Path, *inputs: str | Path) -> Iterator[Path]:
    """Enter it before the work, so that an output that cannot be written wastes none."""
    if any(output.exists() and Path(given).exists() and output.samefile(given) for given in inputs):
        raise ValueError(f"{output} is an input, so it will not be overwritten. Choose another output.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name a file.")
    with replacing(output) as draft:
        yield draft
