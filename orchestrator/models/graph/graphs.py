"""Small questions about ONNX graphs."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper, numpy_helper, version_converter

Shapes = dict[str, tuple[int | None, ...]]  # None: a size that inference could not find
OF_SHAPES = ("Shape", "Size")
RANKING = ("NonMaxSuppression", "TopK")  # after these, rows may change places
_WIDELY_RUN = 23  # an opset
_ONNX_ERRORS = (
    *(RuntimeError, ValueError, IndexError, onnx.checker.ValidationError),
    *(onnx.shape_inference.InferenceError, version_converter.ConvertError),
)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from all_graphs(inner)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for inner in all_graphs(graph):
        yield from inner.node


def reads(node: NodeProto) -> set[str]:
    """The names of a node's inputs, and all that its subgraphs use."""
    names = set(node.input)
    for inner in subgraphs(node):
        names.update((each.name for each in inner.output), *map(reads, inner.node))
    return names - {""}


def computing(graph: GraphProto, inputs: Iterable[str]) -> list[int]:
    """The places of the nodes that depend on the values of these inputs, and not only on their shapes."""
    varying, places = set(inputs), []
    for place, node in enumerate(graph.node):
        if node.op_type not in OF_SHAPES and not varying.isdisjoint(reads(node)):
            varying.update(node.output)
            places.append(place)
    return places


def operators(node: NodeProto) -> set[str]:
    """Its own, and all in its subgraphs."""
    return {node.op_type, *(each.op_type for inner in subgraphs(node) for each in all_nodes(inner))}


def following(graph: GraphProto, kinds: Iterable[str]) -> set[str]:
    """The tensors that operators of these kinds make, and all that are computed from those."""
    found = set[str]()
    for node in graph.node:
        if not operators(node).isdisjoint(kinds) or (found and not found.isdisjoint(reads(node))):
            found.update(filter(None, node.output))
    return found


def set_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Replace a graph's nodes with these, among which may be its own."""
    copy = GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copy.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor: initializers and attributes, in subgraphs and functions too."""
    yield from _tensors(model.graph)
    for function in model.functions:
        for node in function.node:
            yield from _attribute_tensors(node)


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from _attribute_tensors(node)


def _attribute_tensors(node: NodeProto) -> Iterator[TensorProto]:
    for attribute in node.attribute:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        yield from attribute.tensors
    for inner in subgraphs(node):
        yield from _tensors(inner)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def constant_node(name: str, value: ArrayLike) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def constant_value(node: NodeProto) -> TensorProto | None:
    """The tensor that a Constant node holds, however it is spelled. None for any other node."""
    if node.op_type != "Constant" or node.domain or len(node.attribute) != 1:
        return None
    held = node.attribute[0]
    if held.name == "value":
        return held.t
    if held.name not in ("value_int", "value_ints", "value_float", "value_floats"):
        return None
    kind = TensorProto.INT64 if "int" in held.name else TensorProto.FLOAT
    value = helper.get_attribute_value(held)
    if isinstance(value, list):
        return helper.make_tensor("", kind, [len(value)], value)
    return helper.make_tensor("", kind, [], [value])


def constants(graph: GraphProto) -> dict[str, TensorProto]:
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if (value := constant_value(node)) is not None:
            found[node.output[0]] = value
    return found


def all_constants(graph: GraphProto) -> dict[str, TensorProto]:
    return {name: each for inner in all_graphs(graph) for name, each in constants(inner).items()}


def numbers(tensor: TensorProto | None) -> list[Any] | None:
    return None if tensor is None else list(numpy_helper.to_array(tensor).ravel().tolist())


def opset(model: ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if not entry.domain)


def converted(model: ModelProto, version: int) -> ModelProto:
    """The model at opset `version` or later; or as it is, if ONNX cannot convert it."""
    # ONNX would upgrade a Scan of opset 8 by taking the batch off the model's inputs.
    if opset(model) < version and not (
        opset(model) < 9 and any(n.op_type == "Scan" for n in all_nodes(model.graph))
    ):
        with contextlib.suppress(*_ONNX_ERRORS):
            return version_converter.convert_version(model, version)
    return model


def lower_opset(model: ModelProto) -> None:
    """State a recent opset only as far as the model's operators need it. Runtimes lag behind ONNX."""
    version, kinds = opset(model), {node.op_type for node in all_nodes(model.graph) if not node.domain}
    needed = (defs.get_schema(kind, version).since_version for kind in kinds if defs.has(kind, version))
    lowest = min(version, max([_WIDELY_RUN, *needed]))
    next(entry for entry in model.opset_import if not entry.domain).version = lowest


def contradiction(model: ModelProto) -> str | None:
    """ONNX's complaint about the graph's shapes and types, if it has one."""
    try:
        _infer(model, strict=True)
    except _ONNX_ERRORS as error:
        return str(error)
    return None


def known_shapes(model: ModelProto) -> Shapes:
    """The shapes that ONNX can work out without running the model."""
    with contextlib.suppress(*_ONNX_ERRORS):
        model = _infer(model, strict=False)
    shapes: Shapes = {}
    for graph in all_graphs(model.graph):
        for value in (*graph.output, *graph.value_info, *graph.input):
            if value.type.tensor_type.HasField("shape"):
                sizes = value.type.tensor_type.shape.dim
                shapes[value.name] = tuple(d.dim_value if d.HasField("dim_value") else None for d in sizes)
        shapes.update((tensor.name, tuple(tensor.dims)) for tensor in graph.initializer)
    return shapes


def float_tensors(model: ModelProto) -> set[str]:
    """The names of the tensors that are known to be float32."""
    with contextlib.suppress(*_ONNX_ERRORS):
        model = _infer(model, strict=False)
    values = (each for g in all_graphs(model.graph) for each in (*g.input, *g.value_info, *g.output))
    return {each.name for each in values if each.type.tensor_type.elem_type == TensorProto.FLOAT}


def _infer(model: ModelProto, strict: bool) -> ModelProto:
    """Infer shapes at opset 14 or later: only there does inference follow a computed shape into Reshape.

    Converting keeps names.
    """
    return onnx.shape_inference.infer_shapes(converted(model, 14), strict_mode=strict, data_prop=True)


def denormal_share(model: ModelProto) -> float:
    """The largest share of denormal numbers in any of the model's float32 matrices and kernels."""
    tensors = (each for each in constants(model.graph).values() if each.data_type == TensorProto.FLOAT)
    sizes = (np.abs(numpy_helper.to_array(each)) for each in tensors if len(each.dims) > 1 and all(each.dims))
    return max(
        (float(np.mean((each > 0) & (each < np.finfo(np.float32).tiny))) for each in sizes), default=0.0
    )
