"""A 3-D convolution as a 2-D one: the frames under each window are laid side by side as channels."""

import numpy as np

from orchestrator.compiler.graph.ir import Broadcast, Graph, Slice, require
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.rewrites import rewrite
from orchestrator.compiler.graph.specs import Concat, Conv, Window


def rewrite_volumes(graph: Graph) -> None:
    rewrite(graph, {"Conv": _conv})


def _conv(r: Rewriter) -> str:
    weights = r.known(1)
    require(weights.ndim == 5 and r.attrs.get("group", 1) == 1)
    require(not r.attrs.get("auto_pad", "").startswith("SAME"))
    stride, dilation = (r.attrs.get(name, (1, 1, 1)) for name in ("strides", "dilations"))
    pads = r.attrs.get("pads", (0,) * 6)
    require(min(pads) >= 0)
    (batch, filters, frames, *sizes), (channels, taps, *size) = r.out_shape, weights.shape[1:]
    video = _padded(r, r.transpose(r.x, (0, 2, 3, 4, 1)), pads[0], pads[3])
    area = r.shape(video)[2:4]
    cuts = (Slice((0, tap * dilation[0], 0, 0, 0), (1, stride[0], 1, 1, 1)) for tap in range(taps))
    parts = [r.emit(cut, [video], (batch, frames, *area, channels)) for cut in cuts]
    stacked = r.emit(Concat(4), parts, (batch, frames, *area, taps * channels)) if taps > 1 else parts[0]
    images = r.transpose(r.reshape(stacked, (batch * frames, *area, taps * channels)), (0, 3, 1, 2))

    window = Window(*((y, x) for y, x in (size, stride[1:], dilation[1:], pads[1:3], pads[4:])))
    flat = r.graph.constant(weights.swapaxes(1, 2).reshape(filters, taps * channels, *size))
    result = r.emit(Conv(window, 1), [images, flat], (batch * frames, filters, *sizes))
    if bias := r.optional(2):
        result = r.apply("add", result, r.per_channel(bias, 4))
    return r.transpose(r.reshape(result, (batch, frames, filters, *sizes)), (0, 2, 1, 3, 4))


def _padded(r: Rewriter, video: str, before: int, after: int) -> str:
    """(batch, frames, y, x, channels), with frames of zeros before and after."""
    if not (before or after):
        return video
    (batch, frames, *image), zero = r.shape(video), r.graph.constant(np.zeros((), np.float32))
    first, last = ([r.emit(Broadcast(), [zero], (batch, n, *image))] if n else [] for n in (before, after))
    return r.emit(Concat(1), [*first, video, *last], (batch, before + frames + after, *image))
