"""3-D convolution and pooling as 2-D ones, over the frames of a video."""

import functools

import numpy as np

from orchestrator.compiler.graph.ir import Array, Broadcast, Graph, Slice, require
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.rewrites import rewrite
from orchestrator.compiler.graph.specs import Concat, Conv, Core, Pool, Window
from orchestrator.compiler.graph.windows import pool_kind, window_of


def rewrite_volumes(graph: Graph) -> None:
    rewrite(graph, {"Conv": _conv, "AveragePool": _pool, "MaxPool": _pool})


def _conv(r: Rewriter) -> str:
    """The frames under each window are laid side by side as channels. With groups, they are summed after."""
    weights, groups = r.known(1), r.attrs.get("group", 1)
    require(weights.ndim == 5)
    in_time, window = (window_of(r, weights.shape[2:], axes) for axes in ((None, 0), (1, 2)))
    video = _padded(r, r.transpose(r.x, (0, 2, 3, 4, 1)), in_time)
    (batch, filters, frames, *_), image, taps = r.out_shape, r.shape(video)[2:], in_time.size[1]
    cuts = (
        Slice((0, i * in_time.dilation[1], 0, 0, 0), (1, in_time.stride[1], 1, 1, 1)) for i in range(taps)
    )
    parts = [r.emit(cut, [video], (batch, frames, *image)) for cut in cuts]
    kernels = list(np.moveaxis(weights, 2, 0))
    if groups == 1 and taps > 1:
        parts = [r.emit(Concat(4), parts, (batch, frames, *image[:2], taps * image[2]))]
        kernels = [np.concatenate(kernels, 1)]
    terms = [_each_frame(r, Conv(window, groups), *pair) for pair in zip(parts, kernels, strict=True)]
    terms += [r.per_channel(bias, 4)] if (bias := r.optional(2)) else []
    result = functools.reduce(lambda a, b: r.apply("add", a, b), terms)
    return r.transpose(r.reshape(result, (batch, frames, filters, *r.out_shape[3:])), (0, 2, 1, 3, 4))


def _pool(r: Rewriter) -> str:
    """Within each frame, and then along time, with each frame as one row of an image."""
    require(len(size := r.attrs["kernel_shape"]) == 3)
    batch, channels, frames, *area = r.out_shape
    pooled = _each_frame(r, Pool(pool_kind(r), window_of(r, size, (1, 2))), r.transpose(r.x, (0, 2, 3, 4, 1)))
    rows = r.reshape(r.transpose(pooled, (0, 2, 3, 1)), (batch, r.shape(r.x)[2], area[0] * area[1], channels))
    core = Pool(pool_kind(r), window_of(r, size, (0, None)))
    result = r.emit(core, [r.transpose(rows, (0, 3, 1, 2))], (batch, channels, frames, area[0] * area[1]))
    return r.reshape(result, r.out_shape)


def _each_frame(r: Rewriter, core: Core, video: str, *weights: Array) -> str:
    """`video` is (batch, frames, y, x, channels), and the result has an image for each frame."""
    batch, frames, *image = r.shape(video)
    images = r.transpose(r.reshape(video, (batch * frames, *image)), (0, 3, 1, 2))
    shape = (batch * frames, r.out_shape[1], *r.out_shape[3:])
    return r.emit(core, [images, *map(r.graph.constant, weights)], shape)


def _padded(r: Rewriter, video: str, in_time: Window) -> str:
    """With frames of zeros before and after."""
    before, after = in_time.before[1], in_time.after[1]
    if not (before or after):
        return video
    (batch, frames, *image), zero = r.shape(video), r.graph.constant(np.zeros((), np.float32))
    first, last = ([r.emit(Broadcast(), [zero], (batch, n, *image))] if n else [] for n in (before, after))
    return r.emit(Concat(1), [*first, video, *last], (batch, before + frames + after, *image))
