"""Operators on sliding windows, through a constant table of where each tap of each window falls."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.compiler.graph.expansions.writer import Forms, Writer
from orchestrator.compiler.graph.ir import Array, require


def _places(w: Writer, sizes: Sequence[int], kernel: Sequence[int]) -> tuple[Array, list[int]]:
    """Coordinates as (axis, tap, window), and the number of windows along each axis."""
    require(w.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID"), "its padding is automatic")
    require(not w.attributes.get("ceil_mode"), "it rounds its size up")
    rank = len(sizes)
    stride, dilation = (np.array(w.attributes.get(name, [1] * rank)) for name in ("strides", "dilations"))
    before, after = np.reshape(w.attributes.get("pads", [0] * 2 * rank), (2, rank))
    counts = ((before + sizes + after - (np.array(kernel) - 1) * dilation - 1) // stride + 1).tolist()
    taps, windows = (np.indices(each).reshape(rank, -1).T for each in (kernel, counts))
    return np.moveaxis((taps * dilation)[:, None] + windows * stride - before, -1, 0), counts


def _pixels(places: Array, sizes: Sequence[int]) -> tuple[Array, Array]:
    """The number of the pixel at each place, and whether the place is inside the image at all."""
    inside = ((places >= 0) & (places < np.reshape(sizes, (-1, 1, 1)))).all(0)
    return np.asarray(np.ravel_multi_index(tuple(places), sizes, "clip")), np.asarray(inside)


def _columns_to_image(w: Writer, x: str, image: str, block: str) -> None:
    sizes, kernel = w.known(image, "image shape").tolist(), w.known(block, "block shape").tolist()
    pixels, inside = _pixels(_places(w, sizes, kernel)[0], sizes)
    sources = np.full((len(pixels), math.prod(sizes)), pixels.size)  # which is a zero, added at the end
    sources[inside.nonzero()[0], pixels[inside]] = np.flatnonzero(inside)
    batch, channels = w.shape(x)[0], w.shape(x)[1] // len(pixels)
    zeros = np.zeros((batch, channels, 1), w.graph.dtypes[x])
    padded = w.op("Concat", w.op("Reshape", x, [batch, channels, -1]), zeros, axis=2)
    w.give(w.op("Reshape", w.op("ReduceSum", w.op("Gather", padded, sources, axis=2), [2]), [0, 0, *sizes]))


def _max_pool(w: Writer, x: str) -> None:
    """With its indices. A tap in the padding repeats the first that is not."""
    require(any(w.proto.output[1:]))
    batch, channels, *sizes = w.shape(x)
    places, counts = _places(w, sizes, w.attributes["kernel_shape"])
    pixels, inside = _pixels(places, sizes)
    pixels = np.where(inside, pixels, np.take_along_axis(pixels, inside.argmax(0)[None], 0))
    taps = w.op("Gather", w.op("Reshape", x, [0, 0, -1]), pixels, axis=2)
    firsts = np.arange(0, pixels.size, len(pixels))
    best = w.op("Gather", pixels.T.ravel(), w.op("Add", w.op("ArgMax", taps, axis=2), firsts))
    if w.attributes.get("storage_order"):
        best = w.op("Gather", np.arange(math.prod(sizes)).reshape(sizes, order="F").ravel(), best)
    starts = np.arange(batch * channels).reshape(batch, channels, 1, 1) * math.prod(sizes)
    results = w.op("ReduceMax", taps, [2]), w.op("Add", best, starts)
    w.give(*(w.op("Reshape", each, [0, 0, *counts]) for each in results))


def _deformable(w: Writer, x: str, weights: str, offsets: str, bias: str = "", mask: str = "") -> None:
    """Each tap is sampled into channels of its own, for a convolution of one pixel."""
    (batch, _, *sizes), (filters, _, *kernel) = w.shape(x), w.shape(weights)
    (places, counts), rank = _places(w, sizes, kernel), len(sizes)
    require(rank == 2, "it is not 2-D")
    images, taps = batch * w.attributes.get("offset_group", 1), math.prod(kernel)
    moves = w.op("Transpose", w.op("Reshape", offsets, [images, taps, rank, -1]), perm=[0, 1, 3, 2])
    centres = w.op("Add", moves, np.moveaxis(places + 0.5, 0, -1).astype(w.dtype))
    grid = w.op("Sub", w.op("Div", centres, np.array(sizes, w.dtype) / 2), 1.0)
    sampled = w.op(
        "GridSample", w.op("Reshape", x, [images, -1, *sizes]), w.op("Gather", grid, [1, 0], axis=3)
    )
    if mask:
        sampled = w.op("Mul", sampled, w.op("Reshape", mask, [images, 1, taps, -1]))
    sides = w.op("Reshape", sampled, [batch, -1, *counts]), w.op("Reshape", weights, [filters, -1, 1, 1])
    w.give(w.op("Conv", *sides, bias, group=w.attributes.get("group", 1)))


FORMS: Forms = {
    ("", "Col2Im"): _columns_to_image,
    ("", "DeformConv"): _deformable,
    ("", "MaxPool"): _max_pool,
}
