"""Shrinks a SavedModel's graph to under half its size. TensorFlow has no option for that."""

import re
from pathlib import Path

from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel


def compact(folder: Path) -> None:
    path = folder / "saved_model.pb"
    model = SavedModel.FromString(path.read_bytes())
    (graph,) = model.meta_graphs
    captured = {each.captured_tensor.name.partition(":")[0] for each in graph.object_graph_def.nodes}
    for function in graph.graph_def.library.function:
        _compact_function(function, captured)
    path.write_bytes(model.SerializeToString(deterministic=True))


def _compact_function(function: FunctionDef, captured: set[str]) -> None:
    """Numbers its nodes, keeps one of each constant, and drops the shapes, which loading infers again.

    Loading finds the `captured` nodes by their names.
    """
    names: dict[str, str] = {}
    constants: dict[bytes, str] = {}
    for position in reversed(range(len(function.node_def))):
        node = function.node_def[position]
        if node.name in captured:
            continue
        node.attr.pop("_output_shapes", None)
        short = f"n.{position}"  # TensorFlow names no argument with a dot
        if node.op == "Const" and not node.input:
            names[node.name] = constants.setdefault(node.attr["value"].SerializeToString(), short)
        if names.setdefault(node.name, short) == short:
            node.name = short
        else:
            del function.node_def[position]

    def renamed(reference: str) -> str:
        """It is `node`, `^node` or `node:output:index`."""
        return re.sub(r"[^^:]+", lambda name: names.get(name[0], name[0]), reference, count=1)

    for node in function.node_def:
        node.input[:] = map(renamed, node.input)
    for outputs in (function.ret, function.control_ret):
        outputs.update({key: renamed(reference) for key, reference in outputs.items()})
