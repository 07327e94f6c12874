"""`DDNRegressor` on the toy tasks, on several targets, and on tables kept aside from its tuning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GroupShuffleSplit

from benchmarks import trials
from benchmarks.contenders import Estimator
from benchmarks.pages import DOCS, publish
from benchmarks.peers import NGBoost
from benchmarks.uci import test_rows
from ddn_keras.datasets import TOYS, load_uci

Rng = np.random.Generator
# name: training rows, features, and the target given a smooth signal of the first three features
SYNTHETIC: dict[str, tuple[int, int, Callable[[np.ndarray, Rng], np.ndarray]]] = {
    "skewed": (1000, 8, lambda s, rng: rng.lognormal(s, 1)),
    "heavy-tailed": (1000, 8, lambda s, rng: s + 0.5 * rng.standard_t(1.5, len(s))),
    "clustered": (1000, 8, lambda s, rng: rng.normal(10 * np.round(s + rng.normal(size=len(s))), 0.5)),
    "pure noise": (1000, 8, lambda s, rng: rng.normal(size=len(s))),
    "50 rows": (50, 8, lambda s, rng: rng.normal(s, 0.5)),
    "20,000 noisy rows": (20_000, 8, lambda s, rng: rng.normal(s, 3)),
    "200 irrelevant features": (1000, 203, lambda s, rng: rng.normal(s, 0.5)),
}


def unseen_table(name: str, trial: int) -> tuple[Any, ...]:
    """Training features, targets and groups, then test features and targets."""
    rng, groups = np.random.default_rng(trial), None
    if name in SYNTHETIC:
        rows, width, draw = SYNTHETIC[name]
        x = rng.normal(size=(rows + 2000, width))
        y = draw(x[:, 0] + np.sin(2 * x[:, 1]) + 0.3 * x[:, 0] * x[:, 2], rng)
        return x[:rows], y[:rows], None, x[rows:], y[rows:]
    if name == "diabetes":
        x, y = load_diabetes(return_X_y=True)
    else:
        table = load_uci("parkinsons")
        x, y, groups = table.x.to_numpy(float), table.y.total_updrs.to_numpy(), np.asarray(table.groups)
    units = np.arange(len(x)) if groups is None else groups
    train, test = next(GroupShuffleSplit(test_size=0.25, random_state=trial).split(x, groups=units))
    return x[train], y[train], None if groups is None else groups[train], x[test], y[test]


def unseen(table: str, trial: int) -> trials.Row:
    x, y, groups, x_test, y_test = unseen_table(table, trial)
    results = {
        "ours": Estimator().fit(x, y, trial, groups=groups).scores(x_test, y_test),
        "no features": Estimator("fast").fit(0 * x[:, :1], y, trial, groups=groups).scores(0 * x_test[:, :1], y_test),
        "ngboost": NGBoost().fit(x, y, trial).scores(x_test, y_test),
    }
    return {
        f"{score}: {model}": scores[score] for score in ("nll", "crps", "coverage") for model, scores in results.items()
    }


def toy(task: str, trial: int) -> trials.Row:
    x_test, y_test = TOYS[task].sample(20_000, 1000 + trial)
    model = Estimator().fit(*TOYS[task].sample(500, trial), trial).model
    return {"NLL above the truth's": np.log(TOYS[task].pdf(x_test, y_test)).mean() - model.score(x_test, y_test)}


def joint_table(name: str, trial: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Features, targets, and the test rows."""
    rng = np.random.default_rng(trial)
    if name == "16 targets":  # each is a step of a random walk, whose drift depends on the features
        x = rng.normal(size=(1340, 4))
        x, y = pd.DataFrame(x), pd.DataFrame(np.cumsum(np.sin(np.tile(x, 4)) + rng.normal(size=(1340, 16)), axis=1))
    else:
        x, y = (table := load_uci(name)).x, table.y
    test = test_rows(name)[trial] if name == "energy" else rng.permutation(len(x))[:340]
    return x, y, np.isin(np.arange(len(x)), test)


def joint(table: str, trial: int) -> trials.Row:
    x, targets, test = joint_table(table, trial)

    def nll(y: pd.DataFrame | pd.Series) -> float:
        return -Estimator().fit(x[~test], y[~test], trial).model.score(x[test], y[test])

    alone = np.nan if table == "energy" else sum(nll(y) for _, y in targets.items())
    return {"joint NLL": nll(targets), "sum of one-target models' NLL": alone}


def main() -> None:
    args = trials.parser(__doc__).parse_args()
    plans: dict[Callable[..., trials.Row], list[trials.Row]] = {
        toy: [{"task": task, "trial": i} for task in ("m2u", "mng") for i in range(10)],
        unseen: [{"table": table, "trial": i} for table in [*SYNTHETIC, "diabetes", "parkinsons"] for i in (2, 3)],
        joint: [
            {"table": table, "trial": i}
            for table, count in [("energy", 20), ("skillcraft", 1), ("16 targets", 1)]
            for i in range(count)
        ],
    }
    for measure, plan in plans.items():
        results = trials.run(args.out / f"robustness_{measure.__name__}.csv", plan, measure, args.only)
        if len(results):
            groups = results.drop(columns="trial").groupby(results.columns[0], sort=False)
            table = groups.mean().map("{:.3f}".format, na_action="ignore").assign(trials=groups.size())
            publish(
                DOCS / "accuracy.md", measure.__name__, table.drop(columns=["coverage: no features"], errors="ignore")
            )


if __name__ == "__main__":
    main()
