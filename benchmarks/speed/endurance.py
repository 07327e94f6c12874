"""Memory over ten million streamed rows, and over fifty fits in one process."""

from pathlib import Path

import pandas as pd

from benchmarks.speed.meter import metered
from benchmarks.speed.tables import ddn, make_table
from benchmarks.trials import Row
from ddn_keras import DDNRegressor, build_ddn, read_shards

SHARD_ROWS = 500_000


def shards(folder: Path) -> Path:
    if not (folder / "shards").exists():
        (folder / "shards").mkdir()
        for i in range(10_000_000 // SHARD_ROWS):
            pd.concat(make_table("8 columns", SHARD_ROWS, i), axis=1).to_parquet(folder / f"shards/{i}.parquet")
    return folder / "shards"


def keras_fit(folder: Path) -> dict[str, Row]:
    files = shards(folder)
    return {
        "`read_shards` and one epoch, Parquet": metered(lambda: build_ddn(8).fit(read_shards(files, "y0"), verbose=0))
    }


def command_fit(folder: Path) -> dict[str, Row]:
    arguments = ["fit", shards(folder), "-t", "y0", "--quality", "fast", "-o", folder / "large.keras"]
    return {"`ddn fit --quality fast`, Parquet": metered(lambda: ddn(*arguments))}


def command_predict(folder: Path) -> dict[str, Row]:
    from pyarrow import csv, parquet

    files = sorted(shards(folder).iterdir())
    with csv.CSVWriter(folder / "large.csv", parquet.read_schema(files[0])) as writer:
        for file in files:
            writer.write_table(parquet.read_table(file))
    arguments = ["predict", folder / "large.keras", folder / "large.csv", "-o", folder / "out.csv"]
    return {"`ddn predict` with that model, CSV": metered(lambda: ddn(*arguments))}


def fifty_fits(folder: Path) -> dict[str, Row]:
    def ten(start: int) -> None:
        for seed in range(start, start + 10):
            x, y = make_table("8 columns", 500 + seed, seed)
            DDNRegressor("fast", random_state=seed, verbose=False).fit(x, y).score(x, y)

    return {f"fast fits {i + 1} to {i + 10}, each scored": metered(lambda i=i: ten(i)) for i in range(0, 50, 10)}


TASKS = {task.__name__: task for task in (keras_fit, command_fit, command_predict, fifty_fits)}


def measure(task: str, folder: Path) -> list[Row]:
    return [{"work": work} | result for work, result in TASKS[task](folder).items()]
