"""Resize in any mode: along each axis in turn, a weighted sum of a few gathers."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from orchestrator.compiler.graph import windows
from orchestrator.compiler.graph.ir import Array, NoRule, require
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.specs import Gather

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
}


def resize(r: Rewriter) -> str:
    with contextlib.suppress(NoRule):
        return windows.repeat_pixels(r)
    shape, rank = r.shape(r.x), len(r.out_shape)
    axes = [axis % rank for axis in r.attrs.get("axes", range(rank))]
    crops = r.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    regions = r.known(1).reshape(2, -1).T.tolist() if crops else [[0, 1]] * len(axes)
    # Channels last, so that each gather moves whole vectors.
    order = (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))
    x, inside = r.transpose(r.x, order), np.ones((1,) * rank, np.float32)
    for axis, scale, region in zip(axes, _scales(r, axes), regions, strict=True):
        if scale == 1 and region == [0, 1]:
            continue
        place, size = order.index(axis), shape[axis]
        points = _points(r, size, r.out_shape[axis], scale, region)
        along = (-1, *(1,) * (rank - 1 - place))
        made, terms = (*r.shape(x)[:place], len(points), *r.shape(x)[place + 1 :]), list[str]()
        for indices, weights in zip(*_taps(r, points, size, scale), strict=True):
            if weights.any():
                term = r.emit(Gather(place), [x, r.graph.constant(indices.astype(np.int32))], made)
                term = r.apply("mul", term, r.graph.constant(weights.astype(np.float32).reshape(along)))
                terms.append(r.apply("add", term, terms[-1]) if terms else term)
        x, inside = terms[-1], inside * ((points >= 0) & (points <= size - 1)).reshape(along)
    if crops:
        outside = r.graph.constant((1 - inside) * np.float32(r.attrs.get("extrapolation_value", 0)))
        x = r.apply("add", r.apply("mul", x, r.graph.constant(inside)), outside)
    return r.transpose(x, tuple(np.argsort(order).tolist()))


def _scales(r: Rewriter, axes: list[int]) -> list[float]:
    if (given := r.known(2, default=[])).size:
        return list(given)  # they stay float32
    ratios = [size / r.shape(r.x)[axis] for size, axis in zip(r.known(3).tolist(), axes, strict=True)]
    common = {"not_larger": min, "not_smaller": max}.get(r.attrs.get("keep_aspect_ratio_policy", ""))
    return [common(ratios)] * len(axes) if common else ratios


def _points(r: Rewriter, size: int, count: int, scale: float, region: list[float]) -> Array:
    """Where each output lies in the input."""
    at, exact = np.arange(count), size * scale
    # Runtimes divide by a float32 scale in float32, where 3 / 0.6 is 5 and not just under it.
    places = at.astype(type(scale))
    centred = (places + 0.5) / scale - 0.5
    spread = at / max(count - 1, 1)
    (start, end), mode = region, r.attrs.get("coordinate_transformation_mode", "half_pixel")
    modes = {
        "align_corners": spread * (size - 1),
        "asymmetric": places / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + size / 2 * (1 - count / exact),
        "pytorch_half_pixel": centred if count > 1 else at * 0.0,
        "tf_crop_and_resize": (start + (spread if count > 1 else at + 0.5) * (end - start)) * (size - 1),
    }
    require(mode in modes)
    return np.round(modes[mode].astype(float), 9)  # so that a tie stays one


def _taps(r: Rewriter, points: Array, size: int, scale: float) -> tuple[Array, Array]:
    """Indices and weights, each as (tap, output)."""
    mode = r.attrs.get("mode", "nearest")
    if mode == "nearest":
        nearest = _ROUNDINGS[r.attrs.get("nearest_mode", "round_prefer_floor")](points)[None]
        return nearest.clip(0, size - 1), np.ones_like(nearest)
    shrink = min(scale, 1) if r.attrs.get("antialias") else 1
    reach = math.ceil((1 if mode == "linear" else 2) / shrink)
    indices = np.floor(points) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = np.abs(indices - points) * shrink, r.attrs.get("cubic_coeff_a", -0.75)
    cubic = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
    weights = np.maximum(1 - d, 0) if mode == "linear" else cubic
    if r.attrs.get("exclude_outside"):
        weights = weights * ((indices >= 0) & (indices < size))
    return indices.clip(0, size - 1), weights / np.where(weights.any(0), weights.sum(0), 1)
