"""The ONNX graph that a TFLite model becomes.

TFLite's images have their channels last, and ONNX's first. A tensor stays in the layout that it was made in
until something needs the other, so a convolutional network is transposed once, at its input.

Quantized tensors take ONNX's QDQ form: rules compute in floats, and each result is rounded to its steps.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from onnx import ModelProto, helper, numpy_helper

from .common import RefusalError

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
_OPSET, _IR_VERSION = 20, 9
_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}


def operator_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return str(code.customCode.decode() if code.customCode else _NAMES.get(number, f"number {number}"))


@dataclass(frozen=True)
class Value:
    name: str
    first: bool = False  # its channels are first, where TFLite's tensor has them last


class Graph:
    def __init__(
        self, subgraph: Any, inputs: Mapping[str, int], interpreter: Any, quantized: Collection[int]
    ) -> None:
        self.tensors, self._outputs = subgraph.tensors, list(map(int, subgraph.outputs))
        self._inputs, self._interpreter = inputs, interpreter
        self._details = {each["index"]: each for each in interpreter.get_tensor_details()}
        self._quantized = quantized
        self._transposed: dict[int, str] = {}
        self._nodes: list[Any] = []
        self._weights: list[Any] = []
        self.values = {index: Value(self._real(name, index)) for name, index in inputs.items()}

    def translate(self, name: str, operator: Any, rule: "Rule | None") -> None:
        """QUANTIZE needs no rule."""
        call = Call(self, name, list(map(int, operator.inputs)), operator)
        if rule is None or (name == "DEQUANTIZE" and call.inputs[0] in self._quantized):
            results: Value | list[Value] = self.values[call.inputs[0]]
        elif name == "CAST":  # it reads the integers, whatever they stand for
            first, kind = call.first(), helper.np_dtype_to_tensor_dtype(call.dtype)
            results = Value(
                self.emit("Cast", self._stored(call.get(0, first), call.inputs[0]), to=kind), first
            )
        else:
            results = rule(call)
        made = [results] if isinstance(results, Value) else results
        for index, value in zip(map(int, operator.outputs), made, strict=True):
            self.values[index] = Value(self.rounded(value.name, index), value.first)

    def finish(self) -> ModelProto:
        results = [self.emit("Identity", self._stored(self.get(index), index)) for index in self._outputs]
        inputs = [self._declared(name, index) for name, index in self._inputs.items()]
        outputs = [self._declared(*pair) for pair in zip(results, self._outputs, strict=True)]
        graph = helper.make_graph(self._nodes, "tflite", inputs, outputs, self._weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
        )

    def shape(self, index: int) -> tuple[int, ...]:
        return tuple(map(int, self._details[index]["shape"]))

    def dtype(self, index: int) -> Any:
        return np.dtype("float32" if index in self._quantized else self._details[index]["dtype"])

    def array(self, index: int) -> Any:
        """A constant's values, as they are stored."""
        if 0 in self.shape(index):  # LiteRT has no memory to show
            return np.zeros(self.shape(index), self.dtype(index))
        return np.asarray(self._interpreter.get_tensor(index))

    def meaning(self, index: int) -> Any:
        """The numbers that a constant with at most one scale stands for."""
        if index not in self._quantized:
            return self.array(index)
        scale, zero = self._details[index]["quantization"]
        return (self.array(index).astype(np.float32) - zero) * scale

    def get(self, index: int, first: bool = False) -> str:
        if index not in self.values:
            array = self.array(index)
            if first and array.ndim:
                array = array.reshape((1,) * (4 - array.ndim) + array.shape).transpose(TO_FIRST)
            return self._real(self.constant(array), index, 0)
        value = self.values[index]
        if value.first != first and index not in self._transposed:
            moved = self.emit("Transpose", value.name, perm=TO_FIRST if first else TO_LAST)
            self._transposed[index] = self.rounded(moved, index)
        return value.name if value.first == first else self._transposed[index]

    def permuted(self, index: int, axes: Sequence[int]) -> str:
        """A product's weights, with their axes in another order."""
        if index in self.values:
            return self.rounded(self.emit("Transpose", self.get(index), perm=axes), index)
        axis = (
            axes.index(self.tensors[index].quantization.quantizedDimension) if index in self._quantized else 0
        )
        return self._real(self.constant(self.array(index).transpose(axes)), index, axis)

    def rounded(self, name: str, index: int) -> str:
        """A float value in the steps of this tensor, if it is quantized."""
        return self._real(self._stored(name, index), index)

    def constant(self, values: Any, dtype: Any = None) -> str:
        name = f"orch/constant{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(values, dtype, order="C"), name))
        return name

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"orch/{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _stored(self, name: str, index: int) -> str:
        return self.emit("QuantizeLinear", name, *self._steps(index)) if index in self._quantized else name

    def _real(self, name: str, index: int, axis: int = 0) -> str:
        if index not in self._quantized:
            return name
        per_channel = {"axis": axis} if len(self.tensors[index].quantization.scale) > 1 else {}
        return self.emit("DequantizeLinear", name, *self._steps(index), **per_channel)

    def _steps(self, index: int) -> tuple[str, str]:
        """A quantized tensor's scale and zero point."""
        how = self.tensors[index].quantization
        scale = np.squeeze(how.scale)
        zero = np.broadcast_to(0 if how.zeroPoint is None else np.squeeze(how.zeroPoint), scale.shape)
        return self.constant(scale, "float32"), self.constant(zero, self._details[index]["dtype"])

    def _declared(self, name: str, index: int) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self._details[index]["dtype"]))
        return helper.make_tensor_value_info(name, kind, self.shape(index))


class Call:
    """One TFLite operator, as a rule sees it. A place is a position among its inputs."""

    def __init__(self, graph: Graph, name: str, inputs: list[int], operator: Any) -> None:
        self.graph, self.name, self.inputs, self.emit = graph, name, inputs, graph.emit
        self.options, self.dtype = operator.builtinOptions, graph.dtype(int(operator.outputs[0]))
        self.out_shapes = [graph.shape(int(index)) for index in operator.outputs]
        self.out_shape = self.out_shapes[0]

    def get(self, place: int = 0, first: bool = False) -> str:
        return self.graph.get(self.inputs[place], first)

    def shape(self, place: int = 0) -> tuple[int, ...]:
        return self.graph.shape(self.inputs[place])

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] >= 0

    def is_constant(self, place: int) -> bool:
        return self.inputs[place] not in self.graph.values

    def known(self, place: int) -> Any:
        if not self.is_constant(place):
            raise self.refusal(f"whose input {place} is computed from the data")
        return self.graph.meaning(self.inputs[place])

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.options, name, default)

    def first(self, *places: int) -> bool:
        """Whether to work with the channels first: some input is so, and all the others can be."""
        live = [self.inputs[place] for place in places or (0,) if not self.is_constant(place)]
        images = all(len(self.graph.shape(index)) == 4 for index in live)
        small = all(len(self.shape(place)) <= 4 for place in places)
        return images and small and any(self.graph.values[index].first for index in live)

    def axis(self, axis: int, first: bool, place: int = 0) -> int:
        axis = int(axis) % len(self.shape(place))
        return TO_FIRST.index(axis) if first else axis

    def integers(self, values: Any) -> str:
        return self.graph.constant(values, np.int64)

    def number(self, value: float) -> str:
        return self.graph.constant(value, self.dtype)

    def reshaped(self, name: str, shape: Sequence[int] | None = None) -> str:
        return self.emit("Reshape", name, self.integers(self.out_shape if shape is None else shape))

    def clip(self, name: str, low: float, high: float) -> str:
        return self.emit("Clip", name, self.number(low), self.number(high))

    def activated(self, name: str, first: bool = False) -> Value:
        kinds = schema.ActivationFunctionType
        match self.option("fusedActivationFunction"):
            case kinds.NONE:
                return Value(name, first)
            case kinds.RELU:
                return Value(self.emit("Relu", name), first)
            case kinds.RELU6:
                return Value(self.clip(name, 0, 6), first)
            case kinds.RELU_N1_TO_1:
                return Value(self.clip(name, -1, 1), first)
        raise self.refusal("with an unusual fused activation")

    def refusal(self, how: str) -> RefusalError:
        return RefusalError(
            f"has a {self.name} {how}, which orch's TFLite reader does not support; "
            "give the model that it was converted from"
        )


Rule = Callable[[Call], Value | list[Value]]


def in_layout(values: Sequence[Any], first: bool) -> list[Any]:
    """One value for each of TFLite's axes, in the order of the ONNX tensor's."""
    return [values[axis] for axis in TO_FIRST] if first else list(values)
