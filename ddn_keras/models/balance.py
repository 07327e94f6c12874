"""Makes the predicted means add up to the observed total, with the least change to the distributions.

The likelihood gives a rare large value no more say than any other row, though such values rule a total. The least
change that moves a mean, in the sense of the KL divergence, multiplies each mass by `exp(strength * value)`.
"""

from functools import partial

import numpy as np
from keras import ops
from scipy.optimize import brentq
from scipy.special import softmax

from ddn_keras.data.reader import Features, Scaled
from ddn_keras.distributions.runner import Runner, snapshot
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.layers import ExposureHead
from ddn_keras.models import held_out, runners
from ddn_keras.models.graph import DensityGraph
from ddn_keras.models.held_out import Questions

MAX_ROWS = 6_000
MAX_CELLS = 2**23
MAX_DIVERGENCE = 0.04  # nats a row: one mistyped target must not drag every answer after it
MAX_STRENGTH = 8.0  # the log of the most by which one bin may gain on another


def balance(model: DensityGraph, rows: Questions, rng: np.random.Generator) -> None:
    """Adds to the tilt of a default `model`'s head. `rows` are the training rows, whose `folds` are unused."""
    head = model.head
    if isinstance(head, ExposureHead):
        _scale_rate(model, head, rows)
        return
    shares = softmax(np.array(head.member_logits))
    size = min(MAX_ROWS, MAX_CELLS // (head.num_targets * head.num_bins))
    rows = _sample(rows, head.members, size, rng)
    runner = runners.shared(model, "bins", _bin_runner)
    inputs = (rows.x, rows.latents.known, rows.folds)
    masses, means = runner.run("bins", lambda bins: bins, snapshot(model.weights), inputs)
    counts = rows.weights * shares[rows.folds]
    tilts = []
    for target, y in enumerate(rows.values.T):
        observed = np.average(y, weights=rows.weights)
        tilts.append(_fit_tilt(masses[:, target], means[:, target], counts / counts.sum(), observed))
    head.tilt.assign_add(np.broadcast_to(tilts, head.tilt.shape).astype("float32"))


def _scale_rate(model: DensityGraph, head: ExposureHead, rows: Questions) -> None:
    """This head's means follow its rate, whatever the tilt."""
    blocks = np.array_split(rows.x.values, len(rows.weights) // MAX_ROWS + 1)
    levels = [np.asarray(head.level(*head.unpack(model(Scaled(x)))[1:]))[0, :, 0] for x in blocks]
    predicted = rows.weights @ np.exp(np.concatenate(levels) + np.array(head.log_unit), dtype=float)
    change = np.log(rows.weights @ rows.values[:, 0] / predicted)
    head.parts["rate"].bias.assign_add(np.array([[[change, 0]]], "float32"))


def _bin_runner(model: DensityGraph) -> Runner:
    """It is used once a fit, so compiling it would take longer than it saves."""
    return Runner(partial(_bins, model), model.weights, False, model.row_cost() * model.num_targets, chunk_rows=(1024,))


def _bins(model: DensityGraph, rows: tuple[Features, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Each bin's mass under the row's own member, and the target's mean given that bin: `(rows, targets, bins)`."""
    x, known, members = rows
    parameters = held_out.own_fold(held_out.widened_parameters(model, x, known), members, model.members)
    latents = model.head.conditionals(parameters)
    return ops.exp(latents.log_masses)[0], latents.expect_in_bins(model.head.target_links.observe)[0]


def _sample(rows: Questions, members: int, size: int, rng: np.random.Generator) -> Questions:
    """About `size` rows. The most extreme are all kept, and of a small table each row goes to several members."""
    count = len(rows.weights)
    if count > size:
        y = rows.values
        distance = np.abs(y - np.median(y, axis=0)) * rows.weights[:, None]
        order = np.argsort(-(distance / (distance.sum(axis=0) + 1e-30)).max(axis=1))
        extreme, rest = np.split(order, [size // 5])
        rows = rows.take(np.concatenate([extreme, rng.choice(rest, size - len(extreme), replace=False)]))
        rows.weights[len(extreme) :] *= len(rest) / (size - len(extreme))
        count = size
    repeats = min(size // count, members)
    turns = rng.permutation(count) + np.arange(repeats)[:, None]
    return rows.take(np.tile(np.arange(count), repeats))._replace(folds=turns.ravel() % members)


def _fit_tilt(masses: np.ndarray, means: np.ndarray, counts: np.ndarray, observed: float) -> np.ndarray:
    """`(bins,)`. A bin's value is its mean over the rows that use it, as all rows share one tilt."""
    usage = counts @ masses + 1e-30
    amounts = masses * means
    row_means = amounts.sum(axis=-1, keepdims=True)
    values = counts @ (amounts - masses * row_means) / usage
    values = np.maximum.accumulate(np.where(usage > 1e-9, values, values[usage > 1e-9].min()), axis=-1)
    values = (values / (np.ptp(values) + 1e-30)).astype("float32")

    def excess(strength: float) -> float:
        factors = np.exp(strength * values)
        return counts @ ((amounts @ factors) / (masses @ factors)) - observed

    def overreach(strength: float) -> float:
        """The divergence of the tilted masses from the present ones, over what is allowed."""
        factors = np.exp(strength * values)
        totals = masses @ factors
        divergence = strength * (masses @ (factors * values)) / totals - np.log(totals)
        return counts @ divergence - MAX_DIVERGENCE

    limit = -np.sign(excess(0.0)) * MAX_STRENGTH
    if not np.isfinite(limit) or limit == 0:
        return 0 * np.nan_to_num(values)
    if overreach(limit) > 0:
        limit = brentq(overreach, 0, limit, rtol=0.01)
    strength = limit if excess(limit) * limit <= 0 else brentq(excess, 0, limit, rtol=1e-3)
    return strength * values
