"""Scores the estimator by the protocol of Izbicki and Rodrigues, beside their published foundation models."""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks import suite, trials
from benchmarks.pages import DOCS, publish
from ddn_keras import DDNRegressor

MODELS = ["tabpfn_2.5", "realtabpfn_2.5", "tabicl"]
FLATTERED = ("pol", 5000)  # the study blurs its point masses, and an exact CDF does not
PAIRED = ["CRPS over `standard`'s, on the same rows", "time over `standard`'s"]


def measure(folder: Path, quality: str, rows: int, table: str, seed: int) -> trials.Row:
    train, test = train_test_split(pd.read_csv(folder / f"{table}.csv.gz")[:rows], test_size=0.25, random_state=seed)
    y = train.iloc[:, -1].to_numpy(float)
    start = time.perf_counter()
    model = DDNRegressor(quality, random_state=seed, verbose=False).fit(train.iloc[:, :-1], y)
    seconds = time.perf_counter() - start
    grid = np.linspace(y.min() - 0.05 * np.ptp(y), y.max() + 0.05 * np.ptp(y), 200)
    cdf = model.predict_distribution(test).cdf_grid(grid)
    cdf = (cdf - cdf[:, :1]) / (cdf[:, -1:] - cdf[:, :1])
    steps = grid >= test.iloc[:, -1:].to_numpy()
    return {"crps": np.trapezoid(np.square(cdf - steps), grid).mean(), "seconds": seconds}


def report(results: pd.DataFrame, published: dict[str, trials.Row]) -> None:
    columns = {}
    for (rows, quality), own in results.groupby(["rows", "quality"]):
        entries = {table: published[table][str(rows)] for table in own.table.unique()}
        best = pd.Series({table: min(entry[m] for m in MODELS if entry.get(m)) for table, entry in entries.items()})
        by_table = own.groupby("table").crps
        ratios = by_table.mean() / best
        counts = {table: f" ({n} of {entries[table]['repetitions']})" for table, n in by_table.size().items()}
        cells = ratios.map("{:.2f}".format) + pd.Series(counts)
        if all(n == entries[table]["repetitions"] for table, n in by_table.size().items()):
            cells["geometric mean"] = f"{suite.geometric_mean(ratios):.3f}"
        if quality != "standard":
            standard = results[results.quality == "standard"]
            pairs = own.merge(standard, on=["rows", "table", "seed"], suffixes=("", "_standard"))
            cells[PAIRED[0]] = f"{suite.geometric_mean(pairs.crps / pairs.crps_standard):.3f}"
            cells[PAIRED[1]] = f"{suite.geometric_mean(pairs.seconds / pairs.seconds_standard):.1f}"
        columns[f"{rows:,} rows, {quality}"] = cells
    table = pd.DataFrame(columns).reindex([*published, "geometric mean", *PAIRED])
    publish(DOCS / "accuracy.md", "foundation", table.dropna(how="all"))


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path, help="holds published.json and NAME.csv.gz")
    args = parser.parse_args()
    published = json.loads((args.folder / "published.json").read_text("utf-8"))
    plan = [
        {"quality": quality, "rows": rows, "table": table, "seed": seed}
        for quality in ("standard", "best")
        for rows in (1000, 5000)
        for table, entry in published.items()
        if str(rows) in entry and (table, rows) != FLATTERED
        for seed in range(entry[str(rows)]["repetitions"])
    ]
    report(trials.run(args.out / "foundation.csv", plan, partial(measure, args.folder), args.only), published)


if __name__ == "__main__":
    main()
