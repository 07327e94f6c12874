"""What each part of `DDNRegressor` earns: the change in CRPS without it, on resplits of real tables' training rows."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd

from benchmarks import suite, trials
from benchmarks.pages import DOCS, publish
from ddn_keras import DDNRegressor
from ddn_keras.distributions.families import warp
from ddn_keras.ensemble import fitting, recipes
from ddn_keras.ensemble.teachers import Teachers

STANDARD = recipes.SMALL_PLANS["standard"]
ROWS = 1_000  # of training, at most


def with_plan(**changes: object) -> AbstractContextManager:
    return mock.patch.dict(recipes.SMALL_PLANS, standard=STANDARD._replace(**changes))


def with_kinds(*kinds: recipes.Kind) -> AbstractContextManager:
    """The first kind fills the places that are left, so that the ensemble stays as large."""
    spare = [replace(kinds[0], name=f"copy {i}") for i in range(len(STANDARD.teachers.kinds) - len(kinds))]
    return with_plan(teachers=replace(STANDARD.teachers, kinds=(*kinds, *spare)))


VARIANTS: dict[str, Callable[[], AbstractContextManager]] = {
    "whole": nullcontext,
    "no Gaussian process": lambda: with_plan(learners=("forest",)),
    "no forest": lambda: with_plan(learners=("process",)),
    "no agreed centre": lambda: mock.patch.object(Teachers, "agreeing", lambda self, *_: self),
    "no warp": lambda: mock.patch.object(warp, "MIN_GAIN", float("inf")),
    "no balance of totals": lambda: mock.patch.object(fitting, "balance", lambda *_: None),
    "one kind of network": lambda: with_kinds(STANDARD.teachers.kinds[0]),
}


def measure(folder: Path, table: str, variant: str) -> trials.Row:
    (target,) = suite.read_index(folder)[table]["targets"]
    train, test = suite.split_table(folder, table, 1)
    with VARIANTS[variant]():
        model = DDNRegressor(random_state=0, verbose=False).fit(
            train.drop(columns=target)[-ROWS:], train[target][-ROWS:]
        )
    return {"crps": suite.crps(model.predict_distribution(test).quantile(suite.LEVELS), test[target].to_numpy(float))}


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    plan = [
        {"table": table, "variant": variant} for table in suite.best_peers(args.folder).index for variant in VARIANTS
    ]
    results = trials.run(args.out / "ablation.csv", plan, partial(measure, args.folder), args.only)
    crps = results.pivot_table("crps", "variant", "table", sort=False)
    ratios = (crps / crps.loc["whole"]).drop("whole")
    ratios["geometric mean"] = ratios.apply(suite.geometric_mean, axis=1)
    publish(DOCS / "accuracy.md", "ablation", pd.DataFrame(ratios - 1).map("{:+.1%}".format, na_action="ignore"))


if __name__ == "__main__":
    main()
