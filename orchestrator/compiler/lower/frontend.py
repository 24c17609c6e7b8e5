"""TVM's ONNX converter: what it accepts, and how to use it for a single node."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import helper
from tvm.relax.frontend.onnx import onnx_frontend

from orchestrator.compiler.graph import qdq
from orchestrator.compiler.graph.load import STANDARD_DOMAINS, subgraphs
from orchestrator.errors import BuildError

# The converter looks operators up by name alone. These are the ones that it reads as ONNX Runtime's.
_MICROSOFT = {
    *("Attention", "BiasGelu", "EmbedLayerNormalization", "FastGelu", "Gelu"),
    *("MatMulInteger16", "SkipLayerNormalization"),
}


def check_operators(model: onnx.ModelProto) -> None:
    """Raise one error that lists every operator that cannot be compiled."""
    # ONNX's own Attention takes other inputs than the one that the converter knows.
    known = {"If", *onnx_frontend._get_convert_map()} - {"Attention"}
    names = sorted(set(_unsupported(model.graph, known)))
    if names:
        raise BuildError(
            f"TVM does not support the operator{'s' * (len(names) > 1)} {', '.join(names)}; "
            "export the model another way, or time it with --runtimes onnxruntime"
        )


def convert_node(
    builder: Any, proto: onnx.NodeProto, inputs: Mapping[str, Any], opset: int
) -> dict[str, Any]:
    """Emit one node into a Relax function under construction, and return its outputs by name."""
    # The public entry point takes only whole models, and makes a function of its own.
    importer = onnx_frontend.ONNXGraphImporter({}, "float32")
    importer.bb, importer.opset = builder, opset
    importer._nodes.update(inputs)
    importer._construct_nodes(helper.make_graph([proto], proto.op_type, [], []))
    return {name: importer._nodes[name] for name in proto.output if name}


def _unsupported(graph: onnx.GraphProto, known: set[str]) -> Iterator[str]:
    for node in graph.node:
        if (node.domain, node.op_type) in qdq.FORMS:
            continue
        if node.domain in STANDARD_DOMAINS:
            if node.op_type not in known:
                yield node.op_type
        elif node.domain != "com.microsoft" or node.op_type not in _MICROSOFT:
            yield f"{node.domain}.{node.op_type}"
        for body in subgraphs(node):
            yield from _unsupported(body, known)
