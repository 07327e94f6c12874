"""From encoded rows to a fitted, weighted and pruned ensemble."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from ddn_keras.data.inputs import Targets
from ddn_keras.data.summary import Summary, representative
from ddn_keras.distributions.support import Support
from ddn_keras.ensemble import folds, stacking
from ddn_keras.ensemble.recipes import PERIODIC_FEATURES, VERY_WIDE, Recipe
from ddn_keras.ensemble.samples import Folded
from ddn_keras.ensemble.training import Rows, train
from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.adaptive import MEMBER_OPTIONS


def new_ensemble(
    recipe: Recipe, training: Folded, supports: Sequence[Support], rng: np.random.Generator
) -> AdaptiveDDN:
    """An untrained model with a member for each kind and fold, adapted to the `training` rows."""
    data, trains_on = training
    options: dict[str, Any] = {name: recipe.per_member(name) for name in MEMBER_OPTIONS} | recipe.network
    num_features, y = data.x.shape[1], representative(data.low, data.high)
    options["periodic_features"] = PERIODIC_FEATURES if num_features >= VERY_WIDE else None
    seed = int(rng.integers(2**31))
    model = AdaptiveDDN(num_features, y.shape[1], members=len(options["beta"]), supports=supports, seed=seed, **options)
    model.adapt_to(Summary(np.zeros(num_features), np.ones(num_features), y, data.weights))  # already encoded
    screened = [num_features >= kind.screened_from for kind in recipe.kinds]
    embedding = model.get_layer("embedding")
    if any(screened) or embedding.num_chosen:
        gains = np.array([folds.screen(data.x, y, np.flatnonzero(rows), rng) for rows in trains_on.T])
        visible = [(gains > 0) | (not is_screened) for is_screened in screened]
        embedding.visible.assign(np.concatenate(visible).astype("float32"))
        if embedding.num_chosen:
            best = np.argsort(-gains, axis=1)[:, : embedding.num_chosen]
            embedding.chosen.assign(np.tile(best, (len(recipe.kinds), 1)).astype("float32"))
    return model


def fit_ensemble(
    model: AdaptiveDDN,
    recipe: Recipe,
    windows: Iterator[Folded],
    validation: Folded,
    rng: np.random.Generator,
    verbose: bool,
    backup_dir: str | Path | None,
) -> tuple[AdaptiveDDN, pd.DataFrame]:
    """Also returns each kind's held-out NLL at each check."""
    reader = model.reader()

    def scaled(rows: Folded) -> Rows:
        x, low, high, weights = rows.sample
        return Rows(x, reader.scale_targets(low, high), weights, rows.mask)

    held_out = scaled(validation)
    held_out = held_out._replace(targets=_spread_ties(model, held_out.targets, rng))
    checkpoints = train(model, recipe, map(scaled, windows), held_out, rng, verbose, backup_dir)
    moving = model.moving_grid.reshape(-1, recipe.folds).min(axis=1)
    shares, widenings = stacking.stack(checkpoints.pooled, held_out.weights, moving, bool(held_out.mask.all()))
    shares = np.repeat(shares, recipe.folds)
    # Added, so that a fine-tuned ensemble keeps the balance that it came with.
    model.member_logits.assign_add(np.log(np.maximum(shares, 1e-30)).astype("float32"))
    model.log_widening.assign_add(np.repeat(widenings, recipe.folds, axis=0).astype("float32"))
    steps, scores = zip(*checkpoints.history.items(), strict=True)
    history = pd.DataFrame(-np.array(scores), index=pd.Index(steps, name="step")).rename_axis(columns="kind")
    return (model if shares.all() else model.select(np.flatnonzero(shares).tolist())), history


def _spread_ties(model: AdaptiveDDN, targets: Targets, rng: np.random.Generator) -> Targets:
    """Dithers once, as training does at every step, so that a spike on a repeated value wins no check."""
    noise = rng.uniform(-0.5, 0.5, targets.low.shape).astype("float32")
    moved = model.dither(Targets(*map(ops.convert_to_tensor, targets)), ops.convert_to_tensor(noise))
    return Targets(*map(np.asarray, moved))
