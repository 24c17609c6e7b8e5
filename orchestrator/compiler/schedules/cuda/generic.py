"""A schedule for the kernels that TVM's converter makes: TVM's own rules for GPUs, called dlight."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.s_tir import dlight

from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.values import Origin

_FEW_STEPS = 32  # which one thread takes in less time than a launch


@contextmanager
def without_tensorization() -> Iterator[None]:
    """In TVM 0.27, dlight's rule for half products on tensor cores ends the process with a segmentation
    fault. Made to decline, it leaves them to the plain rule."""
    rule = dlight.gpu.matmul.MatmulTensorization
    apply, rule.apply = rule.apply, lambda *_: None
    try:
        yield
    finally:
        rule.apply = apply


@without_tensorization()
def schedule(function: PrimFunc) -> tuple[PrimFunc, Origin]:
    """Needs a current target.

    dlight's last resort gives each output element a thread. That is fair only without a reduction, or with
    next to no work. Its rule GEMV is left out: it takes a grouped convolution with one output for each filter
    for a product of a matrix and a vector, and computes wrong values.
    """
    if _scheduled(function):  # sorts and scans come with their threads
        return function, "ruled"
    if _launches_threads(function.body):  # a scatter, whose threads each take the updates in turn
        function = _with_threads(function)
        return function, "unscheduled" if _longest_loop(function) > _FEW_STEPS else "ruled"
    gpu = dlight.gpu
    for rules in ((gpu.Matmul(), gpu.Reduction(), gpu.GeneralReduction()), (gpu.Fallback(),)):
        try:
            result = dlight.ApplyDefaultSchedule(*rules)(tvm.IRModule({"main": function}))["main"]
            # A bad reduction across threads shows only when it is lowered.
            s_tir.transform.LowerCrossThreadReduction()(tvm.IRModule({"main": result}))
        except Exception:  # a rule fails on a form that it does not expect, with errors of several types
            continue
        if _scheduled(result):
            return result, "unscheduled" if len(rules) == 1 and _reduces(function) else "ruled"
    try:
        return s_tir.transform.DefaultGPUSchedule()(tvm.IRModule({"main": function}))["main"], "unscheduled"
    except tvm.error.InternalError:  # a reduction whose length depends on the data, as in RoiAlign
        return _with_threads(function), "unscheduled"


def _scheduled(function: PrimFunc) -> bool:
    return bool(function.attrs.get("tirx.is_scheduled", False))


def _with_threads(function: PrimFunc) -> PrimFunc:
    """Give a thread to each element of each outermost block that has none yet."""
    sch = s_tir.Schedule(function)
    for block in sch.get_child_blocks(sch.get_sblock(function.body.block.name_hint)):
        if not _launches_threads(sch.get(block).body):
            loops = sch.split(sch.fuse(*sch.get_loops(block)), [None, 128])
            for loop, thread in zip(loops, ("blockIdx.x", "threadIdx.x"), strict=True):
                sch.bind(loop, thread)
    return sch.mod["main"].with_attr("tirx.is_scheduled", True)


def _longest_loop(function: PrimFunc) -> float:
    """The most steps that one thread takes in turn."""
    loops: list[Any] = []
    tvm_ffi.structural_walk(function.body, (tirx.For, loops.append))
    serial = (getattr(loop.extent, "value", math.inf) for loop in loops if loop.thread_binding is None)
    return max(serial, default=1)


def _launches_threads(body: Any) -> bool:
    keys: list[str] = []
    tvm_ffi.structural_walk(body, (tirx.AttrStmt, lambda node: keys.append(node.attr_key)))
    return "thread_extent" in keys


def _reduces(function: PrimFunc) -> bool:
    sch = s_tir.Schedule(function)
    blocks: list[Any] = [sch.get(block) for block in sch.get_child_blocks(sch.get_sblock("root"))]
    return any(
        math.prod(getattr(axis.dom.extent, "value", math.inf) for axis in block.iter_vars) > _FEW_STEPS
        for block in blocks
        if any(axis.iter_type != tirx.IterVar.DataPar for axis in block.iter_vars)
    )
