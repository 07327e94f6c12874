"""Turns the files and options of `ddn fit` into the arguments of `DDNRegressor.fit`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ddn_keras.data.columns import as_labels, kind_of
from ddn_keras.data.inputs import RowError
from ddn_keras.io import cells, sheets
from ddn_keras.io.shards import Shards

MIN_ROWS = 10

Arguments = dict[str, Any]


@dataclass
class Roles:
    """What the options say that columns are for."""

    targets: list[str]
    ignored: list[str]
    categorical: list[str]
    weight: str | None
    group: str | None
    upper: str | None


class TrainingTable:
    """`sample` holds all the rows, or of a large table a random part. `other_rows` reads the rest, in blocks."""

    def __init__(self, shards: Shards, roles: Roles, decimal: str | None, seed: int) -> None:
        table, others = shards.sample(seed)
        self._roles, self._decimal = roles, decimal or cells.decimal_mark(table)
        table = sheets.without_total(table, roles.targets, self._decimal)
        taken = [*roles.targets, *roles.ignored, *filter(None, (roles.weight, roles.group, roles.upper))]
        features = table.columns.drop(sheets.find_columns(taken, table))
        if features.empty:
            raise ValueError("No columns are left to predict from.")
        if len(table) < MIN_ROWS:
            raise ValueError(f"The file has {len(table)} rows of data, and at least {MIN_ROWS} are needed.")
        labels = sheets.find_columns(roles.categorical, table)
        self.sample = self._read(table, {name: "category" if name in labels else None for name in features})
        kinds = {name: kind_of(column) for name, column in self.sample["X"].items()}
        self.other_rows = (self._read(block, kinds) for block in others or ())

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """The estimator counts rows within the block that it was last given. This names them as in the files."""
        try:
            yield
        except RowError as error:
            problem, row, column, _ = error.args
            raise ValueError(f"{problem} in {cells.name_row(self._last_rows[row])}{column}.") from None

    def _read(self, table: pd.DataFrame, kinds: Mapping[str, str | None]) -> Arguments:
        roles, decimal, self._last_rows = self._roles, self._decimal, table.index
        y = sheets.read_numbers(sheets.find_columns(roles.targets, table), table, decimal, complete=not roles.upper)
        arguments = {"X": cells.parse(table, kinds, decimal), "y": y.fillna(-np.inf)}
        if roles.upper:
            upper = sheets.read_numbers([roles.upper], table, decimal, complete=False)
            arguments["y_upper"] = upper.iloc[:, 0].fillna(np.inf)
        if roles.weight:
            arguments["sample_weight"] = sheets.read_numbers([roles.weight], table, decimal).iloc[:, 0]
        if roles.group:
            arguments["groups"] = as_labels(table[sheets.find_columns([roles.group], table)[0]])
        return arguments
