"""The compiled functions behind a model's distributions, and their reuse."""

import threading
from collections.abc import Callable
from typing import Literal, TypeVar

import cachetools
import keras
import numpy as np
from keras import ops, tree

from ddn_keras.data.reader import Features
from ddn_keras.distributions.runner import Runner, snapshot
from ddn_keras.distributions.tensors import Tensor, Tensors
from ddn_keras.models.graph import DensityGraph

MAX_STORED_PARAMETERS = 2**23  # past this many, a distribution keeps its rows' features instead
MIN_COMPILED_CHAIN = 2**28  # floats: a network for each target compiles slowly, and XLA saves only a third of its time

# `outputs` goes from features to parameters, `parameters` on to a family, and `features` all the way.
Stage = Literal["outputs", "parameters", "features"]
Model = TypeVar("Model", bound=DensityGraph)
Made = TypeVar("Made")

_SHARED: cachetools.LRUCache[str, dict] = cachetools.LRUCache(8)
_LOCK = threading.RLock()


def shared(model: Model, key: str, make: Callable[[Model], Made]) -> Made:
    """`make(model)`, made once for each architecture. It must take the weights as arguments.

    It is given a blank copy, so that it neither keeps a model alive nor changes with one. An encoder may hold
    state outside its weights, such as a vocabulary, so a model that has one shares nothing.
    """
    with _LOCK:
        cache = _SHARED if model.encoder is None else model.__dict__.setdefault("_compiled", cachetools.LRUCache(1))
        architecture = model.architecture()
        if architecture not in cache:
            cache[architecture] = {"model": model.blank_copy() if model.encoder is None else model}
        made = cache[architecture]
        if key not in made:
            made[key] = make(made["model"])
        return made[key]


def prepare_rows(
    model: DensityGraph, features: Features, variance: np.ndarray | None
) -> tuple[Runner, list[Tensor], Tensors]:
    """What a `Distribution` keeps: a runner, a snapshot of the weights, and the rows' parameters or features."""
    parts = tree.flatten(features)
    size = len(parts[0]) * int(np.prod(model.output.shape[1:]))
    stage: Stage = "features" if size > max(MAX_STORED_PARAMETERS, sum(part.size for part in parts)) else "parameters"
    if stage == "features":
        rows = tree.map_structure(np.copy, features)
    else:
        network = _runner(model, "outputs", model.jit_compile)
        rows = network.run("outputs", lambda outputs: outputs, snapshot(model.weights), features)
    is_widened = variance is not None and variance.any()
    state = snapshot(_variables(model, stage))
    return _runner(model, stage, model.jit_compile), state, (rows, variance) if is_widened else (rows,)


def _variables(model: DensityGraph, stage: Stage) -> list[keras.Variable]:
    if stage != "parameters":
        return model.weights
    needed = {id(weight) for part in model.parts.values() for weight in part.weights}
    return [weight for weight in model.weights if id(weight) in needed]


def _runner(model: DensityGraph, stage: Stage, jit_compile: bool) -> Runner:
    def make(own: DensityGraph) -> Runner:
        def network(features: Features) -> Tensor:
            return ops.cast(own(features, training=False), "float32")

        def family(rows: Tensors) -> object:
            return own.family(rows[0] if stage == "parameters" else network(rows[0]), *rows[1:])

        row_cost = 4 * int(np.prod(own.output.shape[1:])) if stage == "parameters" else own.row_cost()
        recipe = (_runner, (own, stage, jit_compile))
        prepare = network if stage == "outputs" else family
        runner = Runner(prepare, _variables(own, stage), jit_compile, row_cost, own.point_cost, recipe)
        if own.num_targets > 2 and stage != "outputs":
            runner.min_compiled_floats = MIN_COMPILED_CHAIN
        return runner

    return shared(model, f"{stage}, {jit_compile}", make)
