"""TFLite's operators on images: convolutions, pooling and resizing."""

from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from .litert_graph import TO_FIRST, Call, Value


def conv(c: Call) -> Value:
    depthwise = c.name == "DEPTHWISE_CONV_2D"
    weights = c.graph.permuted(c.inputs[1], (3, 0, 1, 2) if depthwise else TO_FIRST)
    groups = c.shape()[3] // (1 if depthwise else c.shape(1)[3])
    dilations = [c.option("dilationHFactor", 1), c.option("dilationWFactor", 1)]
    window = _window(c, c.shape(), c.out_shape, c.shape(1)[1:3], dilations)
    bias = [c.get(2)] if c.has(2) else []
    result = c.emit("Conv", c.get(0, True), weights, *bias, group=groups, dilations=dilations, **window)
    return c.activated(result, True)


def conv_transpose(c: Call) -> Value:
    size = c.shape(1)[1:3]
    window = _window(c, c.out_shape, c.shape(2), size)
    # What the last window does not reach is still part of the result.
    extra = [
        max(0, made - (given - 1) * stride - span)
        for made, given, stride, span in zip(
            c.out_shape[1:3], c.shape(2)[1:3], window["strides"], size, strict=True
        )
    ]
    inputs = [c.get(2, True), c.graph.permuted(c.inputs[1], (3, 0, 1, 2)), *([c.get(3)] if c.has(3) else [])]
    return c.activated(c.emit("ConvTranspose", *inputs, output_padding=extra, **window), True)


def pool(c: Call) -> Value:
    size = [c.option("filterHeight"), c.option("filterWidth")]
    kind = "Max" if c.name == "MAX_POOL_2D" else "Average"
    if tuple(size) == c.shape()[1:3] and c.option("padding") == schema.Padding.VALID:
        return c.activated(c.emit(f"Global{kind}Pool", c.get(0, True)), True)
    window = _window(c, c.shape(), c.out_shape, size)
    return c.activated(c.emit(f"{kind}Pool", c.get(0, True), **window), True)


def resize(c: Call) -> Value:
    c.known(1)
    mapping = "half_pixel" if c.option("halfPixelCenters") else "asymmetric"
    mapping = "align_corners" if c.option("alignCorners") else mapping
    how = {"mode": "linear", "coordinate_transformation_mode": mapping}
    if c.name == "RESIZE_NEAREST_NEIGHBOR":
        how |= {
            "mode": "nearest",
            "nearest_mode": "floor" if mapping == "asymmetric" else "round_prefer_ceil",
        }
    factors = [c.out_shape[axis] / c.shape()[axis] for axis in TO_FIRST]
    if all(factor.is_integer() for factor in factors):  # unlike sizes, factors suit any batch
        amounts = [c.graph.constant(factors, "float32")]
    else:
        amounts = ["", c.integers([c.out_shape[axis] for axis in TO_FIRST])]
    return Value(c.emit("Resize", c.get(0, True), "", *amounts, **how), True)


def blocks(c: Call) -> Value:
    operator = "DepthToSpace" if c.name == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return Value(c.emit(operator, c.get(0, True), blocksize=c.option("blockSize")), True)


def _window(
    c: Call,
    image: Sequence[int],
    result: Sequence[int],
    size: Sequence[int],
    dilations: Sequence[int] = (1, 1),
) -> dict[str, Any]:
    """A window's ONNX attributes, padded to the result's size. TensorFlow puts the odd pixel at the end."""
    strides = [c.option("strideH"), c.option("strideW")]
    totals = [
        max(
            0,
            (result[1 + axis] - 1) * strides[axis] + (size[axis] - 1) * dilations[axis] + 1 - image[1 + axis],
        )
        for axis in (0, 1)
    ]
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": list(size), "strides": strides, "pads": pads}
