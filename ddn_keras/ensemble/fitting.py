"""From a training set to one fitted network. `fit_model` has the steps in order."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddn_keras.data.reader import Scaled
from ddn_keras.distributions.families.observed import Interval
from ddn_keras.distributions.runner import snapshot
from ddn_keras.ensemble import building, doubts, stacking
from ddn_keras.ensemble.distilling import Lessons, distil
from ddn_keras.ensemble.folds import Folds, Rows
from ddn_keras.ensemble.learners import Examples, Learner, fit_learners
from ddn_keras.ensemble.mixing import Mixer
from ddn_keras.ensemble.reach import Reach, latent_values
from ddn_keras.ensemble.recipes import Plan, Recipe, choose_plan
from ddn_keras.ensemble.screening import screen_folds
from ddn_keras.ensemble.teachers import Teachers
from ddn_keras.ensemble.training import Session, train
from ddn_keras.ensemble.training_set import TrainingSet
from ddn_keras.models import AdaptiveDDN, held_out
from ddn_keras.models.balance import balance
from ddn_keras.models.held_out import Observe, Questions


class Trained(NamedTuple):
    teachers: Teachers
    checked: Questions
    history: pd.DataFrame


def fit_model(
    data: TrainingSet, quality: str, earlier: AdaptiveDDN | None, session: Session
) -> tuple[AdaptiveDDN, pd.DataFrame]:
    """Fine-tunes a copy of `earlier`, if there is one. Also returns the history, and completes `data.encoding`."""
    rng = session.rng.spawn(1)[0]  # apart from that of the batches, so that a resumed fit draws the same
    plan = choose_plan(quality, len(data), len(data.supports))
    if earlier:
        model, history = _fine_tune(earlier, plan.teachers.for_fine_tuning(earlier.members), data, session, rng)
    else:
        model, history = _teach(plan, data, session, rng)
    if not data.is_censored:  # else the total is not known
        everything = np.arange(len(data.rows.x))
        balance(model, _questions(model, data.rows, everything, everything), rng)
    model.target_names = tuple(data.target_names) if data.target_names else None
    if session.backup:
        session.backup.remove()
    return model, history


def _teach(
    plan: Plan, data: TrainingSet, session: Session, rng: np.random.Generator
) -> tuple[AdaptiveDDN, pd.DataFrame]:
    folds = Folds(plan.teachers.folds, data.num_parts, bool(data.rows.probed.any()))
    gains = screen_folds(data.rows, folds, rng)
    networks = building.new_networks(plan.teachers, data, gains, rng)
    learners, noise = _fit_learners(plan, networks, data, folds, gains, rng)
    plan = plan.for_noise(noise) if learners else plan
    teachers, checked, history = _train(networks, plan.teachers, folds, data, session, rng)

    candidates = [teachers]
    if len(data.supports) == 1:
        # Teachers that will predict the future earn their votes on it.
        voters = _questions(networks, data.rows, *folds.held_out(data.rows, True, rng)) if folds.has_probe else checked
        candidates.append(teachers.agreeing(learners, voters))
    teachers = _stack(candidates, networks, checked, data)

    doubts.forget_useless_levels(data.encoding, teachers, checked)
    doubts.measure_columns(data.encoding, teachers, checked, rng)
    _measure_drift(teachers, networks, data, folds, rng)

    student = building.new_student(plan, networks, teachers.shares, data, gains, rng)
    mixer = Mixer(data, data.rows.labels.scaled(student.scalings()).low, rng)
    distil(student, plan.student, Lessons(teachers, folds.count, mixer, data.encoding, networks.head, rng), session)
    return student, history


def _fine_tune(
    earlier: AdaptiveDDN, recipe: Recipe, data: TrainingSet, session: Session, rng: np.random.Generator
) -> tuple[AdaptiveDDN, pd.DataFrame]:
    """Each member goes on as a fold. The probe starts as a copy of the heaviest."""
    folds = Folds(recipe.folds, data.num_parts, bool(data.rows.probed.any()))
    heaviest = int(np.argmax(np.array(earlier.head.member_logits)))
    model = earlier.select([*range(earlier.members), heaviest][: len(folds)])
    model.head.target_links.extend(data.rows.labels)
    teachers, checked, history = _train(model, recipe, folds, data, session, rng)
    _measure_drift(_stack([teachers], model, checked, data), model, data, folds, rng)
    return (model.select(range(folds.count)) if folds.has_probe else model), history


def _train(
    model: AdaptiveDDN, recipe: Recipe, folds: Folds, data: TrainingSet, session: Session, rng: np.random.Generator
) -> Trained:
    checked = _questions(model, data.rows, *folds.held_out(data.rows, data.is_validated, rng), rng)
    examiner, history = train(model, recipe, folds, data.windows(session.rng), checked, _observer(model, data), session)
    moving = model.head.moving_grid.reshape(-1, len(folds)).min(axis=1)
    cuts = np.array(model.head.target_links.cuts)
    shares = np.full(len(moving), 1 / len(moving))
    reach = Reach.of(_seen(model, data.rows))
    return Trained(Teachers(examiner, snapshot(model.weights), cuts, reach, shares, moving), checked, history)


def _fit_learners(
    plan: Plan, model: AdaptiveDDN, data: TrainingSet, folds: Folds, gains: np.ndarray, rng: np.random.Generator
) -> tuple[list[Learner], float]:
    """Also the best one's error on held-out rows, as a share of the target's spread."""
    rows = data.rows
    z = latent_values(_seen(model, rows))[:, 0]
    examples = Examples(rows.x, z, folds.trains_on(rows))
    learners = fit_learners(plan.learners, examples, gains.mean(axis=0), rows.labels.weights, rng)
    positions, owners = folds.held_out(rows, data.is_validated, rng)
    misses = (each(rows.x[positions])[np.arange(len(owners)), owners] - z[positions] for each in learners)
    return learners, min((np.abs(each).mean() for each in misses), default=0) / (np.abs(z - z.mean()).mean() + 1e-9)


def _stack(candidates: list[Teachers], model: AdaptiveDDN, checked: Questions, data: TrainingSet) -> Teachers:
    """The best of the `candidates`, once each is weighted and widened. Also widens `model`."""
    observe = _observer(model, data)
    stacks = [stacking.stack(each.ask(checked), checked, each.movable, observe) for each in candidates]
    best = int(np.argmax([stack.score for stack in stacks]))
    teachers = candidates[best]
    log_widenings = np.repeat(stacks[best].log_widenings, teachers.examiner.folds, axis=0)
    if data.is_validated:  # the widenings are the probe's, and the other folds have learned from those rows already
        log_widenings -= np.maximum(teachers.log_widths_over_probe(checked), 0)
    model.head.log_widening.assign_add(log_widenings)
    return replace(teachers, state=snapshot(model.weights), shares=stacks[best].shares)


def _measure_drift(
    teachers: Teachers, model: AdaptiveDDN, data: TrainingSet, folds: Folds, rng: np.random.Generator
) -> None:
    if data.time and folds.has_probe and not data.is_validated:
        later, probe = folds.held_out(data.rows, True, rng)
        elapsed = data.times[later] - data.last_early_time
        rows = _questions(model, data.rows, later, probe)
        data.encoding.drift = doubts.measure_drift(data.time, teachers, rows, elapsed)


def _seen(model: AdaptiveDDN, rows: Rows) -> Interval:
    return held_out.to_latents(model.head, rows.labels.scaled(model.scalings())).seen


def _observer(model: AdaptiveDDN, data: TrainingSet) -> Observe | None:
    return None if data.is_censored else partial(held_out.observe, model.head)


def _questions(
    model: AdaptiveDDN, rows: Rows, positions: np.ndarray, folds: np.ndarray, rng: np.random.Generator | None = None
) -> Questions:
    rows = rows.take(positions)
    weights = held_out.effective_weights(rows.labels.weights, rows.originals)
    latents = held_out.to_latents(model.head, rows.labels.scaled(model.scalings()), rng)
    return Questions(Scaled(rows.x), latents, weights, folds)
