"""Turns a model that was exported in float16 or bfloat16 into the float32 one that it stands for."""

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from orchestrator.models.graph import graphs

_HALVES: dict[int, str] = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}


def widen(model: ModelProto) -> str | None:
    """Widen a model in place, and return the type that it had. None if it has no 16-bit floats."""
    found = set[int]()

    def widened(kind: int) -> int:
        found.add(kind)
        return TensorProto.FLOAT if kind in _HALVES else kind

    for tensor in graphs.all_tensors(model):
        if widened(tensor.data_type) != tensor.data_type:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for graph in graphs.all_graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.elem_type = widened(value.type.tensor_type.elem_type)
        for attribute in (each for node in graph.node for each in node.attribute):
            if attribute.name in ("to", "dtype", "output_dtype") and attribute.HasField("i"):
                attribute.i = widened(attribute.i)
    return next((name for kind, name in _HALVES.items() if kind in found), None)


def is_half(model: ModelProto) -> bool:
    """Whether it has 16-bit inputs, outputs or weights. A float32 model may still cast to 16 bits inside."""
    ends = (each.type.tensor_type.elem_type for each in (*model.graph.input, *model.graph.output))
    weights = (each.data_type for each in model.graph.initializer if len(each.dims) > 1)
    return any(kind in _HALVES for kind in (*ends, *weights))
