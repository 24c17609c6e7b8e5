"""Operators that ONNX itself defines as functions, expanded by its inliner."""

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from orchestrator.compiler.graph.expansions.writer import Writer
from orchestrator.compiler.graph.ir import Graph, NoRule, require

# These have rules of their own, or a single kernel of TVM's.
_KEPT = {
    *("Clip", "DepthToSpace", "Elu", "Gelu", "Gemm", "GreaterOrEqual", "GroupNormalization"),
    *("HardSigmoid", "HardSwish", "LayerNormalization", "LeakyRelu", "LessOrEqual", "LogSoftmax", "Mish"),
    *("PRelu", "Range", "Relu", "RMSNormalization", "Selu", "Softmax", "Softplus"),
}


def covers(proto: onnx.NodeProto, opset: int) -> bool:
    version = 1 if proto.domain else opset
    if not onnx.defs.has(proto.op_type, version, proto.domain):
        return False
    schema = onnx.defs.get_schema(proto.op_type, version, proto.domain)
    is_function = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return is_function and (proto.op_type not in _KEPT or any(proto.output[1:]))


def inlined(graph: Graph, proto: onnx.NodeProto, opset: int) -> list[tuple[onnx.NodeProto, int]]:
    names = list(dict.fromkeys(filter(None, proto.input)))
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(graph.dtypes[name])), graph.shapes[name]
        )
        for name in names
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    schema = onnx.defs.get_schema(proto.op_type, 1 if proto.domain else opset, proto.domain)
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    opset = opset if proto.domain else max(opset, min(versions))  # a body may need later operators
    imports = [helper.make_opsetid(*each) for each in {proto.domain: 1, "": opset}.items()]
    alone = helper.make_model(helper.make_graph([proto], "alone", inputs, outputs), opset_imports=imports)
    given = {each.name for each in proto.attribute}  # before ONNX 1.24, the inliner leaves out defaults
    defaults = (each.default_value for name, each in schema.attributes.items() if name not in given)
    alone.graph.node[0].attribute.extend(each for each in defaults if each.name)
    try:
        wanted = [(proto.domain, proto.op_type)]
        body = onnx.inliner.inline_selected_functions(alone, wanted, inline_schema_functions=True).graph
    except (RuntimeError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        raise NoRule("ONNX cannot expand it") from None
    require(all(node.op_type != proto.op_type for node in body.node), "ONNX cannot expand it")
    writer = Writer(graph, proto, opset)
    results = iter(writer.inline(body, names, opset))
    writer.give(*(next(results) if name else None for name in proto.output))
    return writer.nodes
