"""A lowered module as a linked library, or as an archive for the worker to link."""

import errno
import gzip
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from orchestrator.compiler.schedules import BACKENDS
from orchestrator.compiler.schedules.cuda import embed
from orchestrator.compiler.target import android, targets, toolchain
from orchestrator.compiler.target.resolve import resolve, triple_of
from orchestrator.compiler.target.triples import system_of
from orchestrator.values import Target

_CODE_BYTES = 8 << 20  # room on disk for what is not weights


def write_library(
    module: Any, target: Target, out: Path, stock: bool = False, overlap: bool | None = None
) -> None:
    """Compile and link a module whose Relax passes have all run.

    `overlap` says whether CUDA kernels may start beside the one before. By default the kernels decide.
    """
    resolved = resolve(target)
    triple, on_gpu = triple_of(resolved), resolved.kind.name == "cuda"
    # With no function to compile, TVM exports C source, which a linker cannot take.
    if not any(isinstance(function, tvm.tirx.PrimFunc) for function in module.functions.values()):
        nothing = tvm.tirx.PrimFunc([], tvm.tirx.Evaluate(0))
        module["nothing"] = nothing.with_attr({"global_symbol": "nothing", "target": resolved.host})
    # For kernels that are not ours, the CUDA pipeline is TVM's own with a check of the card's limits.
    pipeline = "default" if stock and not on_gpu else BACKENDS[resolved.kind.name].tir_pipeline
    with embed.source_only():
        executable = relax.build(module, resolved, relax_pipeline=None, tir_pipeline=pipeline)
    packer = None
    if on_gpu:
        arch = json.loads(target.spec).get("arch") or resolved.attrs["arch"]
        packer = embed.packer(module, arch, triple, overlap)

    def join(objects: Sequence[str], library: Path) -> None:
        if system_of(triple) == "Android":
            objects = [*objects, android.error_reporter(triple, library.parent)]
        if targets.is_archive(target):
            _archive(objects, library)
        else:
            toolchain.link(toolchain.linkers(triple), objects, library)

    _export(executable, _weight_bytes(module), join, packer, out)


def _weight_bytes(module: Any) -> int:
    sizes = []

    def visit(node: Any) -> None:
        if isinstance(node, tvm.ir.GenericConst) and isinstance(node.value, tvm.runtime.Tensor):
            sizes.append(node.value.numel() * tvm.DataType(node.value.dtype).itemsize)

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    return sum(sizes)


def _archive(objects: Sequence[str], out: Path) -> None:
    """TVM's servers expect a `.tar` to be gzipped. With no times in it, equal objects make equal files."""
    with (
        out.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for path in map(Path, objects):
            member = tarfile.TarInfo(path.name)
            member.size = path.stat().st_size
            with path.open("rb") as content:
                archive.addfile(member, content)


def _export(
    executable: Any, weight_bytes: int, join: Callable[[Sequence[str], Path], None], packer: Any, out: Path
) -> None:
    # LLVM aborts the process when a write fails, so look first. The weights are written twice.
    if shutil.disk_usage(out.parent).free < 2 * weight_bytes + _CODE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out))
    with tempfile.TemporaryDirectory(prefix=".objects-", dir=out.parent) as folder:
        library = Path(folder, "library.so")
        executable.export_library(
            str(library),
            fcompile=lambda _, objects: join(objects, library),
            fpack_imports=packer,
            workspace_dir=folder,
        )
        library.replace(out)
