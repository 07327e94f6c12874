"""What each part of `DDNRegressor` earns, and what another decoder would: on resplits of real tables' training rows."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd

from benchmarks import suite, trials
from benchmarks.pages import DOCS, publish
from benchmarks.wide_kernel import WideBlock
from ddn_keras import DDNRegressor
from ddn_keras.distributions.families import warp
from ddn_keras.ensemble import fitting, recipes
from ddn_keras.ensemble.teachers import Teachers
from ddn_keras.layers import bin_decoder
from ddn_keras.models import AdaptiveDDN

STANDARD = recipes.SMALL_PLANS["standard"]
ROWS = 1_000  # of training, at most


def with_plan(**changes: object) -> AbstractContextManager:
    return mock.patch.dict(recipes.SMALL_PLANS, standard=STANDARD._replace(**changes))


def with_kinds(*kinds: recipes.Kind) -> AbstractContextManager:
    """The first kind fills the places that are left, so that the ensemble stays as large."""
    spare = [replace(kinds[0], name=f"copy {i}") for i in range(len(STANDARD.teachers.kinds) - len(kinds))]
    return with_plan(teachers=replace(STANDARD.teachers, kinds=(*kinds, *spare)))


def with_network(**options: object) -> AbstractContextManager:
    """For the teachers and the student alike."""
    teachers, student = (replace(r, network=r.network | options) for r in (STANDARD.teachers, STANDARD.student))
    return with_plan(teachers=teachers, student=student)


@contextmanager
def with_wide_kernel() -> Iterator[None]:
    """Compiled functions are kept by a model's `architecture`, which must then differ from the usual one."""
    architecture = AdaptiveDDN.architecture
    with (
        mock.patch.object(bin_decoder, "UpsampleConvBlock1D", WideBlock),
        mock.patch.object(AdaptiveDDN, "architecture", lambda *args, **kwargs: architecture(*args, **kwargs) + " "),
    ):
        yield


VARIANTS: dict[str, Callable[[], AbstractContextManager]] = {
    "whole": nullcontext,
    "no Gaussian process": lambda: with_plan(learners=("forest",)),
    "no forest": lambda: with_plan(learners=("process",)),
    "no agreed centre": lambda: mock.patch.object(Teachers, "agreeing", lambda self, *_: self),
    "no warp": lambda: mock.patch.object(warp, "MIN_GAIN", float("inf")),
    "no balance of totals": lambda: mock.patch.object(fitting, "balance", lambda *_: None),
    "one kind of network": lambda: with_kinds(STANDARD.teachers.kinds[0]),
    "1 decoder block, not 2": lambda: with_network(filters=()),
    "3 decoder blocks": lambda: with_network(filters=(8, 4)),
    "kernels 7 wide, not 3": with_wide_kernel,
    "a latent size of 16, not 32": lambda: with_network(latent_dim=16),
    "a latent size of 64": lambda: with_network(latent_dim=64),
    "512 bins, not 128": lambda: with_network(num_bins=512),
}


def measure(folder: Path, table: str, variant: str) -> trials.Row:
    (target,) = suite.read_index(folder)[table]["targets"]
    train, test = suite.split_table(folder, table, 1)
    y = test[target].to_numpy(float)
    with VARIANTS[variant]():
        model = DDNRegressor(random_state=0, verbose=False)
        dist = model.fit(train.drop(columns=target)[-ROWS:], train[target][-ROWS:]).predict_distribution(test)
        return {
            "crps": suite.crps(dist.quantile(suite.LEVELS), y),
            "nll": -dist.log_prob(y).mean(),
            "total": dist.mean().sum() / y.sum(),
        }


def report(results: pd.DataFrame) -> None:
    crps, nll, total = (results.pivot_table(key, "variant", "table", sort=False) for key in ("crps", "nll", "total"))
    ratios = crps / crps.loc["whole"]
    misses = (total - 1).abs()
    columns = {
        "CRPS": (ratios.apply(suite.geometric_mean, axis=1) - 1).map("{:+.1%}".format),
        "on the worst table": (ratios.max(axis=1) - 1).map("{:+.1%}".format),
        "on the best": (ratios.min(axis=1) - 1).map("{:+.1%}".format),
        "NLL": (nll - nll.loc["whole"]).mean(axis=1).map("{:+.3f}".format),
        "miss of the total": (misses - misses.loc["whole"]).mean(axis=1).map("{:+.1%}".format),
        "tables": ratios.count(axis=1),
    }
    publish(DOCS / "accuracy.md", "ablation", pd.DataFrame(columns).drop("whole"))


def main() -> None:
    parser = trials.parser(__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    plan = [
        {"table": table, "variant": variant} for table in suite.best_peers(args.folder).index for variant in VARIANTS
    ]
    report(trials.run(args.out / "ablation.csv", plan, partial(measure, args.folder), args.only))


if __name__ == "__main__":
    main()
