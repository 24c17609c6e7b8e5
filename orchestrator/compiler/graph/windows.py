"""Rewrites for convolution, pooling and upsampling. A 1-D signal becomes an image of one row."""

import numpy as np

from orchestrator.compiler.graph.access import Shape
from orchestrator.compiler.graph.ir import Broadcast, require
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.specs import Conv, Core, Pair, Pool, Window

_REPEATING = (
    ("asymmetric", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
)


def conv(r: Rewriter) -> str:
    weights = r.known(1)
    core = Conv(window_of(r, weights.shape[2:]), r.attrs.get("group", 1))
    return _slide(r, core, r.graph.constant(weights.reshape(image_of(weights.shape))))


def conv_transpose(r: Rewriter) -> str:
    weights, groups = r.known(1), r.attrs.get("group", 1)
    window = window_of(r, weights.shape[2:])
    require(r.out_shape[-1] >= window.stride[1])
    channels, filters, height, width = image_of(weights.shape)
    grouped = weights.reshape(groups, channels // groups, filters, height, width).swapaxes(1, 2)
    dy, dx = window.dilation
    size = ((height - 1) * dy + 1, (width - 1) * dx + 1)
    spread = np.zeros((groups * filters, channels // groups, *size), weights.dtype)
    spread[:, :, ::dy, ::dx] = grouped.reshape(groups * filters, -1, height, width)
    core = Conv(Window(size, window.stride, (1, 1), window.before, window.after), groups, transposed=True)
    return _slide(r, core, r.graph.constant(spread))


def pool(r: Rewriter) -> str:
    return _slide(r, Pool(pool_kind(r), window_of(r, r.attrs["kernel_shape"])))


def pool_kind(r: Rewriter) -> str:
    return "max" if r.op_type == "MaxPool" else "padded_mean" if r.attrs.get("count_include_pad") else "mean"


def repeat_pixels(r: Rewriter) -> str:
    """Nearest-neighbour upsampling by whole factors, which only repeats pixels."""
    require(r.attrs.get("mode", "nearest") == "nearest" and len(r.out_shape) == 4 and "axes" not in r.attrs)
    mapping = r.attrs.get("coordinate_transformation_mode", "half_pixel")
    require((mapping, r.attrs.get("nearest_mode", "round_prefer_floor")) in _REPEATING)
    batch, channels, height, width = r.shape(r.x)
    down, across = r.out_shape[2] // height, r.out_shape[3] // width
    require(r.out_shape == (batch, channels, height * down, width * across))
    require(r.known(2, default=[]).tolist() in ([], [1, 1, down, across]))
    pixels = r.reshape(r.transpose(r.x, (0, 2, 3, 1)), (batch, height, 1, width, 1, channels))
    repeated = r.emit(Broadcast(), [pixels], (batch, height, down, width, across, channels))
    return r.transpose(r.reshape(repeated, (batch, height * down, width * across, channels)), (0, 3, 1, 2))


def _slide(r: Rewriter, core: Core, *weights: str) -> str:
    result = r.emit(core, [r.reshape(r.x, image_of(r.shape(r.x))), *weights], image_of(r.out_shape))
    if bias := r.optional(2):
        result = r.apply("add", result, r.per_channel(bias, 4))
    return r.reshape(result, r.out_shape)


def image_of(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def window_of(r: Rewriter, size: Shape, axes: tuple[int | None, int | None] | None = None) -> Window:
    """`axes` are those of the node that become y and x. Along None, the window covers one element."""
    rank, mode = len(size), r.attrs.get("auto_pad", "NOTSET")
    require(axes or rank in (1, 2))
    stride, dilation = r.attrs.get("strides", [1] * rank), r.attrs.get("dilations", [1] * rank)
    pads = list(r.attrs.get("pads", [0] * 2 * rank))
    if mode.startswith("SAME") or "output_shape" in r.attrs:
        for i in range(rank):
            given, made, span = r.shape(r.x)[2 + i], r.out_shape[2 + i], (size[i] - 1) * dilation[i] + 1
            if r.op_type == "ConvTranspose":
                total = (given - 1) * stride[i] + span + r.attrs.get("output_padding", [0] * rank)[i] - made
            else:
                total = (made - 1) * stride[i] + span - given
            total = max(total, 0)
            pads[i] = total // 2 if mode == "SAME_UPPER" else total - total // 2
            pads[rank + i] = total - pads[i]
    require(min(pads) >= 0)

    def pair(values: Shape | list[int], neutral: int) -> Pair:
        y, x = (neutral if i is None else values[i] for i in axes or ((0, 1) if rank == 2 else (None, 0)))
        return y, x

    return Window(
        pair(size, 1), pair(stride, 1), pair(dilation, 1), pair(pads[:rank], 0), pair(pads[rank:], 0)
    )
