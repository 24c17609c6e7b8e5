"""TVM's ONNX converter: what it accepts, and how to use it for a single node."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import helper
from tvm import relax, topi
from tvm.relax.frontend.onnx import onnx_frontend

from orch_worker.decoders import DOMAIN
from orchestrator.compiler.graph import expansions
from orchestrator.compiler.graph.ir import STANDARD_DOMAINS, Foreign, attributes, subgraphs
from orchestrator.compiler.graph.load import opset_of
from orchestrator.errors import BuildError
from orchestrator.text import node_text
from orchestrator.values import SELECTIONS

# The converter looks operators up by name alone. These are the ones that it reads as ONNX Runtime's.
_MICROSOFT = {
    *("Attention", "BiasGelu", "EmbedLayerNormalization", "FastGelu", "Gelu"),
    *("MatMulInteger16", "SkipLayerNormalization"),
}


def check_operators(model: onnx.ModelProto, expanding: bool = True) -> None:
    """Raise one error that lists every operator that cannot be compiled. TVM's own pipeline expands none."""
    opset = opset_of(model)
    if not expanding and (
        pickers := [node for node in _all_nodes(model.graph) if node.op_type in SELECTIONS]
    ):
        raise BuildError(
            f"TVM's own pipeline cannot run {node_text(pickers[-1])} on a worker, as its shape depends on "
            "the data; use --schedule default, for a CPU or a CUDA card"
        )
    unknown = (node for node in _all_nodes(model.graph) if not (_converts(node) or node.domain == DOMAIN))
    lacking = (node for node in unknown if not (expanding and expansions.covers(node, opset)))
    if names := sorted({f"{node.domain}.{node.op_type}".lstrip(".") for node in lacking}):
        raise BuildError(
            f"TVM does not support the operator{'s' * (len(names) > 1)} {', '.join(names)}; "
            "export the model another way, or time it with --runtimes onnxruntime"
        )


def check_form(op: Foreign, dtypes: Mapping[str, str]) -> None:
    """Raise ValueError for a node that the converter lacks, or would get wrong."""
    proto = op.proto
    if not _converts(proto):
        raise ValueError("orch has no other way to compute it" if op.unusual else "TVM lacks this operator")
    for dtype in (dtypes.get(name, "") for name in (*proto.input, *proto.output)):
        if (
            re.search("int[24]$|float[46]_", dtype)
            or (proto.op_type == "Cast" and "float8" in dtype)
            or (proto.op_type == "TopK" and dtype == "uint64")
        ):
            raise ValueError(f"TVM cannot compute it with {dtype} values")
    if proto.op_type == "RoiAlign" and attributes(proto).get("mode") == "max":
        raise ValueError("TVM computes it wrongly with mode=max")


def convert_node(builder: Any, op: Foreign, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Emit one node into a Relax function under construction, and return its outputs by name."""
    proto, opset = op.proto, op.opset
    if proto.op_type == "BitCast":
        to = helper.tensor_dtype_to_np_dtype(attributes(proto)["to"]).name
        x = inputs[proto.input[0]]
        same_bits = topi.cast if "bool" in (to, str(x.ty.dtype)) else topi.reinterpret
        return {proto.output[0]: builder.emit_te(same_bits, x, to)}
    if (direct := _direct(op, [inputs.get(name) for name in proto.input])) is not None:
        return {proto.output[0]: direct}
    # The public entry point takes only whole models, and makes a function of its own.
    importer = onnx_frontend.ONNXGraphImporter({}, "float32")
    importer.bb, importer.opset = builder, opset
    importer._nodes.update(inputs)
    importer._construct_nodes(helper.make_graph([proto], proto.op_type, [], []))
    return {name: importer._nodes[name] for name in proto.output if name}


def _direct(op: Foreign, args: list[Any]) -> Any:
    """Better forms than the converter's, whose indexing takes six kernels and can read out of bounds."""
    kind, given = op.proto.op_type, attributes(op.proto)
    shapes = [getattr(getattr(each, "ty", None), "shape", None) for each in args]
    if not all(isinstance(shape, relax.ShapeExpr) for shape in shapes):
        return None
    if kind == "Gather":
        return relax.op.take(*args, given.get("axis", 0), mode="wrap")
    if kind == "Equal" and str(args[0].ty.dtype) == "bool":  # which TVM would compare as floats
        return relax.op.logical_not(relax.op.logical_xor(*args))
    if kind in ("Min", "Max") and "int" in str(args[0].ty.dtype):
        return functools.reduce(relax.op.minimum if kind == "Min" else relax.op.maximum, args)
    reduction = given.get("reduction", "none").replace("none", "update")
    if kind not in ("GatherElements", "ScatterElements", "ScatterND") or reduction == "mean":
        return None
    sizes, axis = [*map(int, args[0].ty.shape)], given.get("axis", 0)
    sizes = sizes[: int(args[1].ty.shape[-1])] if kind == "ScatterND" else [sizes[axis]]
    within = relax.op.floor_mod(args[1], relax.const(sizes, str(args[1].ty.dtype)))
    if kind == "GatherElements":
        return relax.op.gather_elements(args[0], within, axis)
    if kind == "ScatterElements":
        return relax.op.scatter_elements(args[0], within, args[2], axis, reduction)
    return relax.op.scatter_nd(args[0], within, args[2], reduction)


def _converts(node: onnx.NodeProto) -> bool:
    if node.domain not in STANDARD_DOMAINS:
        return node.domain == "com.microsoft" and node.op_type in _MICROSOFT
    # ONNX's own Attention takes other inputs than the one that the converter knows.
    return node.op_type != "Attention" and node.op_type in _known()


@functools.cache
def _known() -> set[str]:
    return {"BitCast", "If", *onnx_frontend._get_convert_map()}


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for body in subgraphs(node):
            yield from _all_nodes(body)
