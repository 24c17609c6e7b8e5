"""Compile one graph for one target. The caller owns caching, processes and locks."""

import contextlib
import io
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner

from orch_worker import decoders
from orch_worker.weights import has_external_data, read_graph
from orchestrator.compiler.errors import explained
from orchestrator.compiler.graph import attention, patterns, requantize
from orchestrator.compiler.graph.integers import rewrite_quantized
from orchestrator.compiler.graph.ir import Graph
from orchestrator.compiler.graph.load import load
from orchestrator.compiler.graph.plan import Plan, plan
from orchestrator.compiler.graph.rewrites import rewrite
from orchestrator.compiler.key import plan_key
from orchestrator.compiler.lower import frontend, metaschedule, stock
from orchestrator.compiler.lower.assemble import assemble, with_function
from orchestrator.compiler.lower.export import write_library
from orchestrator.compiler.lower.weights import Weights
from orchestrator.compiler.records import PLAN, UNTUNED, WHOLE_MODEL, Options, Tuning
from orchestrator.compiler.schedules import BACKENDS
from orchestrator.compiler.schedules.backend import Backend, Option, Pass
from orchestrator.compiler.schedules.cuda import bfloat
from orchestrator.compiler.schedules.cuda import stock as cuda_stock
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target import targets
from orchestrator.compiler.target.resolve import require_toolchain, resolve
from orchestrator.errors import BuildError
from orchestrator.values import HALVES, PRECISIONS, SCHEDULES, Kernel, Target

_PASSES = (
    rewrite,
    requantize.move_quantizations,
    patterns.fold_conv_pads,
    patterns.fold_conv_scales,
    patterns.find_layer_norms,
    attention.unflatten_softmaxes,
)


def build(
    graph: Path,
    target: Target,
    schedule: str,
    out: Path,
    precision: str = "fp32",
    tuning: Tuning = UNTUNED,
    weights: Weights | None = None,
) -> tuple[Kernel, ...]:
    """Write to `out` a library for the Relax VM, and return its kernels.

    It holds its weights, except those that our rules hand to `weights`.
    `graph` is ONNX of opset 13 or later, with static input shapes. The library's `main`
    takes the graph's inputs in order, and returns its output, or a tuple if there are several.
    They keep their types under fp16 and bf16, which need a CUDA target. A quantized graph runs as integers.
    Whatever in `tuning` does not fit the model is ignored.
    Raises BuildError, or OSError when the disk is full.
    """
    if schedule not in SCHEDULES:
        raise BuildError(f'unknown schedule "{schedule}"; use one of {", ".join(SCHEDULES)}')
    if precision not in PRECISIONS:
        raise BuildError(f'unknown precision "{precision}"; use one of {", ".join(PRECISIONS)}')
    if precision in HALVES and not targets.is_cuda(target):
        cause = f"{precision} needs a CUDA target, not {targets.describe(target)}"
        raise BuildError(f"{cause}; use --precision fp32")
    # TVM's converter prints when it fails, and warns of every input that it renames.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        resolved = resolve(target)
        require_toolchain(target, resolved)
        # A vendor's library takes operators from TVM's own pipeline.
        as_stock = (
            resolved.kind.name == "cuda" and bool(cuda_stock.libraries(resolved))
        ) or schedule == "stock"
        as_stock |= resolved.kind.name not in BACKENDS  # OpenCL and Vulkan get TVM's generic GPU rules
        if precision == "bf16" and (as_stock or tuning.log or Machine.of(resolved).capability < 80):
            raise BuildError("bf16 needs orch's own schedules, and sm_80 or later; use --precision fp16")
        with explained("TVM cannot compile the model"):
            if graph.name.endswith(decoders.SUFFIX):
                if as_stock or not weights:
                    raise BuildError(
                        "generating tokens needs orch's own rules, and an orch worker on a CPU or a CUDA "
                        "card; use such a device, without --schedule stock"
                    )
                module, kernels = _decoder(decoders.phases(read(graph)), resolved, precision, tuning, weights)
            elif found := tuning.log and metaschedule.lower(
                read_whole(graph), resolved, precision, tuning.log, tuning.choices
            ):
                (module, kernels), as_stock = found, True
            elif as_stock:
                frontend.check_operators(model := read_whole(graph), expanding=False)
                module, kernels = stock.lower(model, resolved, precision)
            else:
                backend = backend_of(resolved, precision)
                machine = backend.machine(resolved, precision)
                steps = planned((read if weights else read_whole)(graph), backend, machine, tuning.options)
                module, kernels = assemble(*steps, backend, resolved, precision, tuning.choices, weights)
                kernels += _plan_as_kernel(graph, backend.passes(machine), tuning.options, precision)
            write_library(module, target, out, as_stock)
    return kernels


def _plan_as_kernel(
    graph: Path, passes: Iterable[Pass], options: Options, precision: str
) -> tuple[Kernel, ...]:
    """Switched options count as one tuned kernel that is never called, so that the run shows as tuned."""
    switched = [each for each in passes if isinstance(each, Option) and each.is_on(options) != each.usual]
    names = tuple("no_" * each.usual + each.name for each in switched)
    return (Kernel(PLAN, "tuned", names, WHOLE_MODEL, 0, 0, plan_key(graph, precision)),) if names else ()


def _decoder(
    phases: dict[str, onnx.ModelProto], target: Any, precision: str, tuning: Tuning, weights: Weights
) -> tuple[Any, tuple[Kernel, ...]]:
    """A function for each phase. A kernel's calls are those of the prompt and of one step."""
    backend, module, kernels = backend_of(target, precision), None, dict[str, Kernel]()
    batch = phases["step"].graph.input[0].type.tensor_type.shape.dim[0].dim_value  # of its tokens
    machine = backend.generating(backend.machine(target, precision), batch)
    backend = replace(backend, machine=lambda *_: machine)
    for name in decoders.PHASES:
        steps, own = planned(phases[name], backend, machine), weights.beside()
        module, added = with_function(module, name, *steps, backend, target, precision, tuning.choices, own)
        weights.parameters |= own.parameters
        for each in added:
            earlier = kernels.get(each.name)
            kernels[each.name] = replace(each, calls=each.calls + (earlier.calls if earlier else 0))
    with target:
        return backend.finalize(module, target), tuple(kernels.values())


def read(path: Path) -> onnx.ModelProto:
    with explained(f"cannot read {path.name}", "give a valid ONNX file"):
        model = read_graph(path)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    frontend.check_operators(model)
    return model


def read_whole(path: Path) -> onnx.ModelProto:
    if has_external_data(model := read(path)):
        raise BuildError(
            "one library holds at most 2 GB of weights; submit it to an orch worker on a CPU or a CUDA card, "
            "without --schedule stock or a tuning log"
        )
    return model


def backend_of(target: Any, precision: str = "fp32") -> Backend:
    backend = BACKENDS.get(target.kind.name)
    if backend is None:
        raise BuildError(f"there are no schedule rules for {target.kind.name} targets; use --schedule stock")
    return (
        replace(backend, rules=tuple(map(bfloat.converted, backend.rules)))
        if precision == "bf16"
        else backend
    )


def planned(
    model: onnx.ModelProto, backend: Backend, machine: Any = None, options: Options = UNTUNED.options
) -> tuple[Graph, Plan]:
    """With no `machine`, the passes are those that suit most of the backend's machines."""
    graph = load(model)
    del model  # so that its copy of the weights is freed
    for each in passes(backend, machine):
        if not isinstance(each, Option):
            each(graph)
        elif each.is_on(options):
            each.run(graph)
    return graph, plan(graph, backend.image_order)


def passes(backend: Backend, machine: Any) -> list[Pass]:
    def integers(graph: Graph) -> None:
        thin = backend.thin_rows(machine) if machine else 0
        rewrite_quantized(
            graph, lambda *product: backend.integers(machine, *product) if machine else (), thin
        )

    return [integers, *_PASSES, *backend.passes(machine)]
