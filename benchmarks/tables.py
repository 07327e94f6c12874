"""Scores the default estimator on a folder of ordinary real tables, by means and tails as well as NLL and CRPS."""

import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import trials
from benchmarks.pages import DOCS, publish
from ddn_keras import DDNRegressor, Distribution

LEVELS = (np.arange(100) + 0.5) / 100  # the peers' CRPS is from quantiles at these
SEEDS = range(5)
OFFICIAL = 0  # the split whose test rows are the table's own
ONE_TARGET = {
    "crps_over_peer": ("CRPS over the best peer's", "{:.3f}"),
    "nll": ("NLL", "{:.2f}"),
    "coverage": ("coverage", "{:.3f}"),
    "total": ("predicted over observed total", "{:.3f}"),
    "total_error": ("in standard errors", "{:+.1f}"),
    "largest_mean": ("largest mean", "{:.2f}"),
    "outside": ("mass outside", "{:.4f}"),
    "seconds": ("seconds", "{:.0f}"),
}
SEVERAL_TARGETS = {
    "nll": ("joint NLL", "{:.2f}"),
    "nll_no_features": ("with no features", "{:.2f}"),
    "coverage": ("joint coverage", "{:.3f}"),
    "seconds": ("seconds", "{:.0f}"),
}


def read_index(folder: Path) -> dict[str, trials.Row]:
    return json.loads((folder / "index.json").read_text("utf-8"))


def split_table(folder: Path, name: str, split: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training and test rows. A split other than the official one divides the training rows anew, for tuning."""
    entry = read_index(folder)[name]
    table = pd.read_csv(folder / f"{name}.csv.gz", parse_dates=[entry["time"]] if entry["time"] else None)
    cut = len(table) - entry["test_rows"]
    if split == OFFICIAL:
        return table[:cut], table[cut:]
    if entry["time"]:
        table = table[: int(cut * 0.85 ** (split - 1))]
    else:
        table = table[:cut].sample(frac=1, random_state=split)
    cut = len(table) * 4 // 5
    return table[:cut], table[cut:]


def widened_range(y: np.ndarray) -> tuple[float, float]:
    """The target's plain range: that of training, widened by half its length, and not negative if it never was."""
    margin = np.ptp(y) / 2
    low = y.min() - margin
    return max(low, 0) if y.min() >= 0 else low, y.max() + margin


def score_one_target(dist: Distribution, y: np.ndarray, y_train: np.ndarray) -> trials.Row:
    misses = y[:, None] - dist.quantile(LEVELS)
    low, high = dist.interval(0.9).T
    means = dist.mean()
    places = (means - y_train.min()) / np.ptp(y_train)
    return {
        "crps": 2 * np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(),
        "coverage": np.mean((low <= y) & (y <= high)),
        "total": means.sum() / y.sum(),
        "total_error": np.mean(means - y) / np.std(means - y) * np.sqrt(len(y)),
        "smallest_mean": places.min(),
        "largest_mean": places.max(),
        "outside": 1 - dist.prob(*widened_range(y_train)).mean(),
    }


def measure(folder: Path, table: str, split: int, seed: int) -> trials.Row:
    targets = read_index(folder)[table]["targets"]
    train, test = split_table(folder, table, split)
    start = time.perf_counter()
    model = DDNRegressor(random_state=seed, verbose=False).fit(train.drop(columns=targets), train[targets])
    seconds = time.perf_counter() - start
    dist = model.predict_distribution(test)
    scores = {"seconds": seconds, "nll": -dist.log_prob(test[targets]).mean()}
    if len(targets) == 1:
        scores |= score_one_target(dist, test[targets[0]].to_numpy(float), train[targets[0]].to_numpy(float))
    else:
        blind = DDNRegressor("fast", random_state=seed, verbose=False).fit(np.zeros((len(train), 1)), train[targets])
        scores["nll_no_features"] = -blind.score(np.zeros((len(test), 1)), test[targets])
        scores["coverage"] = dist.hdr(0.9).contains(test[targets]).mean()
    names = ["crps", "smallest_mean", *list(ONE_TARGET)[1:], "nll_no_features"]
    return dict.fromkeys(names, np.nan) | scores


def report(results: pd.DataFrame, index: dict[str, trials.Row]) -> None:
    """Means over the seeds, except for the largest mean, which is the largest of all."""
    by_table = results[results.split == OFFICIAL].groupby("table")
    means = by_table.mean().assign(largest_mean=by_table.largest_mean.max(), seeds=by_table.size())
    peers = {name: min(e["crps"]["forest"], e["crps"]["catboost"]) for name, e in index.items() if "crps" in e}
    means["crps_over_peer"] = means.crps / pd.Series(peers)
    single = means[means.crps.notna()].sort_values("crps_over_peer")
    for name, rows, columns in [
        ("tables", single, ONE_TARGET),
        ("joint tables", means[means.crps.isna()], SEVERAL_TARGETS),
    ]:
        shown = pd.DataFrame({label: rows[key].map(style.format) for key, (label, style) in columns.items()})
        publish(DOCS / "accuracy.md", name, shown.assign(seeds=rows.seeds))
    ratios = single.crps_over_peer
    headline = {
        "geometric mean": f"{np.exp(np.log(ratios).mean()):.3f}",
        "tables won": f"{(ratios < 1).sum()} of {len(ratios)}",
        "best": f"{ratios.min():.2f} ({ratios.idxmin()})",
        "worst": f"{ratios.max():.2f} ({ratios.idxmax()})",
    }
    publish(DOCS.parent / "README.md", "headline", pd.DataFrame(headline, ["CRPS over the best peer's"]))


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and NAME.csv.gz")
    parser.add_argument("--splits", type=int, nargs="+", default=[OFFICIAL], help="from 1 up: resplits, for tuning")
    args = parser.parse_args()
    index = read_index(args.folder)
    plan = [{"table": name, "split": split, "seed": seed} for name in index for split in args.splits for seed in SEEDS]
    results = trials.run(args.out / "tables.csv", plan, partial(measure, args.folder), args.only)
    if OFFICIAL in args.splits:
        report(results, index)
    else:
        print(results.groupby("table").mean().drop(columns=["split", "seed"]).to_string())


if __name__ == "__main__":
    main()
