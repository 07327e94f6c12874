"""From a training set to a fitted, weighted and pruned ensemble. `fit_ensemble` has the steps in order."""

from functools import partial

import numpy as np
import pandas as pd

from ddn_keras.data.reader import Scaled
from ddn_keras.distributions.runner import snapshot
from ddn_keras.ensemble import doubts, stacking
from ddn_keras.ensemble.folds import Folds, Rows
from ddn_keras.ensemble.recipes import PERIODIC_FEATURES, VERY_WIDE, Recipe, choose_recipe
from ddn_keras.ensemble.screening import screen
from ddn_keras.ensemble.training import Session, train
from ddn_keras.ensemble.training_set import TrainingSet
from ddn_keras.models import AdaptiveDDN, held_out
from ddn_keras.models.adaptive import MEMBER_OPTIONS
from ddn_keras.models.balance import balance
from ddn_keras.models.held_out import Questions

UNUSED = -70.0  # the log-weight of a member that is to be dropped


def fit_ensemble(
    data: TrainingSet, quality: str, earlier: AdaptiveDDN | None, session: Session
) -> tuple[AdaptiveDDN, pd.DataFrame]:
    """Fine-tunes a copy of `earlier`, if there is one. Also returns the history, and completes `data.encoding`."""
    rng = session.rng
    after_training = rng.spawn(1)[0]  # the same whether or not training was resumed
    recipe = choose_recipe(quality, len(data))
    recipe = recipe.for_fine_tuning(earlier.members) if earlier else recipe
    folds = Folds(recipe.folds, data.num_parts, bool(data.rows.probed.any()))
    model = _continued(earlier, data, folds) if earlier else _new_ensemble(recipe, data, folds, rng)

    checked = _questions(model, data.rows, *folds.held_out(data.rows, data.is_validated, rng))
    checked = held_out.spread_ties(model.head, checked, rng)
    examiner, history = train(model, recipe, folds, data.windows(rng), checked, session)

    moving = model.head.moving_grid.reshape(-1, len(folds)).min(axis=1)
    shares, log_widenings = stacking.stack(examiner.ask(snapshot(model.weights), checked), checked, moving)
    is_kept = np.outer(shares > 0, np.arange(len(folds)) < folds.count).ravel()
    # Added, so that a fine-tuned ensemble keeps the balance that it came with.
    logits = np.where(is_kept, np.log(np.repeat(shares, len(folds)) + 1e-30), UNUSED)
    model.head.member_logits.assign_add(logits.astype("float32"))
    model.head.log_widening.assign_add(np.repeat(log_widenings, len(folds), axis=0))

    panel = doubts.Panel(partial(examiner.ask, snapshot(model.weights)), shares)
    if not earlier:
        doubts.forget_useless_levels(data.encoding, panel, checked)
        doubts.measure_columns(data.encoding, panel, checked, after_training)
    if data.time and folds.has_probe and not data.is_validated:
        later, probe = folds.held_out(data.rows, True, after_training)
        elapsed = data.times[later] - data.last_early_time
        data.encoding.drift = doubts.measure_drift(
            data.time, panel, _questions(model, data.rows, later, probe), elapsed
        )

    everything = np.arange(len(data.rows.x))
    balance(model.head, model.weights, examiner, _questions(model, data.rows, everything, everything), after_training)
    model.target_names = tuple(data.target_names) if data.target_names else None
    return (model if is_kept.all() else model.select(np.flatnonzero(is_kept).tolist())), history


def _new_ensemble(recipe: Recipe, data: TrainingSet, folds: Folds, rng: np.random.Generator) -> AdaptiveDDN:
    """An untrained model with a member for each kind and fold, adapted to the training rows."""
    x, labels = data.rows.x, data.rows.labels
    num_features = x.shape[1]
    options: dict = {name: recipe.per_member(name, len(folds)) for name in MEMBER_OPTIONS} | recipe.network
    options |= {"members": len(recipe.kinds) * len(folds), "supports": data.supports, "seed": int(rng.integers(2**31))}
    options |= {"periodic_features": PERIODIC_FEATURES if num_features >= VERY_WIDE else None}
    model = AdaptiveDDN(num_features, len(data.supports), holdout=0, feature_curves=False, **options)
    model.head.adapt_to(labels, labels)
    model.feature_scaler.set_statistics(np.zeros(num_features), np.ones(num_features))  # type: ignore[union-attr]

    screened = [num_features >= kind.screened_from for kind in recipe.kinds]
    embedding = model.get_layer("embedding")
    if any(screened) or embedding.num_chosen:
        gains = np.array([screen(x, labels.values, np.flatnonzero(own), rng) for own in folds.trains_on(data.rows).T])
        visible = [(gains > 0) | (not is_screened) for is_screened in screened]
        embedding.visible.assign(np.concatenate(visible).astype("float32"))
        if embedding.num_chosen:
            best = np.argsort(-gains, axis=1)[:, : embedding.num_chosen]
            embedding.chosen.assign(np.tile(best, (len(recipe.kinds), 1)).astype("float32"))
    return model


def _continued(earlier: AdaptiveDDN, data: TrainingSet, folds: Folds) -> AdaptiveDDN:
    """Each member goes on as a fold. The probe starts as a copy of the heaviest."""
    heaviest = int(np.argmax(np.array(earlier.head.member_logits)))
    model = earlier.select([*range(earlier.members), heaviest][: len(folds)])
    model.head.target_links.extend(data.rows.labels)
    return model


def _questions(model: AdaptiveDDN, rows: Rows, positions: np.ndarray, folds: np.ndarray) -> Questions:
    rows = rows.take(positions)
    weights = held_out.effective_weights(rows.labels.weights, rows.originals)
    return Questions(Scaled(rows.x), rows.labels.scaled(model.scalings()), weights, folds)
