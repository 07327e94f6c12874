"""`ddn fit`."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from sklearn.base import clone

from ddn_keras import metrics
from ddn_keras.cli.holdout import Holdout, take
from ddn_keras.cli.inspecting import score_table
from ddn_keras.cli.opening import on_disk, writing
from ddn_keras.cli.training_table import Roles, TrainingTable
from ddn_keras.distributions import Distribution
from ddn_keras.ensemble.training_set import Block
from ddn_keras.io.shards import Shards
from ddn_keras.tabular import DDNRegressor

BLIND_ROWS = 5_000


def fit(
    model: DDNRegressor,
    data: list[Path],
    output: Path,
    roles: Roles,
    share: float,
    decimal: str | None,
    encoding: str | None,
) -> None:
    seed = model.get_params()["random_state"]
    with ExitStack() as stack:
        shards = Shards.find([stack.enter_context(on_disk(path)) for path in data], encoding)
        draft = stack.enter_context(writing(output, *shards.paths))
        table = TrainingTable(shards, roles, decimal, seed)
        model.set_params(monotone=table.monotone or None)
        with table.naming_rows():
            holdout = Holdout(table.sample, share, seed)
            train(model, holdout, table.other_rows, output.with_name(f"{output.name}.backup"), table.time)
        table.pass_on_spellings(model.encoding_)
        model.save(draft)  # now, so that nothing that goes wrong in scoring can lose it
    test = holdout.test
    if len(test.X) and test.y_upper is None:
        model.calibrate(test.X, test.y, test.sample_weight, test.exposure).save(output)
    print_scores(model, holdout)
    print(f"\nSaved {output}")


def train(
    model: DDNRegressor,
    holdout: Holdout,
    other_rows: Iterable[Block] = (),
    backup_dir: Path | None = None,
    time: str | None = None,
) -> None:
    """Also prints how the columns were read."""
    more_rows = (holdout.of_further(block)._asdict() for block in other_rows)
    model.fit(**holdout.training._asdict(), more_rows=more_rows, backup_dir=backup_dir, time=time)
    described = {column.name: column.describe() for column in model.encoding_.columns}
    if exposure := model.encoding_.exposure:
        described[str(exposure.name)] = "EXPOSURE"
    targets = zip(holdout.training.y, model.model_.supports, strict=True)
    described |= {name: f"TARGET: {support.describe()}" for name, support in targets}
    print(f"Trained on {holdout.num_trained:,} rows. The columns were read as:")
    print("\n".join(f"  {name:{max(map(len, described))}}  {text}" for name, text in described.items()))


def print_scores(model: DDNRegressor, holdout: Holdout) -> None:
    test = holdout.test
    if len(test.X):
        dists = {"model": model.predict_distribution(test.X, test.exposure), "no features": _blind(model, holdout)}
        scores = {name: metrics.summary(dist, test.y, test.sample_weight, test.y_upper) for name, dist in dists.items()}
        print(f"\nOn {len(test.X):,} held-out rows (lower is better; coverage should be near 0.9):")
        print(score_table(scores))
        own, without = (metrics.row_log_likelihoods(dist, test.y, test.y_upper) for dist in dists.values())
        if not metrics.is_clearly_positive(own - without, test.sample_weight):
            print("\nThe features did not help: on these rows, the model is not clearly better than one without them.")
    if drift := model.encoding_.drift:
        coverage = ", ".join(f"{share:.2f}" for share in drift.coverage)
        rows = f"the latest {drift.rows:,} rows by {drift.column!r}"
        print(f"\nOn {rows}, trained on the earlier ones: 90% coverage {coverage}.")
        if any(drift.variance):
            print("Answers for rows after the last in training are widened to make up for that.")


def _blind(model: DDNRegressor, holdout: Holdout) -> Distribution:
    """What a model without features predicts for the held-out rows."""
    training = holdout.training
    rows = take(
        training, np.random.default_rng(0).permutation(np.flatnonzero(np.asarray(training.sample_weight)))[:BLIND_ROWS]
    )
    blind = clone(model).set_params(quality="fast", monotone=None)
    blind.fit(**rows._replace(X=np.zeros((len(rows.X), 1)))._asdict())
    return blind.predict_distribution(np.zeros((len(holdout.test.X), 1)), holdout.test.exposure)
