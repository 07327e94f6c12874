"""What each part of `DDNRegressor` earns: the rise in test NLL when it is taken out."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import trials
from benchmarks.contenders import Estimator
from benchmarks.pages import DOCS, publish
from benchmarks.robustness import unseen_table
from benchmarks.uci import split_table
from ddn_keras.datasets import M2U
from ddn_keras.distributions import warp
from ddn_keras.ensemble import recipes, stacking

STANDARD = recipes.SMALL_RECIPES["standard"]
TABLES = ["yacht", "concrete", "m2u", "skewed"]
SPLITS = 2


def with_recipe(**changes: Any) -> Any:
    return mock.patch.dict(recipes.SMALL_RECIPES, standard=replace(STANDARD, **changes))


def with_kinds(**changes: Any) -> Any:
    return with_recipe(kinds=tuple(replace(kind, **changes) for kind in STANDARD.kinds))


def unstacked(pooled: np.ndarray, *_: Any, **__: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.full(pooled.shape[2], 1 / pooled.shape[2]), np.zeros(pooled.shape[2:])


VARIANTS: dict[str, Callable[[], Any]] = {
    "whole": ExitStack,
    "no warp": lambda: mock.patch.object(warp, "MIN_GAIN", np.inf),
    "no weighting or widening": lambda: mock.patch.object(stacking, "stack", unstacked),
    "no moving grid": lambda: with_kinds(moving_grid=False),
    "no periodic embedding": lambda: with_kinds(frequency_scale=0.0),
    "no screening": lambda: with_kinds(screened_from=np.inf),
    "one kind": lambda: with_recipe(kinds=STANDARD.kinds[:1]),
    "one fold": lambda: with_recipe(folds=1),
}


def measure(variant: str, table: str, split: int) -> trials.Row:
    if table == "m2u":
        x, y, x_test, y_test = *M2U().sample(500, split), *M2U().sample(5000, 1000 + split)
    elif table == "skewed":
        x, y, _, x_test, y_test = unseen_table(table, split)
    else:
        x, y, x_test, y_test = split_table(table, split)
    with VARIANTS[variant]():
        return {"nll": -Estimator().fit(x, y, split).model.score(x_test, y_test)}


def main() -> None:
    args = trials.parser(__doc__).parse_args()
    plan = [{"variant": v, "table": t, "split": i} for t in TABLES for v in VARIANTS for i in range(SPLITS)]
    means = trials.run(args.out / "ablation.csv", plan, measure, args.only).pivot_table(
        "nll", "variant", "table", sort=False
    )
    publish(DOCS / "accuracy.md", "ablation", (means - means.loc["whole"]).drop("whole").map("{:+.2f}".format))


if __name__ == "__main__":
    main()
