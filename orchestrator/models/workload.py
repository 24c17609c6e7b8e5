"""Model → Workload: fix the input shapes, and write the graph and the input values."""

import hashlib
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from orch_worker import sampling
from orch_worker.host.cache import Cache
from orchestrator.models import memo
from orchestrator.models.formats import onnx_file
from orchestrator.models.graph import forcing, graphs, integers, noise, nudge, pinned, skeleton, static
from orchestrator.models.inputs import generate, images, pixels, read
from orchestrator.models.inputs.shapes import resolve
from orchestrator.models.source import Shape, Source
from orchestrator.text import listed, one_line
from orchestrator.values import Blob, Model, RunWarning, TensorSpec, Workload, WorkloadFiles

OPSET = 13  # TVM imports some older operators with their newer meaning
_LARGEST_WHOLE = onnx_file.MAX_BYTES  # a larger graph has its weights as external data
_OLDEST_REFERENCE_OPSET = 7  # ONNX Runtime runs nothing older


def prepare(
    model: Model,
    source: Source,
    cache: Cache,
    *,
    batch: int | None = None,
    shapes: Mapping[str, Shape] = MappingProxyType({}),
    inputs: Path | None = None,
) -> tuple[Workload, WorkloadFiles]:
    """Make a workload and its files.

    `batch` overrides the batch of `shapes` and `inputs`; by default it is the model's own, or 1.
    """
    if inputs and pixels.is_image(inputs):
        arrays = images.image_inputs(inputs, model, source, shapes)
    else:
        arrays = read.read_inputs(inputs, [each.name for each in source.inputs]) if inputs else {}
    batch, specs, batch_axes = resolve(source, batch, shapes, {name: a.shape for name, a in arrays.items()})
    graph = graph_of(source, cache, specs)

    def write_feed(path: Path) -> None:
        roles = generate.roles(static.static_skeleton(source, specs), specs)
        write_arrays(
            path,
            (
                read.fitted(arrays[spec.name], spec, batch_axes[spec.name], role)
                if arrays
                else generate.generate(spec, role, place)
                for place, (spec, role) in enumerate(zip(specs, roles, strict=True))
            ),
        )

    contents = [(a.dtype.str, a.shape, hashlib.sha256(a.tobytes()).hexdigest()) for a in arrays.values()]
    key = memo.key_of("feed", source.key, [astuple(spec) for spec in specs], batch_axes, contents)
    feed = memo.cached_blob(cache, key, ".npz", write_feed)
    return Workload(model, batch, "fp32", specs, feed.sha256), WorkloadFiles(graph, feed)


def with_pinned_inputs(source: Source, workload: Workload, feed: Blob) -> Source:
    """The source with its inputs that only set a shape or pick a branch fixed at their values in `feed`."""
    shapes = {spec.name: spec.shape for spec in workload.inputs}
    if not (names := pinned.structural_inputs(skeleton.read(source.skeleton), shapes)):
        return source
    values = {name: a for name, a in zip(shapes, sampling.unpack(feed.path), strict=True) if name in names}
    message = (
        f"TVM compiles the model for {pinned_text(values)}, which only sets a shape or a branch; "
        "give other values with --inputs"
    )
    warnings = (*source.warnings, RunWarning("fixed_inputs", message))
    return replace(pinned_at(source, values), warnings=warnings)


def pinned_text(values: Mapping[str, NDArray[Any]]) -> str:
    return listed(f"{name}={one_line(value.tolist(), 40)}" for name, value in values.items())


def pinned_at(source: Source, values: Mapping[str, NDArray[Any]]) -> Source:
    """The source with these inputs compiled as constants."""
    key = memo.key_of("pinned", source.key, {name: value.tolist() for name, value in values.items()})
    return replace(source, key=key, pinned=values) if values else source


def original_graph(source: Source, cache: Cache, workload: Workload) -> Blob | None:
    """The graph for reference outputs: with no opset upgrade, and exact. None if that is the workload's."""
    if source.opset >= OPSET and not source.wide_weights:
        return None
    original = graph_of(source, cache, workload.inputs, _OLDEST_REFERENCE_OPSET, source.wide_weights)
    return None if original.sha256 == graph_of(source, cache, workload.inputs).sha256 else original


def nudged_graph(source: Source, cache: Cache, workload: Workload, forced: Sequence[str] = ()) -> Blob:
    """The workload's graph with noise of the size of rounding errors. Its weights stay in their own file."""
    specs = workload.inputs

    def write(path: Path) -> None:
        nudge.nudge(light := static.static_skeleton(source, specs, OPSET), len(specs), forced)
        if source.wide_weights:
            integers.with_unsigned_weights(light)
        skeleton.join(light, len(specs), source.skeleton, source.weights.path, path, external=True)

    key = memo.key_of("nudged", source.key, source.weights.path.name, [spec.shape for spec in specs], forced)
    return memo.cached_blob(cache, key, ".onnx", write)


def forcible_tensors(
    source: Source, cache: Cache, workload: Workload, shifts: Mapping[str, int | None]
) -> set[str]:
    return forcing.forcible(skeleton.read(nudged_graph(source, cache, workload).path).graph, shifts)


def forced_graph(
    source: Source, cache: Cache, workload: Workload, stored: Mapping[str, tuple[str, int | None]]
) -> Blob:
    """The nudged graph, with an input and an output for each of these tensors: see `forcing.force`."""
    nudged = nudged_graph(source, cache, workload, list(stored))

    def write(path: Path) -> None:
        forcing.force((model := skeleton.read(nudged.path)).graph, stored)
        path.write_bytes(model.SerializeToString(deterministic=True))

    return memo.cached_blob(cache, memo.key_of("forced", nudged.sha256, [*stored.items()]), ".onnx", write)


def random_operator(source: Source, workload: Workload) -> str | None:
    """An operator whose noise could not be fixed."""
    if not noise.random_operator(skeleton.read(source.skeleton)):
        return None
    return noise.random_operator(static.static_skeleton(source, workload.inputs))


def noise_warnings(source: Source, workload: Workload) -> tuple[RunWarning, ...]:
    operator = noise.random_operator(skeleton.read(source.skeleton))
    if not operator or random_operator(source, workload):
        return ()
    message = (
        f"the model's {operator} became a constant, so that every runtime computes the same; "
        "add the time to draw its noise yourself"
    )
    return (RunWarning("fixed_noise", message),)


def ranked_outputs(source: Source) -> list[bool]:
    """For each output, whether it follows from a TopK or a NonMaxSuppression."""
    graph = skeleton.read(source.skeleton).graph
    ranked = graphs.following(graph, graphs.RANKING)
    return [each.name in ranked for each in graph.output]


def output_steps(source: Source) -> list[float]:
    return integers.output_steps(skeleton.read(source.skeleton))


def output_shapes(source: Source, workload: Workload) -> list[Shape] | None:
    """The shapes of a workload's outputs. None if only running the model can tell."""
    light = static.static_skeleton(source, workload.inputs)
    known = graphs.known_shapes(light)
    shapes = [known.get(output.name, (None,)) for output in light.graph.output]
    return [tuple(filter(None, shape)) for shape in shapes] if all(map(all, shapes)) else None


def graph_of(
    source: Source, cache: Cache, specs: Sequence[TensorSpec], opset: int = OPSET, unsigned: bool = False
) -> Blob:
    external = source.weights.size + source.skeleton.stat().st_size > _LARGEST_WHOLE

    def write(path: Path) -> None:
        light = static.static_skeleton(source, specs, opset)
        if unsigned:
            integers.with_unsigned_weights(light)
        skeleton.join(light, len(specs), source.skeleton, source.weights.path, path, external)

    key = memo.key_of("graph", source.key, [spec.shape for spec in specs], opset, unsigned)
    return replace(memo.cached_blob(cache, key, ".onnx", write), parts=(source.weights,) if external else ())


def write_arrays(path: Path, arrays: Iterable[NDArray[Any]]) -> None:
    """Like numpy.savez, with no timestamp, so that equal values make equal files."""
    with zipfile.ZipFile(path, "w") as archive:
        for place, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"arr_{place}.npy"), "w") as member:
                npy.write_array(member, np.asarray(array, order="C"), (1, 0), allow_pickle=False)
