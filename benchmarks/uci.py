"""Scores our models and their peers on the standard splits of seven UCI tables."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import trials
from benchmarks.contenders import OURS
from benchmarks.pages import DOCS, publish
from benchmarks.peers import PEERS
from ddn_keras.datasets import load_uci

TABLES = ["yacht", "boston", "concrete", "energy", "fish", "power", "protein"]
MODELS = PEERS | OURS


def test_rows(table: str) -> list[list[int]]:
    return json.loads((Path(os.environ["DDN_KERAS_DATA"]) / "splits" / f"{table}.json").read_text())["test"]


def split_table(table: str, split: int) -> tuple[np.ndarray, ...]:
    """Training features and targets, then test ones. Energy's target is the heating load."""
    data = load_uci(table)
    x, y = data.x.to_numpy(float), data.y.to_numpy(float).reshape(len(data.x), -1)[:, 0]
    test = np.isin(np.arange(len(x)), test_rows(table)[split])
    return x[~test], y[~test], x[test], y[test]


def measure(table: str, model: str, split: int) -> trials.Row:
    x, y, x_test, y_test = split_table(table, split)
    start = time.perf_counter()
    fitted = MODELS[model]().fit(x, y, split)
    seconds = time.perf_counter() - start
    return fitted.scores(x_test, y_test) | {"seconds": seconds}


def report(results: pd.DataFrame) -> None:
    """A figure from fewer than all of a table's splits says how many."""
    counts = results.pivot_table("split", "model", "table", "count")
    partial = counts.map(lambda n: f" ({n:.0f})").where(counts < counts.max(), "")
    for score, digits in [("nll", 2), ("crps", 3)]:
        means = results.pivot_table(score, "model", "table")
        table = means.map(f"{{:.{digits}f}}".format, na_action="ignore") + partial
        table = table.reindex(index=[model for model in MODELS if model in means.index], columns=TABLES)
        publish(DOCS / "accuracy.md", score, table)


def main() -> None:
    args = trials.parser(__doc__).parse_args()
    plan = [
        {"table": table, "model": model, "split": split}
        for table in TABLES
        for model in MODELS
        for split in range(len(test_rows(table)))
    ]
    results = trials.run(args.out / "uci.csv", plan, measure, args.only)
    report(results)


if __name__ == "__main__":
    main()
