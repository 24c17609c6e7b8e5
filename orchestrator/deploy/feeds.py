"""The shapes and values of a submitted library's inputs, and its expected outputs."""

import dataclasses
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from orch_worker.host.cache import Cache
from orch_worker.sampling import Array, unpack
from orchestrator.deploy.manifest import REBUILD, Tensor
from orchestrator.deploy.prebuilt import Library, Prebuilt
from orchestrator.errors import InputError
from orchestrator.measure.check import Bounds
from orchestrator.models.files import reading
from orchestrator.models.inputs import generate, images, pixels, read
from orchestrator.models.inputs.shapes import resolve
from orchestrator.models.source import Input, Shape
from orchestrator.models.workload import pinned_text, write_arrays
from orchestrator.request import ModelEntry
from orchestrator.text import dimensions_text, listed, quoted
from orchestrator.values import Blob, Model, RunWarning, TensorSpec, Workload, WorkloadFiles

_NUMPY_TYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|")
_ROLE = generate.Role()  # there is no graph to tell what an input is for


def workloads_of(
    model: Model, library: Library, cache: Cache, entry: ModelEntry, shapes: Mapping[str, Shape]
) -> Iterator[tuple[Workload, WorkloadFiles, Prebuilt]]:
    if library.detached and not entry.inputs:
        raise InputError(
            f"{quoted(library.name)} takes its weights as arguments ({listed(library.detached, 3)}); "
            "bind them with relax.transform.BindParams before compiling, or give every argument with --inputs"
        )
    arrays, warnings = _given(Path(entry.inputs), model, library, shapes) if entry.inputs else ({}, ())
    described = library.manifest
    samples = _stored(cache, _samples(library, described.inputs)) if described else None
    outputs = described.outputs if described else ()
    bounds = tuple(Bounds(**each.model_dump(exclude={"file", "shape", "dtype"})) for each in outputs)
    for wanted in entry.batches or (None,):
        batch, specs, batch_axes = _resolved(library, wanted, shapes, arrays)
        values = (
            read.fitted(arrays[spec.name], spec, batch_axes.get(spec.name, ()), _ROLE)
            if arrays
            else generate.generate(spec, _ROLE, place)
            for place, spec in enumerate(specs)
        )
        feed = samples if samples and not arrays else _stored(cache, values)
        fixed = _check_fixed(library, feed)
        if described is None:
            expected, origin = None, "a library holds no expected outputs"
        elif feed != samples:
            expected, origin = None, "the folder's expected outputs belong to its own inputs, not to --inputs"
        else:
            expected = _stored(cache, _samples(library, described.outputs)) if described.outputs else None
            origin = described.reference
        workload = Workload(model, batch, library.precision, specs, feed.sha256)
        yield (
            workload,
            WorkloadFiles(library.file, feed),
            Prebuilt(library.artifact, expected, origin, warnings + fixed, bounds),
        )


def _check_fixed(library: Library, feed: Blob) -> tuple[RunWarning, ...]:
    """Refuse another value for an input that was compiled as a constant, and warn of such inputs."""
    inputs = library.manifest.inputs if library.manifest else ()
    if not (fixed := {place: each for place, each in enumerate(inputs) if each.fixed}):
        return ()
    given, own = unpack(feed.path), dict(zip(fixed, _samples(library, list(fixed.values())), strict=True))
    shown = pinned_text({fixed[place].name: value for place, value in own.items()})
    fact, fix = f"{quoted(library.name)} was compiled for {shown}", "orch build MODEL --inputs FILE --out DIR"
    if not all(np.array_equal(given[place], value) for place, value in own.items()):
        raise InputError(f"{fact}, and would ignore other values in --inputs; for those, run: {fix}")
    return (RunWarning("fixed_inputs", f"{fact}; for other values, run: {fix}"),)


def _given(
    path: Path, model: Model, library: Library, shapes: Mapping[str, Shape]
) -> tuple[dict[str, Array], tuple[RunWarning, ...]]:
    if pixels.is_image(path) and not library.detached:
        inputs = tuple(_typed(library, each, None) for each in library.inputs)
        source = dataclasses.replace(library, inputs=inputs)
        arrays = images.image_inputs(path, model, source, shapes)
        return arrays, tuple(images.image_warnings(path, model, source, shapes))
    return read.read_inputs(path, [each.name for each in library.inputs]), ()


def _resolved(
    library: Library, wanted: int | None, shapes: Mapping[str, Shape], arrays: Mapping[str, Array]
) -> tuple[int, tuple[TensorSpec, ...], dict[str, list[int]]]:
    """The batch, inputs and batch axes, as for a model. A size fixed at compile time stays fixed."""
    declared = [_typed(library, each, arrays.get(each.name)) for each in library.inputs]
    inputs = tuple(each for each in declared if each.name not in library.detached)
    sizes = {each.name: arrays[each.name].shape for each in inputs if arrays}
    own = library.manifest.batch if library.manifest else None
    if own and wanted not in (None, own):
        raise InputError(
            f"{quoted(library.name)} was built for batch {own}; run: orch build MODEL --batch {wanted}"
        )
    source = dataclasses.replace(library, inputs=inputs)
    batch, specs, batch_axes = resolve(source, None if own else wanted, shapes, sizes)
    for each, spec in zip(inputs, specs, strict=True):
        dimensions = each.dimensions or spec.shape
        if any(isinstance(old, int) and old != new for old, new in zip(dimensions, spec.shape, strict=True)):
            flag = f"--batch {wanted}" if wanted else "--shape" if each.name in shapes else "--inputs"
            raise InputError(
                f"{flag} does not fit {quoted(library.name)}, which was compiled for {quoted(each.name)} of "
                f"{dimensions_text(dimensions)}; keep to that, or compile it for the other size"
            )
    known = {spec.name: spec for spec in specs}
    every = (
        known.get(each.name) or TensorSpec(each.name, arrays[each.name].shape, each.dtype)
        for each in declared
    )
    return own or batch, tuple(every), batch_axes


def _typed(library: Library, declared: Input, array: Array | None) -> Input:
    if not _NUMPY_TYPES.fullmatch(declared.dtype):
        raise InputError(
            f"{quoted(library.name)} takes {quoted(declared.name)} as {declared.dtype}, which NumPy lacks; "
            "export it with a float32 input"
        )
    # NumPy makes float64 unasked, and a model hardly ever wants it.
    guess = "float32" if array is None or array.dtype == np.float64 else array.dtype.name
    return dataclasses.replace(declared, dtype=declared.dtype or guess)


def _samples(library: Library, tensors: Sequence[Tensor]) -> Iterator[Array]:
    assert library.folder
    for tensor in tensors:
        path = library.folder / tensor.file
        try:
            with reading(path), path.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, MemoryError):
            array = None
        if array is None or (array.shape, array.dtype.name) != (tensor.shape, tensor.dtype):
            raise InputError(f"{quoted(path)} does not fit the manifest; {REBUILD}")
        yield array


def _stored(cache: Cache, arrays: Iterable[Array]) -> Blob:
    with tempfile.TemporaryDirectory(dir=cache.scratch) as folder:
        write_arrays(Path(folder, "arrays"), arrays)
        made = Blob.of(Path(folder, "arrays"))
        with cache.write(f"{made.sha256}.npz") as draft:
            made.path.replace(draft)
    return dataclasses.replace(made, path=cache.path(f"{made.sha256}.npz"))
