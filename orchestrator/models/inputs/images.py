"""An image in --inputs, as the array that a model takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.errors import InputError
from orchestrator.models.inputs import pixels, preprocessing
from orchestrator.models.inputs.preprocessing import PROCESSOR_FILE, Preprocessing
from orchestrator.models.inputs.shapes import MAX_INPUT_BYTES
from orchestrator.models.source import Dimension, Input, Shape, Source
from orchestrator.text import dimensions_text, listed, quoted, shape_flag, shape_text
from orchestrator.values import Model, RunWarning

_ARRAYS = "give arrays in an .npz file"
_CHANNELS = (3, 1)


@dataclass(frozen=True)
class _Plan:
    declared: Input
    batch: Shape  # empty for an input of three dimensions
    channels: int
    channels_first: bool
    size: tuple[int, int]
    how: Preprocessing
    assumed: str | None  # the values, in words, unless the model stated them


def image_inputs(
    path: Path, model: Model, source: Source, shapes: Mapping[str, Shape]
) -> dict[str, NDArray[Any]]:
    """The image in every sample of the model's one input."""
    plan = _plan(model, source, shapes)
    values: NDArray[Any] = pixels.read_pixels(path, plan.size, plan.channels, plan.how)
    if plan.how.bgr:
        values = values[..., ::-1]
    if plan.declared.dtype == "int8":
        values = (values.astype(np.int16) - 128).astype(np.int8)
    elif np.dtype(plan.declared.dtype).kind == "f":
        mean, std = (np.array(each, np.float32) for each in (plan.how.mean, plan.how.std))
        values = (values.astype(np.float32) / np.float32(255) - mean) / std
    if plan.channels_first:
        values = values.transpose(2, 0, 1)
    return {plan.declared.name: np.broadcast_to(values, (*plan.batch, *values.shape))}


def preparation(model: Model, source: Source, shapes: Mapping[str, Shape]) -> Preprocessing:
    """How an image becomes the model's input. A config beside the model's file may say so."""
    return _plan(model, source, shapes).how


def image_warnings(
    path: Path, model: Model, source: Source, shapes: Mapping[str, Shape]
) -> tuple[RunWarning, ...]:
    """What was guessed, if `path` is an image."""
    if not (pixels.is_image(path) and (plan := _plan(model, source, shapes)).assumed):
        return ()
    size = shape_text(plan.size)
    geometry = (
        f"stretched to {size}"
        if plan.how.stretch
        else f"cropped to its central {plan.how.crop:.1%} at {size}"
    )
    message = (
        f"{source.name} does not say how to prepare an image, so it was {geometry}, as "
        f"{'RGB' if plan.channels == 3 else 'grey'} {plan.assumed}; for anything else, {_ARRAYS}"
    )
    return (RunWarning("assumed_preprocessing", message),)


def _plan(model: Model, source: Source, shapes: Mapping[str, Shape]) -> _Plan:
    name = quoted(source.name)
    if len(source.inputs) != 1:
        takes = listed(each.name for each in source.inputs) or "none"
        raise InputError(f"--inputs is an image, which fills one input, but {name} takes {takes}; {_ARRAYS}")
    (declared,) = source.inputs
    sizes = _sizes(declared, shapes)
    first = _channels_first(sizes[-3:]) if len(sizes) in (3, 4) and declared.dtype != "bool" else None
    stated = source.preprocessing or _beside(model.source)
    if first is None and stated and len(sizes) == 4 and not any(isinstance(size, int) for size in sizes[1:]):
        first = True  # timm's and transformers' models are
    if first is None and sizes and (len(sizes) not in (3, 4) or all(isinstance(n, int) for n in sizes[-3:])):
        raise InputError(
            f"--inputs is an image, but {name} takes {declared.dtype} {dimensions_text(sizes)}, "
            f"which is not NCHW or NHWC with 1 or 3 channels; {_ARRAYS}"
        )
    if first is None:
        flag = shape_flag(declared.name, (1, 3, 224, 224))
        raise InputError(
            f"{name} does not say where its input has the channels; add its shape, as in: {flag}"
        )
    depth, *sides = sizes[-3:] if first else (sizes[-1], *sizes[-3:-1])
    channels = depth if isinstance(depth, int) else 3
    if stated and not {len(stated.mean), len(stated.std)} <= {1, channels}:
        stated = None
    height, width = (
        side if isinstance(side, int) else own
        for side, own in zip(sides, (stated and stated.size) or (0, 0), strict=True)
    )
    batch = tuple(size if isinstance(size, int) else 1 for size in sizes[:-3])
    if min(height, width, *batch) < 1:
        example = (*batch, channels, 224, 224) if first else (*batch, 224, 224, channels)
        raise InputError(
            f"{name} takes images of any size; choose one, as in: {shape_flag(declared.name, example)}"
        )
    if math.prod((*batch, channels, height, width)) * 4 > MAX_INPUT_BYTES:
        raise InputError(f"the input of {name} would take more than the limit of 1 GB; use a smaller --shape")
    how, assumed = (stated, None) if stated else _usual(declared.dtype, channels, first)
    return _Plan(declared, batch, channels, first, (height, width), how, assumed)


def _sizes(declared: Input, shapes: Mapping[str, Shape]) -> tuple[Dimension, ...]:
    """The input's dimensions, as far as the model and --shape fix them."""
    if declared.name in shapes:
        return shapes[declared.name]
    return tuple(
        shapes[size][0] if isinstance(size, str) and shapes.get(size) else size
        for size in declared.dimensions or ()
    )


def _channels_first(sizes: tuple[Dimension, ...]) -> bool | None:
    ends = ((True, sizes[0]), (False, sizes[-1]))
    found = [first for channels in _CHANNELS for first, size in ends if size == channels]
    found += [first for first, size in ends if isinstance(size, str) and "channel" in size.lower()]
    return found[0] if found else None


def _beside(file: str) -> Preprocessing | None:
    """The preprocessing in the config that Optimum leaves beside an export, or above its folder `onnx`."""
    folder = Path(file).parent
    if not folder.is_absolute():
        return None
    folders = (folder, folder.parent) if folder.name == "onnx" else (folder,)
    found = (
        preprocessing.from_transformers(preprocessing.read_config(each / PROCESSOR_FILE)) for each in folders
    )
    return next(filter(None, found), None)


def _usual(dtype: str, channels: int, channels_first: bool) -> tuple[Preprocessing, str]:
    """What most models with such an input want: channels come first in PyTorch, and last in TensorFlow."""
    how = Preprocessing() if channels == 3 else Preprocessing(crop=1.0, stretch=True, mean=(0.0,), std=(1.0,))
    if np.dtype(dtype).kind != "f":
        return how, "from -128 to 127" if dtype == "int8" else "from 0 to 255"
    if channels == 1:
        return how, "from 0 to 1"
    if channels_first:
        return how, "with ImageNet's mean and deviation"
    return replace(how, mean=(0.5,), std=(0.5,)), "from -1 to 1"
