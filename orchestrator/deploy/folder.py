"""Writes the folder of an artifact: library, sample inputs, expected outputs, timing program, manifest."""

import dataclasses
import json
import platform
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from orch_worker import sampling
from orch_worker.hardware import nvrtc
from orch_worker.sampling import Array
from orchestrator.compiler.target import targets
from orchestrator.compiler.target.triples import arch_of, system_of, triple_for
from orchestrator.deploy import headers, manifest
from orchestrator.deploy.manifest import Manifest
from orchestrator.deploy.recognize import FORMAT, MANIFEST, is_built
from orchestrator.errors import InputError
from orchestrator.measure import check
from orchestrator.measure.values import Reference
from orchestrator.text import one_line, quoted
from orchestrator.values import Artifact, Blob, Workload

_PROGRAM = Path(__file__).with_name("program")
_ANDROID_API = 24


@dataclass(frozen=True)
class Contents:
    workload: Workload
    schedule: str
    artifact: Artifact
    library: Blob
    feed: Blob
    reference: Reference
    threads: int | None  # of the device's workers, if that is known
    fixed: Collection[str] = ()  # the inputs that were compiled as constants


def write_folder(
    contents: Contents, folder: Path, check: Callable[[], None] = lambda: None
) -> tuple[Path, list[str]]:
    """Make the folder, or renew one that orch made. Returns the library's path, and what the folder lacks.

    `check` is called once the contents are copied, and raises if they may have been damaged.
    """
    try:
        with tempfile.TemporaryDirectory(prefix=".orch-", dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            described = _fill(draft, contents)
            check()
            if folder.exists() or folder.is_symlink():
                _renew(folder, draft, described)
            else:
                draft.rename(folder)
    except OSError as error:
        raise InputError(f"cannot write {quoted(folder)} ({error.strerror}); choose another --out") from error
    lacks = [] if described.outputs else [f"{folder.name} has no expected outputs: {described.reference}"]
    if described.device == "cuda" and nvrtc.version() is None:
        lacks.append(
            f"{folder.name} holds CUDA source, which time_model cannot load; build it with the extra cuda"
        )
    return folder / described.library, lacks


def _renew(folder: Path, draft: Path, new: Manifest) -> None:
    """Update a folder from `draft`. Only files that are still as orch wrote them are replaced or removed."""
    fix = "move it away, or choose another --out"
    try:
        old = manifest.read(folder).files if is_built(folder) else None
    except InputError:
        old = {}
    if old is None and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{quoted(folder)} is in the way, and orch build did not make it; {fix}")
    old = old or {}
    present = {
        name: Blob.of(folder / name).sha256 if (folder / name).is_file() else ""
        for name in old | new.files
        if (folder / name).exists()
    }
    for name, sha256 in new.files.items():
        if present.get(name, sha256) not in (sha256, old.get(name)):
            raise InputError(
                f"{quoted(folder / name)} is not as orch build wrote it, and would be lost; {fix}"
            )
    for name in (*new.files, MANIFEST):
        (draft / name).replace(folder / name)
    for name in old.keys() - new.files.keys():
        if present.get(name) == old[name]:
            (folder / name).unlink()


def _fill(folder: Path, contents: Contents) -> Manifest:
    workload, target = contents.workload, contents.artifact.target
    with contents.library.path.open("rb") as file:
        head = file.read(headers.HEAD_BYTES)
    library = "model.so" if headers.is_binary(head) else "model.tar"
    shutil.copyfile(contents.library.path, folder / library)
    device = targets.kind_of(target).replace("llvm", "cpu")
    triple = targets.stated_triple(target) or headers.triple_of(head)
    _write_program(folder, triple, device, contents.library.sha256)
    arrays = sampling.unpack(contents.feed.path)
    inputs = [
        {
            "name": spec.name,
            "fixed": spec.name in contents.fixed,
            **_save(folder, f"input_{place}.npy", array),
        }
        for place, (spec, array) in enumerate(zip(workload.inputs, arrays, strict=True))
    ]
    expected, reference = _expected(contents.reference, workload.precision)
    tolerance, ranked = check.TOLERANCE[workload.precision], contents.reference.ranked
    bounds = contents.reference.bounds or check.plain_bounds(expected, tolerance, ranked)
    outputs = [
        {**_save(folder, f"expected_{place}.npy", array), **dataclasses.asdict(bounds[place])}
        for place, array in enumerate(expected)
    ]
    described = Manifest.model_validate(
        {
            "format": FORMAT,
            "version": manifest.VERSION,
            "model": dataclasses.asdict(workload.model),
            "batch": workload.batch,
            "precision": workload.precision,
            "schedule": contents.schedule,
            "target": json.loads(target.spec),
            "device": device,
            "threads": contents.threads,
            "tvm": metadata.version("apache-tvm"),
            "library": library,
            "inputs": inputs,
            "outputs": outputs,
            "reference": one_line(reference, 1000),
            "files": {path.name: Blob.of(path).sha256 for path in sorted(folder.iterdir())},
            "kernels": [dataclasses.asdict(kernel) for kernel in contents.artifact.kernels],
        }
    )
    manifest.write(described, folder)
    return described


def _expected(reference: Reference, precision: str) -> tuple[Sequence[Array], str]:
    """The expected outputs and their origin; or none and why, if they cannot tell right from wrong."""
    if reference.outputs is None:
        return (), reference.description
    arrays = sampling.unpack(reference.outputs)
    verdict = check.check_outputs(arrays, arrays, precision, reference.description, reference.bounds)
    return (arrays, reference.description) if verdict.status == "passed" else ((), verdict.reason or "")


def _save(folder: Path, name: str, array: Array) -> dict[str, Any]:
    np.save(folder / name, np.asarray(array, array.dtype.newbyteorder("<"), order="C"), allow_pickle=False)
    return {"file": name, "shape": array.shape, "dtype": array.dtype.name}


def _write_program(folder: Path, triple: str | None, device: str, sha256: str) -> None:
    for name in ("time_model.cc", *(["cuda_runtime.py"] if device == "cuda" else [])):
        shutil.copyfile(_PROGRAM / name, folder / name)
    triple = triple or triple_for(platform.machine(), platform.system())
    arch, system = arch_of(triple), system_of(triple) or "Linux"
    values = {
        "arch": arch,
        "system": system,
        "device": device,
        "linked": f"linked-{sha256[:12]}.so",
        "cross_compiler": _cross_compiler(arch, system),
        "orch_python": sys.executable,
        "packages": " ".join(
            f"{name}=={metadata.version(name)}" for name in ("apache-tvm", "apache-tvm-ffi")
        ),
    }
    script = folder / "build.sh"
    template = (_PROGRAM / script.name).read_text()
    script.write_text(re.sub(r"@(\w+)@", lambda found: shlex.quote(values[found[1]]), template))
    mode = script.stat().st_mode
    script.chmod(mode | (mode & 0o444) >> 2)


def _cross_compiler(arch: str, system: str) -> str:
    if system == "Android":
        prefix = "armv7a-linux-androideabi" if arch == "arm" else f"{arch}-linux-android"
        return f"{prefix}{_ANDROID_API}-clang++"
    if system == "Darwin":
        return f"{arch}-apple-darwin-clang++"
    return "arm-linux-gnueabihf-g++" if arch == "arm" else f"{arch}-linux-gnu-g++"
