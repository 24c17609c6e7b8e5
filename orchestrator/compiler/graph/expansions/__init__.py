"""ONNX operators in terms of simpler ones. To cover another, write a function and list it in a FORMS."""

import onnx

from orchestrator.compiler.graph.expansions import (
    blocked,
    formulas,
    functions,
    fused,
    loops,
    patches,
    qdq,
    recurrent,
    repairs,
)
from orchestrator.compiler.graph.expansions.writer import Writer
from orchestrator.compiler.graph.ir import Graph, NoRule

_MODULES = (blocked, formulas, fused, loops, patches, qdq, recurrent, repairs)
_FORMS = {name: form for module in _MODULES for name, form in module.FORMS.items()}


def covers(proto: onnx.NodeProto, opset: int) -> bool:
    """Whether some nodes of this operator have an expansion."""
    return _name(proto) in _FORMS or functions.covers(proto, opset)


def expand(graph: Graph, proto: onnx.NodeProto, opset: int) -> list[tuple[onnx.NodeProto, int]]:
    """The nodes that stand for one, each with its opset. Raises NoRule if this form has none."""
    if not all(name in graph.shapes for name in proto.input if name):
        raise NoRule("the shape of an input depends on the data")
    if _name(proto) not in _FORMS:
        return functions.inlined(graph, proto, opset)
    _FORMS[_name(proto)](writer := Writer(graph, proto, opset), *proto.input)
    return writer.nodes


def _name(proto: onnx.NodeProto) -> tuple[str, str]:
    return "" if proto.domain == "ai.onnx" else proto.domain, proto.op_type
