"""Makes each layer of a quantized graph start from a device's own values, so that no rounding adds up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from orchestrator.models.graph import graphs

_DYNAMIC = "DynamicQuantizeLinear"


def forcible(graph: GraphProto, shifts: Mapping[str, int | None]) -> set[str]:
    """Which of these 8-bit tensors `force` can take. A dynamic quantizer's needs its zero point too."""
    free = shifts.keys() - {each.name for each in graph.output} - graphs.following(graph, graphs.RANKING)
    found = set[str]()
    for node in graph.node:
        if node.op_type != _DYNAMIC:
            found.update(name for name in free.intersection(node.output) if shifts[name] is not None)
        elif node.output[2] in free:
            found.update(free.intersection(node.output))
    return found


def force(graph: GraphProto, stored: Mapping[str, tuple[str, int | None]]) -> None:
    """Give each of these tensors a new input, which its readers take, and a new output of its own value.

    `stored` has each one's type and shift. The new tensors are int16, and hold its value plus that shift; or
    with none, less the zero point of its QuantizeLinear.
    """
    nodes = list[NodeProto]()

    def op(kind: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        name = out or f"orch.forced.{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def number(value: float) -> str:
        return op("Constant", value_float=float(value))

    def real(name: str) -> str:
        return op("Cast", name, to=TensorProto.FLOAT)

    for node in graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name not in stored:
                continue
            node.output[place], (dtype, known) = f"{name}.unforced", stored[name]
            own, given, limits = real(node.output[place]), real(f"{name}.given"), np.iinfo(dtype)
            shift = op("Neg", real(node.input[2])) if known is None else number(known)
            op("Cast", op("Add", own, shift), out=f"{name}.expected", to=TensorProto.INT16)
            forced = op("Clip", op("Sub", given, shift), number(limits.min), number(limits.max))
            op("Cast", forced, out=name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    graphs.set_nodes(graph, nodes)
    graph.input.extend(helper.make_tensor_value_info(f"{x}.given", TensorProto.INT16, None) for x in stored)
    graph.output.extend(ValueInfoProto(name=f"{name}.expected") for name in stored)
