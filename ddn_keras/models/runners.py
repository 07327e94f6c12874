"""The compiled functions behind a model's distributions, and their reuse."""

import threading
from typing import TYPE_CHECKING, Any

import cachetools
import numpy as np
from keras import ops, tree

from ddn_keras.distributions.runner import Runner, snapshot
from ddn_keras.distributions.tensors import Tensor

if TYPE_CHECKING:
    from ddn_keras.models.density_model import DensityModel

MAX_STORED_PARAMETERS = 2**23  # past this many, a distribution keeps its rows' features instead

# A runner takes the weights as arguments, so models of one architecture share what it has compiled.
_SHARED: Any = cachetools.LRUCache(12)
_LOCK = threading.Lock()


def prepare_rows(model: "DensityModel", features: Any) -> tuple[Runner, list[Tensor], Any]:
    """What a `Distribution` keeps: a runner, a snapshot of the weights, and the rows' parameters or features."""
    parts = tree.flatten(features)
    size = len(parts[0]) * int(np.prod(model.output.shape[1:]))
    if size > MAX_STORED_PARAMETERS and sum(part.size for part in parts) <= size:
        return *_runner(model, "features"), tree.map_structure(np.copy, features)
    runner, state = _runner(model, "outputs")
    return *_runner(model, "parameters"), runner.run("outputs", lambda outputs: outputs, state, features)


def _runner(model: "DensityModel", kind: str) -> tuple[Runner, list[Tensor]]:
    """`outputs` goes from features to parameters, `parameters` on to a family, and `features` all the way."""
    in_graph = {id(weight) for layer in model.layers for weight in layer.weights}
    variables = [weight for weight in model.weights if kind != "parameters" or id(weight) not in in_graph]

    def prepare(rows: Any) -> Any:
        outputs = rows if kind == "parameters" else ops.cast(model(rows, training=False), "float32")
        return outputs if kind == "outputs" else model.family(outputs)

    row_cost = 4 * int(np.prod(model.output.shape[1:])) if kind == "parameters" else model.row_cost()
    runner = Runner(prepare, variables, model.jit_compile, row_cost, model.point_cost)
    with _LOCK:
        runners = _SHARED if model.encoder is None else model.own_runners
        return runners.setdefault((kind, model.jit_compile, model.architecture()), runner), snapshot(variables)
