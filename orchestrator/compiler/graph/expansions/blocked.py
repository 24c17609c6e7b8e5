"""Quantization in blocks, as the weights of 4-bit exports have it."""

import re

import numpy as np
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from orchestrator.compiler.graph.expansions.writer import MICROSOFT, Forms, Writer
from orchestrator.compiler.graph.ir import Array, require


def _unpacked(packed: Array, bits: int) -> Array:
    """Each byte of the last axis as its fields, the lowest first."""
    fields = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(*packed.shape[:-1], -1)


def _zeros(w: Writer, name: str, shape: tuple[int, ...], bits: int) -> Array:
    """The zero points of packed bytes."""
    if not name:
        return np.full(shape, 1 << bits - 1, np.uint8)
    given = w.known(name, "zero point").reshape(*shape[:-1], -1)
    return _unpacked(given, bits)[..., : shape[-1]] if given.dtype == np.uint8 else given


def _matmul(w: Writer, x: str, weights: str, scales: str, *rest: str) -> None:
    zeros, groups, bias = (*rest, "", "", "")[:3]
    depth, columns, block = (w.attributes[name] for name in ("K", "N", "block_size"))
    require((bits := w.attributes.get("bits", 4)) in (2, 4, 8), f"its weights have {bits} bits")
    require(not w.attributes.get("weight_prepacked"), "its weights are laid out for ONNX Runtime's kernels")
    require(not groups and 0 not in w.shape(weights), "its weights are reordered or empty")
    values = _unpacked(w.known(weights, "matrix").reshape(columns, -1), bits)[:, :depth]
    scale = w.known(scales, "scale").reshape(columns, -1)
    zero = _zeros(w, zeros, scale.shape, bits)
    if zero.dtype.kind == "f":
        real = w.tensor(((values - zero.repeat(block, 1)[:, :depth]) * scale.repeat(block, 1)[:, :depth]).T)
    else:
        real = w.op("DequantizeLinear", values.T, scale.T, zero.T, axis=0, block_size=block)
    product = w.op("MatMul", x, real)
    w.give(w.op("Add", product, bias) if bias else product)


def _gather(w: Writer, table: str, indices: str, scales: str, zeros: str = "") -> None:
    """The table stays in bytes, and those that are picked look up their fields in a small one."""
    data, scale = w.known(table, "table"), w.known(scales, "scale")
    axis, along = (w.attributes.get(*each) % data.ndim for each in (("gather_axis", 0), ("quantize_axis", 1)))
    bits, block = w.attributes.get("bits", 4), w.attributes.get("block_size", 128)
    require("int" in data.dtype.name, f"its table holds {data.dtype.name} values")
    if data.dtype == np.uint8:
        zero, width = _zeros(w, zeros, scale.shape, bits), data.shape[-1] * 8 // bits
    else:
        zero, width = w.known(zeros, "zero point") if zeros else np.zeros_like(scale), data.shape[-1]
    if axis == along or along != data.ndim - 1 or width % block:
        values = _unpacked(data, bits) if data.dtype == np.uint8 else data
        real = w.op("DequantizeLinear", values, scale, zero.astype(data.dtype), axis=along, block_size=block)
        return w.give(w.op("Gather", real, indices, axis=axis))
    fields = _unpacked(np.arange(256, dtype=np.uint8)[:, None], bits)
    if data.dtype != np.uint8:
        nibbles = data.view(np.uint8) & 15
        data, fields = nibbles[..., ::2] | nibbles[..., 1::2] << 4, fields.view(data.dtype)
    outer = [*data.shape[:axis], *w.shape(indices), *data.shape[axis + 1 : -1]]
    picked = w.op("Cast", w.op("Gather", data, indices, axis=axis), to=TensorProto.INT32)
    steps = w.op("Reshape", w.op("Gather", fields.astype(scale.dtype), picked), [*outer, -1, block])
    shift, factor = (
        w.op("Gather", a.astype(scale.dtype)[..., None], indices, axis=axis) for a in (zero, scale)
    )
    return w.give(w.op("Reshape", w.op("Mul", w.op("Sub", steps, shift), factor), [*outer, width]))


def _by_blocks(w: Writer, x: str, scale: str, zero: str = "") -> None:
    """QuantizeLinear or DequantizeLinear of a computed tensor, with a scale for each element."""
    require(block := w.attributes.get("block_size"))
    stated = tensor_dtype_to_np_dtype(w.attributes.get("output_dtype") or TensorProto.UINT8).name
    kind = w.graph.dtypes[zero] if zero else stated
    axis, real = w.attributes.get("axis", 1), w.proto.op_type == "DequantizeLinear"
    require(re.fullmatch("u?int(8|16)", w.graph.dtypes[x] if real else kind), "its type is an unusual one")
    require(not (real and w.attributes.get("output_dtype", 1) > 1), "its type is an unusual one")
    blocks = np.arange(w.shape(x)[axis]) // block
    shift = w.op("Gather", w.op("CastLike", zero, scale), blocks, axis=axis) if zero else 0.0
    step = w.op("Gather", scale, blocks, axis=axis)
    if real:
        return w.give(w.op("Mul", w.op("Sub", w.op("CastLike", x, scale), shift), step))
    steps = w.op("Add", w.op("Round", w.op("Div", x, step)), shift)
    return w.give(w.op("QuantizeLinear", steps, 1.0, np.zeros((), kind)))


FORMS: Forms = {
    ("", "DequantizeLinear"): _by_blocks,
    ("", "QuantizeLinear"): _by_blocks,
    (MICROSOFT, "GatherBlockQuantized"): _gather,
    (MICROSOFT, "MatMulNBits"): _matmul,
}
