"""Scores the default estimator on a folder of ordinary real tables, by means and tails as well as NLL and CRPS."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import suite, trials
from benchmarks.pages import DOCS, publish
from benchmarks.suite import OFFICIAL, read_index, split_table, widened_range
from ddn_keras import DDNRegressor, Distribution

SEEDS = range(5)
PEERS = {"realmlp": "RealMLP", "ngboost": "NGBoost"}
ONE_TARGET = {
    "crps_over_peer": ("CRPS ratio", "{:.3f}"),
    "realmlp": ("RealMLP's", "{:.2f}"),
    "ngboost": ("NGBoost's", "{:.2f}"),
    "nll": ("NLL", "{:.2f}"),
    "coverage": ("coverage", "{:.3f}"),
    "total": ("total", "{:.3f}"),
    "total_error": ("its error", "{:+.1f}"),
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


def score_one_target(dist: Distribution, y: np.ndarray, y_train: np.ndarray) -> trials.Row:
    low, high = dist.interval(0.9).T
    means = dist.mean()
    places = (means - y_train.min()) / np.ptp(y_train)
    return {
        "crps": suite.crps(dist.quantile(suite.LEVELS), y),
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
    names = ["crps", "smallest_mean", *list(ONE_TARGET)[3:], "nll_no_features"]
    return dict.fromkeys(names, np.nan) | scores


def report(results: pd.DataFrame, folder: Path, peers_path: Path) -> None:
    """Means over the seeds, except for the largest mean, which is the largest of all."""
    by_table = results[results.split == OFFICIAL].groupby("table")
    means = by_table.mean().assign(largest_mean=by_table.largest_mean.max(), seeds=by_table.size())
    best = suite.best_peers(folder)
    means["crps_over_peer"] = means.crps / best
    others = pd.read_csv(peers_path).pivot_table("crps", "table", "model") if peers_path.exists() else pd.DataFrame()
    means[list(PEERS)] = others.reindex(columns=list(PEERS)).div(best, axis=0)
    single = means[means.crps.notna()].sort_values("crps_over_peer")
    for name, rows, columns in [
        ("tables", single, ONE_TARGET),
        ("joint tables", means[means.crps.isna()], SEVERAL_TARGETS),
    ]:
        shown = {label: rows[key].map(style.format, na_action="ignore") for key, (label, style) in columns.items()}
        publish(DOCS / "accuracy.md", name, pd.DataFrame(shown).assign(seeds=rows.seeds))

    headline = {}
    for key, label in ({"crps_over_peer": "`DDNRegressor()`"} | PEERS).items():
        ratios = single[key].dropna()
        headline[label] = {
            "geometric mean": f"{suite.geometric_mean(ratios):.3f}",
            "tables won": f"{(ratios < 1).sum()} of {len(ratios)}",
            "worst": f"{ratios.max():.2f}",
        }
    for page in (DOCS.parent / "README.md", DOCS / "accuracy.md"):
        publish(page, "headline", pd.DataFrame(headline).T)


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and NAME.csv.gz")
    parser.add_argument("--splits", type=int, nargs="+", default=[OFFICIAL], help="from 1 up: resplits, for tuning")
    args = parser.parse_args()
    index = read_index(args.folder)
    plan = [{"table": name, "split": split, "seed": seed} for name in index for split in args.splits for seed in SEEDS]
    results = trials.run(args.out / "tables.csv", plan, partial(measure, args.folder), args.only)
    if OFFICIAL in args.splits:
        report(results, args.folder, args.out / "table_peers.csv")
    else:
        print(results.groupby("table").mean().drop(columns=["split", "seed"]).to_string())


if __name__ == "__main__":
    main()
