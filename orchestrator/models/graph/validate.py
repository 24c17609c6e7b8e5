"""Refuses a damaged graph, and tidies the spellings that exporters differ in.

ONNX's own checker is not used: it rejects graphs that ONNX Runtime runs, such as unsorted ones and those
with an operator that it does not know.
"""

import heapq
import math
from collections import defaultdict

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from orchestrator.models.graph import graphs
from orchestrator.models.source import Dimension, Input
from orchestrator.text import one_line, quoted

MAX_NESTING = 16
MAX_NODES = 500_000
MAX_RANK = 32
RECURRENT = ("LSTM", "GRU", "RNN")
_KINDS = "BOOL FLOAT16 FLOAT DOUBLE INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
_DTYPES: dict[int, str] = {
    kind: helper.tensor_dtype_to_np_dtype(kind).name
    for kind in map(TensorProto.DataType.Value, _KINDS.split())
}


class GraphError(Exception):
    """A graph is refused. The text ends a sentence that begins with the model's name."""


def _damaged(cause: str) -> GraphError:
    return GraphError(f"is damaged: {cause}; export it again")


def stored_bytes(tensor: TensorProto) -> int | None:
    """What a tensor's raw data must take. None for strings and for packed or exotic types."""
    if tensor.data_type not in _DTYPES:
        return 2 * math.prod(tensor.dims) if tensor.data_type == TensorProto.BFLOAT16 else None
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def validated(model: ModelProto) -> ModelProto:
    """The model with its functions inlined, its nodes in order and no weights among its inputs."""
    _check_extent(model)
    _tidy_opsets(model)
    for tensor in graphs.all_tensors(model):
        _check_tensor(tensor)
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model)
        except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
            raise _damaged(f"its functions cannot be inlined ({one_line(error)})") from None
    version = graphs.opset(model)
    for node in graphs.all_nodes(model.graph):
        _check_node(node, version)
    if missing := _sort(model.graph):
        raise _damaged(f"nothing produces the tensor {quoted(min(missing, key=str))}")
    stored = _stored_names(model.graph)
    for index in reversed(range(len(model.graph.input))):
        if model.graph.input[index].name in stored:
            del model.graph.input[index]
    if not model.graph.input or not model.graph.output:
        raise GraphError("has no inputs or no outputs, so there is nothing to time; export it with both")
    for output in model.graph.output:
        if output.type.WhichOneof("value") not in ("tensor_type", None):
            raise GraphError(
                f"has an output that is not a tensor, {quoted(output.name)}; export it without that"
            )
    return model


def declared_inputs(graph: GraphProto) -> tuple[Input, ...]:
    names = [value.name for value in graph.input]
    if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
        raise _damaged("its inputs' names are repeated, empty or not UTF-8")
    time_first = {
        name
        for node in graph.node
        if node.op_type in RECURRENT and not graphs.attribute(node, "layout")
        for name in (node.input[0], *node.input[5:7])
    }
    return tuple(
        _input(value, None if _is_lone_image(graph, value) else int(value.name in time_first))
        for value in graph.input
    )


def _is_lone_image(graph: GraphProto, value: ValueInfoProto) -> bool:
    """Whether it is three channels, which the first convolution takes as such once they are in a batch."""
    sizes = [each.dim_value for each in value.type.tensor_type.shape.dim]
    if len(sizes) != 3 or sizes[0] != 3:
        return False
    nodes = (graph.node[place] for place in graphs.computing(graph, [value.name]))
    weights = next((node.input[1] for node in nodes if node.op_type == "Conv" and node.input[1:]), None)
    shapes = {each.name: each.dims for each in graph.initializer}
    shapes |= {each.name: [d.dim_value for d in each.type.tensor_type.shape.dim] for each in graph.input}
    return len(shape := shapes.get(weights, ())) == 4 and shape[1] == 3


def _input(value: ValueInfoProto, batch_axis: int | None) -> Input:
    tensor, kind = value.type.tensor_type, value.type.WhichOneof("value") or "untyped value"
    if tensor.elem_type not in _DTYPES:
        what = kind.removesuffix("_type").replace("_", " ")
        if tensor.elem_type and tensor.elem_type in TensorProto.DataType.values():
            what = f"{TensorProto.DataType.Name(tensor.elem_type).lower()} tensor"
        raise GraphError(
            f"has an input {quoted(value.name)} of an unsupported type ({what}); "
            "export it with tensors of floats, integers or booleans as inputs"
        )
    if len(tensor.shape.dim) > MAX_RANK:
        raise _damaged(f"input {quoted(value.name)} has more than {MAX_RANK} dimensions")
    dimensions = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(value.name, _DTYPES[tensor.elem_type], dimensions, batch_axis)


def _dimension(declared: onnx.TensorShapeProto.Dimension) -> Dimension:
    """A dimension's size or name. Exporters' 0, -1, "?" and "None" mean any size, tied to no other."""
    if declared.dim_value > 0:
        return int(declared.dim_value)
    name = declared.dim_param
    return name if isinstance(name, str) and name not in ("", "?", "None", "-1", "*") else None


def _check_extent(model: ModelProto) -> None:
    """Bound the depth and the number of nodes, as they will be once functions are inlined."""
    bodies = {(each.domain, each.name, each.overload): list(each.node) for each in model.functions}
    count, pending = 0, [(0, list(model.graph.node))]
    while pending:
        depth, nodes = pending.pop()
        count += len(nodes) + 1
        if depth > MAX_NESTING:
            raise GraphError(
                f"nests subgraphs more than {MAX_NESTING} deep; export it with less control flow"
            )
        if count > MAX_NODES:
            raise GraphError(f"has more than {MAX_NODES:,} nodes; benchmark a part of it")
        for node in nodes:
            pending += [(depth + 1, list(inner.node)) for inner in graphs.subgraphs(node)]
            if body := bodies.get((node.domain, node.op_type, node.overload)):
                pending.append((depth + 1, body))


def _tidy_opsets(model: ModelProto) -> None:
    versions = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
    version, newest = versions.setdefault("", 13), onnx.defs.onnx_opset_version()
    if version < 1 or not all(isinstance(domain, str) for domain in versions):
        raise _damaged("its list of opsets is not valid")
    if version > newest:
        raise GraphError(
            f"uses opset {version}, and onnx {onnx.__version__} knows up to {newest}; "
            "export it with an older opset, or upgrade onnx"
        )
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    for node in graphs.all_nodes(model.graph):
        if node.domain == "ai.onnx":
            node.domain = ""


def _check_tensor(tensor: TensorProto) -> None:
    whole = min(tensor.dims, default=0) >= 0 and tensor.data_type in helper.get_all_tensor_dtypes()
    if whole and tensor.HasField("raw_data"):
        whole = stored_bytes(tensor) in (None, len(tensor.raw_data))
    elif whole and tensor.data_type in _DTYPES:
        whole = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))) == math.prod(tensor.dims)
    if not whole:
        raise _damaged(f"the data of weight {quoted(tensor.name)} does not fit its shape and type")


def _check_node(node: NodeProto, version: int) -> None:
    """Check what ONNX's converter and shape inference, written in C++, take for granted in a node."""
    texts = (
        node.op_type,
        node.domain,
        node.name,
        *node.input,
        *node.output,
        *(a.name for a in node.attribute),
    )
    if not all(isinstance(text, str) for text in texts):
        raise _damaged("a node has a name that is not UTF-8")
    if node.domain or not onnx.defs.has(node.op_type, version):
        return
    schema = onnx.defs.get_schema(node.op_type, version)
    kinds = {each.name: each.type for each in node.attribute}
    if not (
        schema.min_input <= len(node.input) <= schema.max_input
        and schema.min_output <= len(node.output) <= schema.max_output
        and all(
            kinds[name] == int(wanted.type) if name in kinds else not wanted.required  # type: ignore[call-overload]
            for name, wanted in schema.attributes.items()
        )
    ):
        raise _damaged(f"one {node.op_type} node's inputs, outputs or attributes do not fit opset {version}")


def _stored_names(graph: GraphProto) -> set[str]:
    return {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}


def _sort(graph: GraphProto) -> set[str]:
    """Put producers before consumers, moving nothing needlessly. Returns the names needed from outside."""
    nodes = list(graph.node)
    made = [name for node in nodes for name in node.output if name]
    given = {"", *_stored_names(graph), *(value.name for value in graph.input)}
    inside = set(made)
    if len(inside) < len(made) or inside & given:
        raise _damaged("two tensors have one name")
    needs = [set(node.input).union(*map(_sort, graphs.subgraphs(node))) for node in nodes]
    outside = {value.name for value in graph.output}.union(*needs) - inside - given
    waiting = [len(names & inside) for names in needs]
    consumers = defaultdict(list)
    for index, names in enumerate(needs):
        for name in names:
            consumers[name].append(index)
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for name in filter(None, nodes[order[-1]].output):
            for index in consumers[name]:
                waiting[index] -= 1
                if not waiting[index]:
                    heapq.heappush(ready, index)
    if len(order) < len(nodes):
        raise _damaged("its nodes form a cycle")
    if order != sorted(order):
        graphs.set_nodes(graph, [nodes[index] for index in order])
    return outside
