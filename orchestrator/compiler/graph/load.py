"""ONNX → Graph, with every shape inferred and all that is constant computed in numpy."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from orch_worker import decoders, weights
from orchestrator.compiler.graph import caches, dynamic, expansions
from orchestrator.compiler.graph.expansions import empty, qdq
from orchestrator.compiler.graph.ir import (
    STANDARD_DOMAINS,
    Array,
    Foreign,
    Graph,
    Node,
    NoRule,
    attributes,
    subgraphs,
)
from orchestrator.errors import BuildError
from orchestrator.values import PINNED

_SHAPE_DATA_LIMIT = 1024  # elements; a larger constant is a weight, and decides no shape


def load(model: onnx.ModelProto) -> Graph:
    source = model.graph
    opset = opset_of(model)
    graph = Graph(tuple(i.name for i in source.input), tuple(o.name for o in source.output))
    for value in source.input:
        _declare(graph, value.name, value.type)
        if value.name not in graph.shapes:
            raise BuildError(
                f"the input {value.name!r} is not a tensor of fixed shape; give one with --shape"
            )
    nodes = [(proto, opset) for proto in _enter(graph, source)]
    graph.constants |= {
        name: graph.constants[name + PINNED] for name in graph.inputs if name + PINNED in graph.constants
    }
    dynamic.load(graph, nodes, functools.partial(_add, graph))
    graph.prune()
    return graph


def opset_of(model: onnx.ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)


def _add(graph: Graph, proto: onnx.NodeProto, opset: int) -> list[tuple[onnx.NodeProto, int]]:
    """Compute a node now, or add it to the graph, or return the nodes that stand for it."""
    if proto.op_type == "If" and proto.input[0] in graph.constants:
        branch = attributes(proto)["then_branch" if graph.number(proto.input[0]) else "else_branch"]
        pairs = zip(branch.output, proto.output, strict=True)
        results = [helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs]
        return [(each, opset) for each in (*_enter(graph, branch), *results)]
    if proto.domain == decoders.DOMAIN:
        caches.add(graph, proto)
        return []
    if (values := _evaluate(graph, proto, opset)) is not None:
        for name, array in zip(filter(None, proto.output), values, strict=True):
            graph.constant(array, name)
        return []
    unusual = ""
    if expansions.covers(proto, opset):
        try:
            return expansions.expand(graph, proto, opset)
        except NoRule as refusal:
            unusual = str(refusal)
    _infer(graph, proto, opset)
    if (nodes := empty.expand(graph, proto, opset)) is not None:
        return nodes
    outputs = tuple(filter(None, proto.output))
    # A copy, since a part of a protobuf keeps the whole model in memory.
    op = Foreign(onnx.NodeProto.FromString(proto.SerializeToString()), opset, unusual)
    graph.nodes.append(Node(op, tuple(_reads(proto)), outputs, ((len(graph.nodes), proto.op_type),)))
    return []


def _enter(graph: Graph, source: onnx.GraphProto) -> list[onnx.NodeProto]:
    for tensor in source.initializer:
        graph.constant(weights.of_tensor(tensor), tensor.name)
    return list(source.node)


def _reads(proto: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, proto.input)
    for body in subgraphs(proto):
        local = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        local.update(name for node in body.node for name in node.output)
        names = [*(name for node in body.node for name in _reads(node)), *(o.name for o in body.output)]
        yield from (name for name in names if name not in local)


def _evaluate(graph: Graph, proto: onnx.NodeProto, opset: int) -> list[Array] | None:
    """The node's outputs, if they are known before the model runs."""
    op, names = proto.op_type, list(filter(None, proto.input))
    if op in ("Shape", "Size") and names[0] in graph.shapes:
        shape, given = graph.shapes[names[0]], attributes(proto)
        value = math.prod(shape) if op == "Size" else shape[given.get("start") : given.get("end")]
        return [np.array(value, np.int64)]
    if op == "CastLike" and names[0] in graph.constants and names[1] in graph.dtypes:
        return [graph.constants[names[0]].astype(graph.dtypes[names[1]])]
    if proto.domain not in STANDARD_DOMAINS or not all(name in graph.constants for name in _reads(proto)):
        return None
    if any(subgraphs(proto)):  # the reference would not see the tensors around it
        return None
    if op == "Constant" and proto.attribute[0].name == "value":
        return [numpy_helper.to_array(proto.attribute[0].t)]
    if op == "Identity":
        return [graph.constants[names[0]]]
    if op == "DequantizeLinear" and (real := qdq.evaluate(graph, proto, attributes(proto))) is not None:
        return [real]

    from onnx.reference import ReferenceEvaluator  # slow to import, and many graphs never need it

    inputs = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names)]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    try:
        evaluator = ReferenceEvaluator(helper.make_graph([proto], op, inputs, outputs), {"": opset})
        values = evaluator.run(None, {name: graph.constants[name] for name in names})
    except Exception:  # the reference lacks some operators and versions; those run with the model
        return None
    tensors = [np.asarray(value) for value in values if isinstance(value, np.ndarray | np.generic)]
    return tensors if len(tensors) == len(outputs) else None


def _infer(graph: Graph, proto: onnx.NodeProto, opset: int) -> None:
    names = list(_reads(proto))
    if proto.domain not in STANDARD_DOMAINS or not all(name in graph.shapes for name in names):
        return
    if proto.op_type in ("GreaterOrEqual", "LessOrEqual"):  # whose earlier version infers no shape
        opset = max(opset, 16)
    types = {
        name: helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(np.dtype(graph.dtypes[name])), graph.shapes[name]
        )
        for name in names
    }
    data = {
        name: numpy_helper.from_array(graph.constants[name], name)
        for name in names
        if name in graph.constants and graph.constants[name].size <= _SHAPE_DATA_LIMIT
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(proto.op_type, opset),
            proto,
            types,
            data,
            opset_imports=[helper.make_opsetid("", opset)],
        )
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return  # TVM's converter has the last word
    for name, kind in inferred.items():
        if name:
            _declare(graph, name, kind)
    if proto.op_type in ("MaxPool", "AveragePool") and proto.output[0] in graph.shapes:
        _drop_empty_windows(graph, proto)
    if proto.op_type == "Resize" and proto.output[0] in graph.shapes:
        _scale_in_float32(graph, proto)


def _declare(graph: Graph, name: str, kind: onnx.TypeProto) -> None:
    tensor = kind.tensor_type
    if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
        graph.declare((dim.dim_value for dim in tensor.shape.dim), dtype, name)


def _drop_empty_windows(graph: Graph, proto: onnx.NodeProto) -> None:
    """Before opset 22, ONNX's inference counts a last window that starts in the padding. Runtimes do not."""
    given, sizes = attributes(proto), graph.shapes[proto.input[0]][2:]
    if given.get("ceil_mode"):
        shape = graph.shapes[proto.output[0]]
        strides, pads = given.get("strides", [1] * len(sizes)), given.get("pads", [0] * len(sizes))
        counts = [min(shape[2 + i], -(-(size + pads[i]) // strides[i])) for i, size in enumerate(sizes)]
        graph.shapes.update(dict.fromkeys(filter(None, proto.output), (*shape[:2], *counts)))


def _scale_in_float32(graph: Graph, proto: onnx.NodeProto) -> None:
    """ONNX's inference scales a size in float64, where 60 * float32(0.7) is under 42. Runtimes do not."""
    if len(proto.input) > 2 and (scales := graph.constants.get(proto.input[2], np.empty(0))).size:
        shape = list(graph.shapes[proto.input[0]])
        for axis, scale in zip(attributes(proto).get("axes", range(len(shape))), scales, strict=True):
            shape[axis] = int(np.float32(shape[axis]) * scale)
        graph.shapes[proto.output[0]] = tuple(shape)
