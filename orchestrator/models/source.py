"""A loaded model, whatever its format was."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto

from orchestrator.models.inputs.preprocessing import Preprocessing
from orchestrator.values import Blob, RunWarning

Shape = tuple[int, ...]
Dimension = int | str | None  # fixed, dynamic with a name, or dynamic without one


@dataclass(frozen=True)
class Input:
    """An input as the model declares it."""

    name: str
    dtype: str
    dimensions: tuple[Dimension, ...] | None  # None: not even its rank is declared
    # Where a batch would be: 1 for a recurrent layer's input, which puts time first. None for a lone image.
    batch_axis: int | None = 0


@dataclass(frozen=True)
class Stamp:
    """Tells whether a file has changed."""

    path: Path
    state: tuple[int, int] | None  # None: it is gone

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        try:
            status = path.stat()
        except OSError:
            return cls(path, None)
        return cls(path, (status.st_size, status.st_mtime_ns))


@dataclass(frozen=True)
class Native:
    """How a converted model runs in the framework that it came from."""

    framework: str  # with its version, as the check names it
    key: str  # covers the model's content
    command: tuple[str, ...]  # of scripts/launch.py, without its action
    stamps: tuple[Stamp, ...] = ()  # of the user's files, which the command reads again
    format: str | None = None  # in which it can be saved for a baseline: pt2 or tflite


@dataclass(frozen=True)
class Source:
    """Checked ONNX in the cache; the user's files are not read again. Valid until the cache closes.

    The graph and its large weights are kept apart, so that preparing a workload never loads the weights.
    """

    name: str
    key: str  # covers the content of every file of the model, and the code that read them
    inputs: tuple[Input, ...]
    opset: int
    skeleton: Path
    weights: Blob
    default_sizes: Mapping[str, int] = field(default_factory=dict)  # by dimension name
    largest_sizes: Mapping[str, int] = field(default_factory=dict)
    native: Native | None = None
    preprocessing: Preprocessing | None = None
    warnings: tuple[RunWarning, ...] = ()
    seeded: bool = False
    # The inputs that are compiled as constants.
    pinned: Mapping[str, NDArray[Any]] = field(default_factory=dict, kw_only=True)
    quantized: bool = False  # its own precision is int8
    wide_weights: bool = False  # it is quantized, with signed weights of a full 8 bits
    widened: str | None = None  # the 16-bit type that its file has, where this graph has float32


@dataclass(frozen=True)
class Wishes:
    pretrained: bool = False
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # for a model that is exported on demand
    integers: bool = False  # a quantized TFLite file as it is, and not in its float form


@dataclass(frozen=True)
class Recipe:
    """How to get a model as ONNX. `read` is called only if the cache has nothing under `key`."""

    key: str  # from memo.key_of; covers everything that `read` depends on
    name: str
    origin: str  # a spec that loads the same model again, from any folder
    read: Callable[[], ModelProto]
    default_sizes: Mapping[str, int] = field(default_factory=dict)
    largest_sizes: Mapping[str, int] = field(default_factory=dict)
    native: Native | None = None
    preprocessing: Preprocessing | None = None  # for an image in --inputs, if the model states its own
    warnings: tuple[RunWarning, ...] = ()  # for each of its runs
    seeded: bool = False  # its weights are not trained ones
    quantized: bool = False  # its file is, although `read` may give a float form
