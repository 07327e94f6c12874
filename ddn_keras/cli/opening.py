"""Opens the models and the rows that a command names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from ddn_keras import loading, zoo
from ddn_keras.io import cells, sheets
from ddn_keras.models.files import replacing
from ddn_keras.tabular import DDNRegressor


def open_model(name: str) -> Any:
    return zoo.load(*name.split(":")[1:3]) if name.startswith("zoo:") else loading.load(name)


def read_features(model: Any, table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    if isinstance(model, DDNRegressor):
        kinds = {column.name: column.kind for column in model.encoding_.columns}
    elif getattr(model, "feature_names", None):
        kinds = dict.fromkeys(model.feature_names, "number")
    else:
        raise ValueError("This model does not know its columns' names. Fit it on a DataFrame, or with `ddn fit`.")
    found = sheets.find_columns(kinds, table)
    return cells.parse(table, dict(zip(found, kinds.values(), strict=True)), decimal).set_axis(list(kinds), axis=1)


def read_labelled(model: Any, path: Path, decimal: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    names = getattr(model, "model_", model).target_names
    if not names:
        raise ValueError("This model does not know its target's name. Fit it on a named Series, or with `ddn fit`.")
    table = sheets.read_table(path)
    decimal = decimal or cells.decimal_mark(table)
    table = sheets.without_total(table, list(names), decimal)
    return read_features(model, table, decimal), sheets.read_numbers(list(names), table, decimal)


@contextmanager
def writing(output: Path, *inputs: str | Path) -> Iterator[Path]:
    """Enter it before the work, so that an output that cannot be written wastes none."""
    if any(output.exists() and Path(given).exists() and output.samefile(given) for given in inputs):
        raise ValueError(f"{output} is an input, so it will not be overwritten. Choose another output.")
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Name a file.")
    with replacing(output) as draft:
        yield draft
