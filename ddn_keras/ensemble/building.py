"""The untrained teacher networks and the untrained student, made to suit a training set."""

import numpy as np

from ddn_keras.ensemble.recipes import PERIODIC_FEATURES, VERY_WIDE, Plan, Recipe
from ddn_keras.ensemble.training_set import TrainingSet
from ddn_keras.models import AdaptiveDDN
from ddn_keras.models.adaptive import MEMBER_OPTIONS

MIN_FREQUENCY = 0.3  # of the student's waves


def new_networks(recipe: Recipe, data: TrainingSet, gains: np.ndarray, rng: np.random.Generator) -> AdaptiveDDN:
    """A member for each kind and fold. `gains`, `(folds, features)`, say which features trees found useful."""
    model = _new_model(recipe, data, gains, rng)
    model.head.target_links.adapt(data.rows.labels, data.supports, data.encoding.exposure is not None)
    visible = [(gains > 0) | (gains.shape[1] < kind.screened_from) for kind in recipe.kinds]
    model.get_layer("embedding").visible.assign(np.concatenate(visible).astype("float32"))
    return model


def new_student(
    plan: Plan,
    networks: AdaptiveDDN,
    shares: np.ndarray,
    data: TrainingSet,
    gains: np.ndarray,
    rng: np.random.Generator,
) -> AdaptiveDDN:
    """It takes after the kinds of network that earned the largest `shares`."""
    kinds = plan.teachers.kinds
    monotone = data.encoding.feature_directions(gains.shape[1])
    exposed = data.encoding.exposure is not None
    moving_grid = bool(shares @ [kind.moving_grid for kind in kinds] > 0.4) or exposed or any(monotone)
    options = {"moving_grid": moving_grid, "monotone": monotone, "exposed": exposed}
    student = _new_model(plan.student, data, gains.mean(axis=0, keepdims=True), rng, **options)

    frequencies = student.get_layer("embedding").frequencies
    scale = np.exp(shares @ np.log([max(kind.frequency_scale, MIN_FREQUENCY) for kind in kinds]))
    frequencies.assign(np.array(frequencies) * np.float32(scale))
    links = student.head.target_links
    links.set_weights(networks.head.target_links.get_weights())
    links.recall_supports()
    if exposed:
        links.free_tails()  # a longer exposure goes past the training targets
        labels = data.rows.labels
        y = labels.scaled(student.scalings()).low[:, 0]
        student.head.adapt_levels(y, np.exp(data.rows.x[:, -1], dtype=float), labels.weights)
    return student


def _new_model(
    recipe: Recipe, data: TrainingSet, gains: np.ndarray, rng: np.random.Generator, **own: object
) -> AdaptiveDDN:
    folds, num_features = gains.shape
    options: dict = {name: recipe.per_member(name, folds) for name in MEMBER_OPTIONS} | recipe.network | own
    options |= {"members": len(recipe.kinds) * folds, "supports": data.supports, "seed": int(rng.integers(2**31))}
    options |= {"periodic_features": PERIODIC_FEATURES if num_features >= VERY_WIDE else None}
    model = AdaptiveDDN(num_features, len(data.supports), holdout=0, feature_curves=False, **options)
    model.feature_scaler.set_statistics(np.zeros(num_features), np.ones(num_features))  # type: ignore[union-attr]
    embedding = model.get_layer("embedding")
    if embedding.num_chosen:
        best = np.argsort(-gains, axis=1)[:, : embedding.num_chosen]
        embedding.chosen.assign(np.tile(best, (len(recipe.kinds), 1)).astype("float32"))
    return model
