"""The last Relax passes, and the TIR passes, for a CUDA module."""

import math
from typing import Any

import tvm
from tvm import relax, tirx

from orchestrator.compiler.schedules.cuda.kernel import Program
from orchestrator.compiler.schedules.cuda.machine import MAX_THREADS, Machine
from orchestrator.errors import BuildError

PIPELINE = "orch_cuda"


def finalize(module: Any, target: Any) -> Any:
    """Plan memory, and capture the launches as a CUDA graph.

    A graph holds addresses, so TVM leaves out of it the kernels that touch the caller's tensors.
    """
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": True}):
        return tvm.transform.Sequential(relax.backend.cuda.pipeline.finalize_passes(target))(module)


def check_limits(name: str, threads: int, shared: int, machine: Machine) -> None:
    for need, limit, what in (
        (threads, MAX_THREADS, "threads"),
        (shared, machine.shared, "bytes of shared memory"),
    ):
        if need > limit:
            raise BuildError(
                f"the kernel {name} needs {need} {what} in a block, and sm_{machine.capability} allows {limit}; "
                "try another --schedule"
            )


def _pipeline() -> tuple[Any, Any, Any]:
    """TVM's passes, then a check of every kernel against the card's limits. Ours are only launches here."""
    stock, finalize_host, finalize_device = tirx.get_tir_pipeline("default")

    def lower(module: Any, _context: Any) -> Any:
        ours = tirx.transform.Filter(lambda function: Program.of(function) is not None)(module)
        others = stock(tirx.transform.Filter(lambda function: Program.of(function) is None)(module))
        for symbol, function in [*ours.functions.items(), *others.functions.items()]:
            if (target := function.attrs["target"]).kind.name == "cuda":
                check_limits(str(symbol.name_hint), *_needs(function), Machine.of(target))
        lowered = tirx.transform.MakePackedAPI()(ours)
        lowered.update(others)
        return lowered

    return tvm.transform.module_pass(lower, opt_level=0), finalize_host, finalize_device


def _needs(function: Any) -> tuple[int, int]:
    """Threads and bytes of shared memory, for a block."""
    if program := Program.of(function):
        return program.threads, program.shared
    extents = function.attrs.get("thread_extent", {})
    threads = [
        int(n)
        for tag, n in extents.items()
        if str(tag).startswith("threadIdx") and isinstance(n, tirx.IntImm)
    ]
    return math.prod(threads), int(function.attrs.get("dyn_shared_memory_buf", 0))


tirx.register_tir_pipeline(PIPELINE, _pipeline)
