"""A quantized TFLite model → the float model that it stands for.

Weights are dequantized, and results are no longer rounded. They are still clamped to their quantized range,
since converters drop a ReLU that the range implies. Inputs keep their types, and outputs become floats.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .common import RefusalError
from .litert_graph import operator_name

_T = schema.TensorType
_NARROW = {_T.INT8: np.int8, _T.UINT8: np.uint8, _T.INT16: np.int16}
_STORED: dict[int, Any] = {**_NARROW, _T.INT32: np.int32, _T.INT64: np.int64}
_BIAS_PLACE = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
_IN_RANGE = """AVERAGE_POOL_2D CONCATENATION EXPAND_DIMS GATHER LOGISTIC MAX_POOL_2D PACK PAD RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TANH TRANSPOSE
    UNPACK"""


def dequantize(model: Any) -> bool:
    """Rewrite the model in place. False if nothing in it is quantized."""
    subgraph = model.subgraphs[0]
    quantized = quantized_tensors(model)
    if not quantized:
        return False
    rewrite = _Rewrite(model)
    ranges = {index: _range(subgraph.tensors[index]) for index in quantized}
    stand_ins: dict[int, int] = {}
    for index in sorted(quantized):
        tensor = subgraph.tensors[index]
        if index in subgraph.inputs:
            stand_ins[index] = rewrite.like(index)
            rewrite.emit("DEQUANTIZE", [index], stand_ins[index])
            continue
        data = model.buffers[tensor.buffer].data
        if data is not None and len(data):
            tensor.buffer = rewrite.buffer(_real_values(tensor, data))
        tensor.type, tensor.quantization = _T.FLOAT32, None
    for operator in subgraph.operators:
        name, first, out = operator_name(model, operator), int(operator.inputs[0]), int(operator.outputs[0])
        if name == "CAST" and {first, out} & quantized:  # it reads the integers, whatever they stand for
            if first not in subgraph.inputs or out in quantized:
                raise RefusalError("casts a quantized tensor, which has no float form; give the float model")
            rewrite.operators.append(operator)
            continue
        operator.inputs = [stand_ins.get(int(index), int(index)) for index in operator.inputs]
        if name == "DEQUANTIZE" and first in quantized:
            stand_ins[out] = operator.inputs[0]
        elif name == "QUANTIZE":
            rewrite.clamp(operator.inputs[0], ranges[out], out)
        else:
            rewrite.operators.append(operator)
            fused = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            if out in quantized and (fused or name not in _IN_RANGE.split()):
                operator.outputs = [rewrite.like(out), *operator.outputs[1:]]
                rewrite.clamp(operator.outputs[0], ranges[out], out)
    subgraph.operators = rewrite.operators
    subgraph.outputs = [stand_ins.get(int(index), int(index)) for index in subgraph.outputs]
    model.signatureDefs = model.metadata = None
    return True


def computes_in_bytes(model: Any) -> bool:
    """Whether a product takes 8-bit activations, and no tensor is quantized to 16 bits."""
    subgraph, quantized = model.subgraphs[0], quantized_tensors(model)
    products = (
        each for each in subgraph.operators if operator_name(model, each) in (*_BIAS_PLACE, "BATCH_MATMUL")
    )
    wide = any(subgraph.tensors[index].type == _T.INT16 for index in quantized)
    return not wide and any(int(each.outputs[0]) in quantized for each in products)


def pack(model: Any) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def quantized_tensors(model: Any) -> set[int]:
    subgraph = model.subgraphs[0]
    biases = {
        int(index)
        for operator in subgraph.operators
        if (place := _BIAS_PLACE.get(operator_name(model, operator)))
        for index in operator.inputs[place : place + 1]
    }
    found = set()
    for index, tensor in enumerate(subgraph.tensors):
        scale = tensor.quantization and tensor.quantization.scale
        scaled = scale is not None and np.any(scale)
        if scaled and (tensor.type in _NARROW or (tensor.type in _STORED and index in biases)):
            if tensor.sparsity:
                raise RefusalError("has weights that are both sparse and quantized; give the float model")
            found.add(index)
        elif tensor.type == _T.INT4 or (scaled and tensor.type not in (*_STORED, _T.FLOAT32, _T.FLOAT16)):
            raise RefusalError("is quantized to fewer than 8 bits; give the float model, or an 8-bit one")
    return found


def _real_values(tensor: Any, data: Any) -> Any:
    shape = () if tensor.shape is None else tuple(tensor.shape)
    values, how = np.frombuffer(data, _STORED[tensor.type]).reshape(shape), tensor.quantization
    along = [-1 if axis == how.quantizedDimension or len(shape) == 1 else 1 for axis in range(len(shape))]
    zero = 0 if how.zeroPoint is None else np.reshape(how.zeroPoint, along)
    return (values.astype(np.float64) - zero) * np.reshape(how.scale, along)


def _range(tensor: Any) -> tuple[float, float]:
    limits, how = np.iinfo(_STORED[tensor.type]), tensor.quantization
    zero = 0 if how.zeroPoint is None else int(how.zeroPoint[0])
    return (limits.min - zero) * float(how.scale[0]), (limits.max - zero) * float(how.scale[0])


class _Rewrite:
    def __init__(self, model: Any) -> None:
        self._model, self._tensors = model, model.subgraphs[0].tensors
        self._codes: dict[str, int] = {}
        self.operators: list[Any] = []

    def buffer(self, values: Any) -> int:
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(np.asarray(values, np.float32).tobytes(), np.uint8)
        self._model.buffers.append(buffer)
        return len(self._model.buffers) - 1

    def like(self, index: int) -> int:
        return self._tensor(self._tensors[index].shape, 0)

    def clamp(self, source: int, limits: tuple[float, float], out: int) -> None:
        low, high = (self._tensor([], self.buffer(limit)) for limit in limits)
        self.emit("MAXIMUM", [source, low], raised := self.like(out))
        self.emit("MINIMUM", [raised, high], out)

    def emit(self, name: str, inputs: list[int], out: int) -> None:
        if name not in self._codes:
            code = schema.OperatorCodeT()
            code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
            self._codes[name] = len(self._model.operatorCodes)
            self._model.operatorCodes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = self._codes[name], inputs, [out]
        self.operators.append(operator)

    def _tensor(self, shape: Any, buffer: int) -> int:
        tensor = schema.TensorT()
        tensor.shape, tensor.type, tensor.buffer = shape, _T.FLOAT32, buffer
        tensor.name = f"orch_{len(self._tensors)}"
        self._tensors.append(tensor)
        return len(self._tensors) - 1
