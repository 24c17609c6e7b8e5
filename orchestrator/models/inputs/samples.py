"""Many samples for one model: those of --calibration and --dataset, or seeded ones."""

import contextlib
import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from orch_worker.host.cache import Cache
from orchestrator.errors import InputError
from orchestrator.models import memo
from orchestrator.models.files import reading
from orchestrator.models.graph import static
from orchestrator.models.inputs import generate, images, pixels, read
from orchestrator.models.inputs.shapes import MAX_INPUT_BYTES, resolve
from orchestrator.models.source import Source
from orchestrator.models.workload import write_arrays
from orchestrator.text import quoted, shape_text
from orchestrator.values import Batches, Blob, RunWarning, TensorSpec, Workload, fingerprint

T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    key: str  # covers its content, and how an image is prepared
    read: Callable[[], Sequence[NDArray[Any]]]  # for each input, as at batch 1
    folder: str | None = None  # its class, in a dataset


def specs_of_one(source: Source, workload: Workload) -> tuple[TensorSpec, ...]:
    axes = _batch_axes(source, workload)
    return tuple(
        replace(spec, shape=tuple(1 if n in axes[spec.name] else size for n, size in enumerate(spec.shape)))
        for spec in workload.inputs
    )


def seeded(source: Source, workload: Workload, numbers: range) -> list[Sample]:
    """Generated samples. Number 0 would be the workload's own."""
    specs = specs_of_one(source, workload)
    roles = functools.cache(lambda: _roles(source, workload))

    def values(number: int) -> list[NDArray[Any]]:
        pairs = enumerate(zip(specs, roles(), strict=True), number * len(specs))
        return [generate.generate(spec, role, place) for place, (spec, role) in pairs]

    return [Sample(f"seeded {number}", functools.partial(values, number)) for number in numbers]


def given(
    flag: str, path: Path, source: Source, workload: Workload, limit: int
) -> tuple[list[Sample], tuple[RunWarning, ...]]:
    """The samples in a file of arrays or a folder of images, and what was guessed about them.

    Of more than `limit`, or than fit the limit on inputs, an evenly spread choice is taken.
    """
    specs = specs_of_one(source, workload)
    size = sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in specs)
    limit = max(2, min(limit, MAX_INPUT_BYTES // size))
    with _about(flag), reading(path):
        if not path.is_dir():
            return spread(_rows(path, specs, _roles(source, workload)), limit), ()
        files = spread([each for each in _files(path) if pixels.is_image(each)], limit)
        if not files:
            raise InputError(f"{flag} {quoted(path)} has no images; give a folder of JPEG or PNG files")
        shapes = {spec.name: spec.shape for spec in specs}

        def values(file: Path) -> list[NDArray[Any]]:
            with _about(flag):
                return list(images.image_inputs(file, workload.model, source, shapes).values())

        how = astuple(images.preparation(workload.model, source, shapes))
        found = [
            Sample(
                fingerprint(Blob.of(file).sha256, how), functools.partial(values, file), _class_of(file, path)
            )
            for file in files
        ]
        return found, images.image_warnings(files[0], workload.model, source, shapes)


def class_folders(dataset: Path) -> list[str]:
    with reading(dataset):
        return sorted(each.name for each in dataset.iterdir() if each.is_dir() and _is_shown(each.name))


def stored(chosen: Sequence[Sample], source: Source, workload: Workload, cache: Cache) -> Batches:
    specs, batch, axes = workload.inputs, workload.batch, _batch_axes(source, workload)
    count = math.ceil(len(chosen) / batch)

    def write(path: Path) -> None:
        arrays = [np.empty((count, *spec.shape), spec.dtype) for spec in specs]
        for place in range(count * batch):
            for spec, array, values in zip(specs, arrays, chosen[place % len(chosen)].read(), strict=True):
                row = slice(place % batch, place % batch + 1)
                where = (row if n in axes[spec.name][:1] else slice(None) for n in range(len(spec.shape)))
                array[place // batch, *where] = values
        for spec, array in zip(specs, arrays, strict=True):
            if spec.name in source.pinned:  # the model is compiled for this value alone
                array[:] = source.pinned[spec.name]
        write_arrays(path, arrays)

    key = memo.key_of("samples", source.key, [astuple(spec) for spec in specs], [each.key for each in chosen])
    return Batches(memo.cached_blob(cache, key, ".npz", write), len(chosen))


def _rows(path: Path, specs: Sequence[TensorSpec], roles: Sequence[generate.Role]) -> list[Sample]:
    """The samples of arrays whose first axis counts them."""
    if pixels.is_image(path):
        raise InputError(f"--inputs {quoted(path)} is one image; give a folder of them")
    arrays, columns = read.read_inputs(path, [spec.name for spec in specs]), []
    for spec, role in zip(specs, roles, strict=True):
        array = arrays[spec.name]
        if not array.size or not array.ndim or _squeezed(array.shape[1:]) != _squeezed(spec.shape):
            wanted = shape_text(["N", *spec.shape[spec.shape[:1] == (1,) :]])
            raise InputError(
                f"{quoted(spec.name)} in --inputs is {shape_text(array.shape)}; give N samples as {wanted}"
            )
        columns.append(read.fitted(array, spec, (), role).reshape(len(array), *spec.shape))
    if len({len(each) for each in columns}) > 1:
        raise InputError(
            f"the arrays in --inputs {quoted(path)} differ in length; give as many for each input"
        )
    return [
        Sample(
            fingerprint([hashlib.sha256(x.tobytes()).hexdigest() for x in row]), functools.partial(list, row)
        )
        for row in zip(*columns, strict=True)
    ]


def _files(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, in order. Links are followed, and each folder is read once."""
    seen = set[Path]()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else sorted(filter(_is_shown, folders))
        yield from () if real in seen else (Path(parent, name) for name in sorted(filter(_is_shown, names)))
        seen.add(real)


def _is_shown(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _class_of(file: Path, root: Path) -> str | None:
    first, *rest = file.relative_to(root).parts
    return first if rest else None


def spread(items: Sequence[T], limit: int) -> list[T]:
    count = min(limit, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _roles(source: Source, workload: Workload) -> list[generate.Role]:
    return generate.roles(static.static_skeleton(source, workload.inputs), workload.inputs)


def _batch_axes(source: Source, workload: Workload) -> Mapping[str, list[int]]:
    return resolve(source, None, {spec.name: spec.shape for spec in workload.inputs}, {})[2]


@contextlib.contextmanager
def _about(flag: str) -> Iterator[None]:
    """The readers are those of --inputs. Let their errors name this flag."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("--inputs", flag)) from None
