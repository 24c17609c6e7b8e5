"""Compile one graph for one target. The caller owns caching, processes and locks."""

import contextlib
import errno
import io
import json
import os
import shutil
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from orchestrator.compiler import frontend, link, targets
from orchestrator.compiler.assemble import assemble, kernel_calls
from orchestrator.compiler.backend import Backend
from orchestrator.compiler.errors import explained
from orchestrator.compiler.graph import patterns
from orchestrator.compiler.graph.load import load
from orchestrator.compiler.graph.rewrites import rewrite
from orchestrator.compiler.plan import plan
from orchestrator.compiler.schedules import cpu, cuda
from orchestrator.compiler.schedules.cuda import embed
from orchestrator.compiler.schedules.cuda import stock as cuda_stock
from orchestrator.errors import BuildError, suggestion
from orchestrator.values import Kernel, Origin, Target

SCHEDULES = ("auto", "default", "stock")
PRECISIONS = ("fp32", "fp16")
BACKENDS: dict[str, Backend] = {"llvm": cpu.BACKEND, "cuda": cuda.BACKEND}  # by TVM's target kind
_PASSES = (rewrite, patterns.fold_conv_pads, patterns.fold_conv_scales, patterns.find_layer_norms)
# LLVM's other names for these cores, which TVM does not recognize.
_CPU_ALIASES = {"apple-m1": "apple-a14", "apple-m2": "apple-a15", "apple-m3": "apple-a16"}
_CODE_BYTES = 8 << 20  # room on disk for what is not weights


def build(
    graph: Path, target: Target, schedule: str, out: Path, precision: str = "fp32"
) -> tuple[Kernel, ...]:
    """Write to `out` a library for the Relax VM, with its weights, and return its kernels.

    `graph` is self-contained ONNX of opset 13 or later, with static input shapes. The library's `main`
    takes the graph's inputs in order, and returns its output, or a tuple if there are several.
    They keep their types under fp16, which only CUDA targets have.
    Raises BuildError, or OSError when the disk is full.
    """
    if schedule not in SCHEDULES:
        raise BuildError(f'unknown schedule "{schedule}"; use one of {", ".join(SCHEDULES)}')
    if precision not in PRECISIONS:
        raise BuildError(f'unknown precision "{precision}"; use one of {", ".join(PRECISIONS)}')
    if precision == "fp16" and not targets.is_cuda(target):
        raise BuildError(f"fp16 needs a CUDA target, not {targets.describe(target)}; use --precision fp32")
    # TVM's converter prints when it fails, and warns of every input that it renames.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        resolved = _resolve(target)
        link.linkers(_triple(resolved))  # fails now, not after compiling
        # A vendor's library takes operators from TVM's own pipeline.
        stock = (resolved.kind.name == "cuda" and bool(cuda_stock.libraries(resolved))) or schedule == "stock"
        with explained("TVM cannot compile the model"):
            module, kernels = (_stock if stock else _ruled)(graph, resolved, precision)
            write_library(module, target, out, stock)
    return kernels


def _resolve(target: Target) -> Any:
    table = json.loads(targets.completed(target, {}).spec)
    if table.get("kind") == "cuda":  # TVM knows only real architectures; the virtual one is for NVRTC
        table["arch"] = table["arch"].replace("compute_", "sm_")
    if "kind" not in table and table["tag"] not in (tags := list(tvm.target.tag.list_tags())):
        hint = suggestion(table["tag"], map(str, tags))
        raise BuildError(f'TVM has no target tag "{table["tag"]}"{hint}; correct the target in the config')
    if table.get("mcpu") in _CPU_ALIASES:
        table["mcpu"] = _CPU_ALIASES[table["mcpu"]]
    with explained("TVM rejects the target", "correct the target in the config"):
        resolved = tvm.target.Target(table)
        host = resolved.host or (resolved if resolved.kind.name == "llvm" else tvm.target.Target("llvm"))
        # Given a name that it does not know, LLVM only logs, and then compiles for a generic CPU.
        name = table.get("mcpu", "generic") if resolved.kind.name == "llvm" else "generic"
        if name != "generic" and name not in (known := tvm.target.codegen.llvm_get_cpu_archlist(host)):
            raise ValueError(
                f'LLVM knows no CPU "{name}" for {_triple(host)}{suggestion(name, map(str, known))}'
            )
        return tvm.target.Target(resolved, host)


def _triple(target: Any) -> str:
    return str((target.host or target).attrs.get("mtriple") or tvm.target.codegen.llvm_get_system_triple())


def _read(path: Path) -> onnx.ModelProto:
    with explained(f"cannot read {path.name}", "give a valid ONNX file"):
        model = onnx.load(path, format="protobuf")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    frontend.check_operators(model)
    return model


def _ruled(path: Path, target: Any, precision: str) -> tuple[Any, tuple[Kernel, ...]]:
    backend = BACKENDS.get(target.kind.name)
    if backend is None:
        raise BuildError(f"there are no schedule rules for {target.kind.name} targets; use --schedule stock")
    graph = load(_read(path))
    for run in _PASSES:
        run(graph)
    return assemble(graph, plan(graph, backend.image_order), backend, target, precision)


def _stock(path: Path, target: Any, precision: str) -> tuple[Any, tuple[Kernel, ...]]:
    module, origins = from_onnx(_read(path)), dict[str, Origin]()
    # The pipeline that `tvm.compile` picks, run apart so that its kernels can be listed.
    if target.kind.name == "cuda":
        module, origins = cuda_stock.lower(module, target, precision)
    else:
        with target:
            module = (
                relax.get_default_pipeline(target) if "gpu" in target.keys else relax.get_pipeline("default")
            )(module)
    calls = Counter(kernel_calls(module, module["main"]))
    return module, tuple(
        Kernel(name, origins.get(name, "unscheduled"), (), _signature(module[name]), n, 0)
        for name, n in calls.items()
    )


def write_library(module: Any, target: Target, out: Path, stock: bool = False) -> None:
    """Compile and link a module whose Relax passes have all run."""
    resolved = _resolve(target)
    triple, on_gpu = _triple(resolved), resolved.kind.name == "cuda"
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
        packer = embed.packer(module, json.loads(target.spec).get("arch") or resolved.attrs["arch"], triple)
    _export(executable, _weight_bytes(module), link.linkers(triple), packer, out)


def _signature(function: Any) -> str:
    shapes = [
        "x".join(str(getattr(extent, "value", "?")) for extent in getattr(param.ty, "shape", ())) or "scalar"
        for param in function.params
    ]
    return f"{', '.join(shapes[:-1])} -> {shapes[-1]}"


def _weight_bytes(module: Any) -> int:
    sizes = []

    def visit(node: Any) -> None:
        if isinstance(node, tvm.ir.GenericConst) and isinstance(node.value, tvm.runtime.Tensor):
            sizes.append(node.value.numel() * tvm.DataType(node.value.dtype).itemsize)

    for function in module.functions.values():
        if isinstance(function, relax.Function):
            relax.analysis.post_order_visit(function, visit)
    return sum(sizes)


def _export(executable: Any, weight_bytes: int, linkers: list[list[str]], packer: Any, out: Path) -> None:
    # LLVM aborts the process when a write fails, so look first. The weights are written twice.
    if shutil.disk_usage(out.parent).free < 2 * weight_bytes + _CODE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out))
    with tempfile.TemporaryDirectory(prefix=".objects-", dir=out.parent) as folder:
        library = Path(folder, "library.so")
        executable.export_library(
            str(library),
            fcompile=lambda _, objects: link.link(linkers, objects, library),
            fpack_imports=packer,
            workspace_dir=folder,
        )
        library.replace(out)
