"""Turns the files and options of `ddn fit` into the arguments of `DDNRegressor.fit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ddn_keras.cli.opening import read_outcomes
from ddn_keras.data.columns import Number
from ddn_keras.data.encoding import Encoding, find_kinds
from ddn_keras.data.inputs import RowError
from ddn_keras.ensemble.training_set import Block
from ddn_keras.io import cells, sheets
from ddn_keras.io.shards import Shards

MIN_ROWS = 10


@dataclass
class Roles:
    """What the options say that columns are for."""

    targets: list[str]
    ignored: list[str]
    categorical: list[str]
    weight: str | None
    group: str | None
    upper: str | None
    time: str | None
    exposure: str | None
    monotone: dict[str, int]


class TrainingTable:
    """`sample` holds all the rows, or of a large table a random part. `other_rows` reads the rest, in blocks."""

    def __init__(self, shards: Shards, roles: Roles, decimal: str | None, seed: int) -> None:
        table, others = shards.sample(seed)
        self._roles = roles
        self._decimal = decimal or cells.decimal_mark(table)
        table = sheets.without_summaries(table, roles.targets, self._decimal)
        taken = [
            *roles.targets,
            *roles.ignored,
            *filter(None, (roles.weight, roles.group, roles.upper, roles.exposure)),
        ]
        features = table.columns.drop(sheets.find_columns(taken, table))
        if features.empty:
            raise ValueError("No columns are left to predict from.")
        if len(table) < MIN_ROWS:
            raise ValueError(f"The file has {len(table)} rows of data, and at least {MIN_ROWS} are needed.")
        labels = sheets.find_columns(roles.categorical, table)
        self._kinds = {
            name: cells.CATEGORY if name in labels else kind for name, kind in find_kinds(table[features]).items()
        }
        self.time = sheets.find_columns([roles.time], table)[0] if roles.time else None
        self.monotone = dict(zip(sheets.find_columns(roles.monotone, table), roles.monotone.values(), strict=True))
        self.sample = self._read(table)
        self.other_rows = (self._read(block) for block in others or ())

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """The estimator counts rows within the block that it was last given. This names them as in the files."""
        try:
            yield
        except RowError as error:
            problem, row, column, _ = error.args
            raise ValueError(f"{problem} in {cells.name_row(self._last_rows, row)}{column}.") from None

    def pass_on_spellings(self, encoding: Encoding) -> None:
        """The estimator was given typed columns, so it did not see their units, or how their dates are written."""
        for column in encoding.columns:
            if isinstance(column, Number):
                column.unit = self._kinds[column.name].unit
                column.day_first = self._kinds[column.name].day_first

    def _read(self, table: pd.DataFrame) -> Block:
        roles = self._roles
        self._last_rows = table.iloc[:, 0]
        targets = sheets.find_columns(roles.targets, table)
        outcomes = read_outcomes(table, targets, roles.weight, roles.upper, self._decimal)
        groups = None
        if roles.group:
            labels = np.asarray(cells.read_labels(table[sheets.find_columns([roles.group], table)[0]]))
            groups = np.where(labels == "", None, labels)  # type: ignore[call-overload]
        exposure = (
            sheets.read_numbers([roles.exposure], table, self._decimal)[roles.exposure] if roles.exposure else None
        )
        return Block(cells.parse(table, self._kinds, self._decimal), *outcomes, groups, exposure)
