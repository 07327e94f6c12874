"""The export as one ONNX graph, with an output for each query."""

import logging
from pathlib import Path

import keras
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
CHUNK = "chunk/"  # before the names of the inner graph's inputs and outputs
# tf2onnx would select by multiplying and adding, through which a NaN on the other side passes. It lacks the second.
RENAMED = {"SelectV2": "Where", "BroadcastArgs": "Max"}  # Keras gives that shapes of equal rank only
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
        for name, column in server.categories.items():
            _take_labels(model.graph, CHUNK + keys[name], column)
        if exposure.KEY in keys:
            _refuse_negative(model.graph, CHUNK + keys[exposure.KEY])
        model = _with_own_functions(model)
        model.graph.CopyFrom(_in_chunks(model.graph, list(keys.values()), defaults, server.chunk_rows))
        try:
            onnx.checker.check_model(model)
        except onnx.checker.ValidationError as error:
            cause = str(error).splitlines()[0]
            raise ValueError(f"ONNX lacks an operation, so export this model as a SavedModel. {cause}") from error
        onnx.save(model, draft)


def _convert(server: Server, keys: dict[str, str], defaults: dict[str, np.ndarray]) -> onnx.ModelProto:
    """The graph for one chunk of rows."""
    import tf2onnx

    weights = [(weight, np.array(weight)) for weight in server.model.weights]

    def serve(*given: Tensor) -> dict[str, Tensor]:
        total = tf.shape(given[0])[0]
        with keras.StatelessScope([(weight, tf.constant(value)) for weight, value in weights]):
            family = server.model.family(*server.forward(list(given[: len(keys)])))
            chunk = Chunk(family, server.reader.scalings, tf.range(total), total)
            return {CHUNK + name: values for name, values in _ask_all(server, chunk, *given[len(keys) :]).items()}

    specs = [tf.TensorSpec(spec.shape, spec.dtype, CHUNK + keys[name]) for name, spec in server.specs.items()]
    specs += [tf.TensorSpec(_shape(value), "float64", CHUNK + name) for name, value in defaults.items()]
    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    # `tf2onnx.convert.from_function` would first optimise the graph in a way that loses the shapes inside loops.
    outputs = {
        tensor.name: name for tensor, name in zip(traced.outputs, sorted(traced.structured_outputs), strict=True)
    }
    if traced.captured_inputs:
        raise ValueError("This model's encoder holds a lookup table, so it can be exported as a SavedModel only.")
    inputs = {tensor.name: spec.name for tensor, spec in zip(traced.inputs, specs, strict=True)}
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with tf.Graph().as_default() as source:
        tf.import_graph_def(traced.graph.as_graph_def(add_shapes=True), name="")
        graph = tf2onnx.tfonnx.process_tf_graph(
            source,
            opset=OPSET,
            custom_op_handlers={name: (lambda *arguments: None, []) for name in [*FUNCTIONS, *RENAMED]},
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | outputs,
        )
    return graph.make_model("ddn_keras")


def _in_chunks(body: onnx.GraphProto, keys: list[str], defaults: dict[str, np.ndarray], size: int) -> onnx.GraphProto:
    """A graph that maps `body` over pieces of its inputs. A `y` that is left out becomes NaN, one for each row."""
    y_axes = defaults["y"].shape[1:]
    constants = {"all/size": size, "all/0": [0], "all/1": [1], "all/ones": np.ones(len(y_axes), "int64")}
    constants["all/nan"] = np.full((1, *y_axes), np.nan)
    nodes = [
        helper.make_node("Shape", [keys[0]], ["all/rows"], end=1),
        helper.make_node("Concat", ["all/rows", "all/ones"], ["all/shape"], axis=0),
        helper.make_node("Shape", ["y"], ["all/given"], end=1),
        helper.make_node("Max", ["all/given", "all/1"], ["all/end"]),
        helper.make_node("Concat", ["y", "all/nan"], ["all/padded"], axis=0),
        helper.make_node("Slice", ["all/padded", "all/0", "all/end"], ["all/some"]),
        helper.make_node("Expand", ["all/some", "all/shape"], ["all/y"]),
    ]
    split = dict(zip(keys, keys, strict=True)) | {"y": "all/y"}
    nodes += [helper.make_node("SplitToSequence", [whole, "all/size"], [f"in/{key}"]) for key, whole in split.items()]
    inputs = {each.name.removeprefix(CHUNK): each.type for each in body.input}
    outputs = {each.name.removeprefix(CHUNK): each.type for each in body.output}
    arguments = [f"in/{name}" if name in split else name for name in inputs]
    nodes.append(helper.make_node("SequenceMap", arguments, [f"out/{name}" for name in outputs], body=body))
    nodes += [helper.make_node("ConcatFromSequence", [f"out/{name}"], [name], axis=0) for name in outputs]
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants | defaults).items()]
    declared = [[_declare(name, kind) for name, kind in each.items()] for each in (inputs, outputs)]
    return helper.make_graph(nodes, "ddn_keras", declared[0], declared[1], initializers)


def _declare(name: str, kind: onnx.TypeProto) -> onnx.ValueInfoProto:
    shape = [axis.dim_value or None for axis in kind.tensor_type.shape.dim]
    return helper.make_tensor_value_info(name, kind.tensor_type.elem_type, shape)


def _shape(default: np.ndarray) -> list[int | None]:
    return [size or None for size in default.shape]


def _ask_all(server: Server, chunk: Chunk, levels: Tensor, y: Tensor, coverage: Tensor = None) -> dict[str, Tensor]:
    """The interval's ends are found with the other quantiles. Where `y` is NaN, so are its two answers."""
    ends = (
        tf.constant(0.5, "float64", (2, server.num_targets)) if coverage is None else server.interval_levels(coverage)
    )
    quantiles = chunk.quantile(tf.concat([ends, tf.tile(levels[:, None], [1, server.num_targets])], axis=0))
    answers = {"mean": chunk.mean(), "quantile": quantiles[:, 2:]}
    if coverage is not None:
        answers["interval"] = chunk.as_interval(quantiles[:, :2], ends)
    known = tf.where(tf.math.is_nan(y), tf.zeros_like(y), y)
    missing = y - known

    def by_row(values: Tensor) -> Tensor:
        return values if server.num_targets == 1 else tf.reduce_sum(values, axis=1)

    answers["cdf"], answers["log_prob"] = tf.cond(
        tf.reduce_any(~tf.math.is_nan(y)),
        lambda: (chunk.cdf(known) + missing, chunk.log_prob(known) + by_row(missing)),
        lambda: (missing, by_row(missing)),
    )
    return answers


def _take_labels(graph: onnx.GraphProto, key: str, column: Category) -> None:
    """Turns an input of codes into one of text."""
    codes = column.spellings or {"": 0}
    table: dict = {
        "keys_strings": list(codes),
        "values_int64s": list(codes.values()),
        "default_int64": len(column.levels),
    }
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
        if node.op_type in RENAMED:
            node.op_type = RENAMED[node.op_type]
            node.ClearField("attribute")
        if node.op_type in FUNCTIONS:
            node.domain = OWN
            node.ClearField("attribute")
    header = f'<domain: "{OWN}", opset_import: ["": {OPSET}]>'
    for name, body in FUNCTIONS.items():
        text = f"{header} {name} (x) => (y) {{ one = Constant <value_float = 1.0> () {body} }}"
        model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.append(helper.make_opsetid(OWN, 1))
    return inliner.inline_local_functions(model)
