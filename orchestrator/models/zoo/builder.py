"""Writes an ONNX graph node by node."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from orchestrator.models import seeded


class Builder:
    def __init__(self, name: str) -> None:
        self.model = onnx.ModelProto(
            ir_version=8, producer_name="orch", opset_import=[helper.make_opsetid("", 17)]
        )
        self._graph = self.model.graph
        self._graph.name = name

    def input(self, name: str, kind: int, shape: list[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, shape: list[int | str]) -> None:
        """Make the latest node's result an output."""
        self._graph.node[-1].output[0] = name
        self._graph.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, value: object, dtype: str) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def weight(
        self, name: str, shape: tuple[int, ...], std: float, mean: float = 0.0, centre: tuple[int, ...] = ()
    ) -> str:
        values = seeded.uniform(f"{self._graph.name}/{name}", shape, std, mean, centre)
        self._graph.initializer.add(
            name=name, dims=shape, data_type=onnx.TensorProto.FLOAT, raw_data=values.astype("<f4").tobytes()
        )
        return name
