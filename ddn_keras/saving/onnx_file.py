"""The export as one ONNX graph, with an output for each query."""

from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf
from onnx import helper, inliner, numpy_helper

from ddn_keras.data import exposure
from ddn_keras.data.columns import Category
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.saving import files
from ddn_keras.saving.serving import ARGUMENTS, Chunk, Server, input_keys

OPSET = 18
OUTPUTS = ["mean", "quantile", "cdf", "log_prob", "interval"]
OWN = "ddn_keras"
# ONNX lacks the last two, and ONNX Runtime's sigmoid is accurate in the bulk only. They are inlined into the graph.
FUNCTIONS = {
    "Sigmoid": "negated = Neg(x)  odds = Exp(negated)  total = Add(odds, one)  y = Reciprocal(total)",
    "Expm1": """
        power = Exp(x)  far = Sub(power, one)
        two = Add(one, one)  half = Div(x, two)  t = Tanh(half)  top = Add(t, t)  bottom = Sub(one, t)
        near = Div(top, bottom)  size = Abs(x)  is_near = Less(size, one)  y = Where(is_near, near, far)
    """,
    "Log1p": """
        u = Add(x, one)  log = Log(u)  rounded = Sub(u, one)  correction = Div(x, rounded)
        far = Mul(log, correction)  is_near = Equal(u, one)  y = Where(is_near, x, far)
    """,
}


def write(server: Server, path: Path) -> None:
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ValueError(f"An ONNX export is a file whose name ends in .onnx. Received: {path}.")
    keys = input_keys(server.specs, [*ARGUMENTS, *OUTPUTS, "coverage"])
    defaults = {"levels": np.zeros(0), "y": np.zeros((0, *server.y_spec.shape[1:]))}
    if server.model.calibration:
        defaults["coverage"] = np.array(0.9)
    with files.replacing(path) as draft:
        model = _convert(server, keys, defaults)
        graph = model.graph
        graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in defaults.items())
        for name, column in server.categories.items():
            _take_labels(graph, keys[name], column)
        if exposure.KEY in keys:
            _refuse_negative(graph, keys[exposure.KEY])
        model = _with_own_functions(model)
        try:
            onnx.checker.check_model(model)
        except onnx.checker.ValidationError as error:
            raise ValueError(f"This model has an operation that ONNX lacks: {str(error).splitlines()[0]}") from error
        onnx.save(model, draft)


def _convert(server: Server, keys: dict[str, str], defaults: dict[str, np.ndarray]) -> onnx.ModelProto:
    import tf2onnx

    outputs = OUTPUTS if server.model.calibration else OUTPUTS[:-1]

    def serve(*given: Tensor) -> dict[str, Tensor]:
        cells = list(given[: len(keys)])
        return server.answer(lambda chunk: _ask_all(server, chunk, *given[len(keys) :]), server.forward, cells, outputs)

    specs = [tf.TensorSpec(spec.shape, spec.dtype, keys[name]) for name, spec in server.specs.items()]
    specs += [
        tf.TensorSpec([size or None for size in value.shape], "float64", name) for name, value in defaults.items()
    ]
    function = tf.function(serve, autograph=False, input_signature=specs)
    left_as_they_are = {name: (lambda *arguments: None, []) for name in FUNCTIONS}
    return tf2onnx.convert.from_function(function, specs, OPSET, custom_op_handlers=left_as_they_are)[0]


def _ask_all(server: Server, chunk: Chunk, levels: Tensor, y: Tensor, coverage: Tensor = None) -> dict[str, Tensor]:
    """The interval's ends are found with the other quantiles. Without `y`, its two answers are NaN."""
    ends = (
        tf.constant(0.5, "float64", (2, server.num_targets)) if coverage is None else server.interval_levels(coverage)
    )
    quantiles = chunk.quantile(tf.concat([ends, tf.tile(levels[:, None], [1, server.num_targets])], axis=0))
    answers = {"mean": chunk.mean(), "quantile": quantiles[:, 2:]}
    if coverage is not None:
        answers["interval"] = chunk.as_interval(quantiles[:, :2], ends)
    unknown = answers["mean"] * np.nan
    answers["cdf"], answers["log_prob"] = tf.cond(
        tf.size(y) > 0,
        lambda: (chunk.cdf(y), chunk.log_prob(y)),
        lambda: (unknown, unknown if server.num_targets == 1 else unknown[:, 0]),
    )
    return answers


def _take_labels(graph: onnx.GraphProto, key: str, column: Category) -> None:
    """Turns an input of codes into one of text."""
    codes = column.spellings or {"": 0}
    table = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": len(column.levels)}
    _put_before(graph, key, [helper.make_node("LabelEncoder", [key], [f"{key}/read"], domain="ai.onnx.ml", **table)])
    next(each for each in graph.input if each.name == key).type.tensor_type.elem_type = onnx.TensorProto.STRING


def _refuse_negative(graph: onnx.GraphProto, key: str) -> None:
    """ONNX has no assertion, but a lookup past the end of a table fails, and the message has the node's name."""
    graph.initializer.append(numpy_helper.from_array(np.zeros(1), f"{key}/zero"))
    nodes = [
        helper.make_node("Less", [key, f"{key}/zero"], [f"{key}/negative"]),
        helper.make_node("Cast", [f"{key}/negative"], [f"{key}/index"], to=onnx.TensorProto.INT64),
        helper.make_node("Gather", [f"{key}/zero", f"{key}/index"], [f"{key}/ok"], "The exposure must not be negative"),
        helper.make_node("Add", [key, f"{key}/ok"], [f"{key}/read"]),
    ]
    _put_before(graph, key, nodes)


def _put_before(graph: onnx.GraphProto, key: str, nodes: list[onnx.NodeProto]) -> None:
    """What read the input `key` now reads the last of `nodes`."""
    for node in _all_nodes(graph):
        node.input[:] = [nodes[-1].output[0] if name == key else name for name in node.input]
    for node in reversed(nodes):
        graph.node.insert(0, node)


def _all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    inner = [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return [*graph.node, *(node for each in inner for node in _all_nodes(each))]


def _with_own_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    for node in _all_nodes(model.graph):
        if node.op_type in FUNCTIONS:
            node.domain = OWN
            node.ClearField("attribute")
    header = f'<domain: "{OWN}", opset_import: ["": {OPSET}]>'
    for name, body in FUNCTIONS.items():
        text = f"{header} {name} (x) => (y) {{ one = Constant <value_float = 1.0> () {body} }}"
        model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.append(helper.make_opsetid(OWN, 1))
    return inliner.inline_local_functions(model)
