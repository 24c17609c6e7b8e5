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

from orchestrator.compiler import frontend, link
from orchestrator.compiler.assemble import assemble, kernel_calls
from orchestrator.compiler.backend import Backend
from orchestrator.compiler.errors import explained
from orchestrator.compiler.graph import patterns
from orchestrator.compiler.graph.load import load
from orchestrator.compiler.graph.rewrites import rewrite
from orchestrator.compiler.plan import plan
from orchestrator.compiler.schedules import cpu
from orchestrator.errors import BuildError, suggestion
from orchestrator.values import Kernel, Target

SCHEDULES = ("auto", "default", "stock")
BACKENDS: dict[str, Backend] = {"llvm": cpu.BACKEND}  # by TVM's target kind
_PASSES = (rewrite, patterns.fold_conv_pads, patterns.fold_conv_scales, patterns.find_layer_norms)
# LLVM's other names for these cores, which TVM does not recognize.
_CPU_ALIASES = {"apple-m1": "apple-a14", "apple-m2": "apple-a15", "apple-m3": "apple-a16"}
_CODE_BYTES = 8 << 20  # room on disk for what is not weights


def build(graph: Path, target: Target, schedule: str, out: Path) -> tuple[Kernel, ...]:
    """Write to `out` a library for the Relax VM, with its weights, and return its kernels.

    `graph` is self-contained ONNX of opset 13 or later, with static input shapes. The library's `main`
    takes the graph's inputs in order, and returns its output, or a tuple if there are several.
    Raises BuildError, or OSError when the disk is full.
    """
    if schedule not in SCHEDULES:
        raise BuildError(f'unknown schedule "{schedule}"; use one of {", ".join(SCHEDULES)}')
    # TVM's converter prints when it fails, and warns of every input that it renames.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        resolved = _resolve(target)
        linkers = link.linkers(_triple(resolved))
        with explained("TVM cannot compile the model"):
            executable, kernels, weight_bytes = (_stock if schedule == "stock" else _ruled)(graph, resolved)
            _export(executable, weight_bytes, linkers, out)
    return kernels


def _resolve(target: Target) -> Any:
    table = json.loads(target.spec)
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


def _ruled(path: Path, target: Any) -> tuple[Any, tuple[Kernel, ...], int]:
    backend = BACKENDS.get(target.kind.name)
    if backend is None:
        raise BuildError(f"there are no schedule rules for {target.kind.name} targets; use --schedule stock")
    graph = load(_read(path))
    for run in _PASSES:
        run(graph)
    module, kernels = assemble(graph, plan(graph, backend.image_order), backend, target)
    del graph  # the module has its own copy of the weights
    return _compile(module, kernels, target, backend.tir_pipeline), kernels, _weight_bytes(module)


def _stock(path: Path, target: Any) -> tuple[Any, tuple[Kernel, ...], int]:
    module = from_onnx(_read(path))
    # The pipeline that `tvm.compile` picks, run apart so that its kernels can be listed.
    with target:
        module = (
            relax.get_default_pipeline(target) if "gpu" in target.keys else relax.get_pipeline("default")
        )(module)
    calls = Counter(kernel_calls(module, module["main"]))
    kernels = tuple(
        Kernel(name, "unscheduled", (), _signature(module[name]), n, 0) for name, n in calls.items()
    )
    return _compile(module, kernels, target, "default"), kernels, _weight_bytes(module)


def _compile(module: Any, kernels: tuple[Kernel, ...], target: Any, tir_pipeline: str) -> Any:
    if not kernels:  # with no function to compile, TVM exports C source, which a linker cannot take
        module["nothing"] = tvm.tirx.PrimFunc([], tvm.tirx.Evaluate(0)).with_attr("global_symbol", "nothing")
    return relax.build(module, target, relax_pipeline=None, tir_pipeline=tir_pipeline)


def _signature(function: Any) -> str:
    shapes = ["x".join(map(str, getattr(param.ty, "shape", ()))) or "scalar" for param in function.params]
    return f"{', '.join(shapes[:-1])} -> {shapes[-1]}"


def _weight_bytes(module: Any) -> int:
    sizes = []

    def visit(node: Any) -> None:
        if isinstance(node, tvm.ir.GenericConst) and isinstance(node.value, tvm.runtime.Tensor):
            sizes.append(node.value.numel() * tvm.DataType(node.value.dtype).itemsize)

    relax.analysis.post_order_visit(module["main"], visit)
    return sum(sizes)


def _export(executable: Any, weight_bytes: int, linkers: list[list[str]], out: Path) -> None:
    # LLVM aborts the process when a write fails, so look first. The weights are written twice.
    if shutil.disk_usage(out.parent).free < 2 * weight_bytes + _CODE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(out))
    with tempfile.TemporaryDirectory(prefix=".objects-", dir=out.parent) as folder:
        library = Path(folder, "library.so")
        executable.export_library(
            str(library),
            fcompile=lambda _, objects: link.link(linkers, objects, library),
            workspace_dir=folder,
        )
        library.replace(out)
