"""The last Relax passes, and the TIR passes, for a CUDA module."""

import math
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx

from orchestrator.compiler.schedules.cuda.kernel import Program
from orchestrator.compiler.schedules.cuda.machine import MAX_THREADS, Machine
from orchestrator.errors import BuildError

PIPELINE = "orch_cuda"
_CAPTURE = "vm.builtin.cuda_graph.run_or_capture"
_LAUNCH_TAGS = "tirx.kernel_launch_params"


def finalize(module: Any, target: Any) -> Any:
    """Plan memory, and capture the launches as a CUDA graph.

    A graph holds addresses, so TVM leaves out of it the kernels that touch the caller's tensors. It
    overlooks their scratch memory, which comes from a pool that frees a piece when asked for a larger one.
    """
    takers = [symbol for symbol, function in module.functions.items() if _takes_scratch(function)]
    functions = (each for each in module.functions.values() if isinstance(each, relax.Function))
    values = (binding.value for function in functions for binding in _bindings(function))
    capture = (
        sum(isinstance(value, relax.Call) and any(map(value.op.same_as, takers)) for value in values) < 2
    )
    with tvm.transform.PassContext(config={"relax.backend.use_cuda_graph": capture}):
        module = tvm.transform.Sequential(relax.backend.cuda.pipeline.finalize_passes(target))(module)
    for symbol, function in list(module.functions.items()):
        if isinstance(function, relax.Function) and any(map(_is_void_capture, _bindings(function))):
            block = relax.BindingBlock(list(map(_with_result, _bindings(function))))
            body = relax.SeqExpr([block], function.body.body)
            changed = relax.Function(function.params, body, function.ret_ty, function.is_pure, function.attrs)
            module[symbol] = relax.BlockBuilder(module).normalize(changed)
    return module


def _bindings(function: Any) -> list[Any]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def _is_void_capture(binding: Any) -> bool:
    call = binding.value
    if not (isinstance(call, relax.Call) and isinstance(call.ty, relax.TupleType) and not call.ty.fields):
        return False
    return bool(call.args) and getattr(call.args[0], "global_symbol", None) == _CAPTURE


def _with_result(binding: Any) -> Any:
    """A captured part that returns nothing gets no register, and TVM's VM then fails to return from it."""
    if not _is_void_capture(binding):
        return binding
    call = relax.Call(binding.value.op, binding.value.args, binding.value.attrs, [relax.AnyType()])
    return relax.VarBinding(relax.Var("captured", relax.AnyType()), call)


def _takes_scratch(function: Any) -> bool:
    if not isinstance(function, tirx.PrimFunc) or Program.of(function):
        return False
    buffers: list[Any] = []
    tvm_ffi.structural_walk(function.body, (s_tir.SBlock, lambda block: buffers.extend(block.alloc_buffers)))
    tvm_ffi.structural_walk(function.body, (tirx.AllocBuffer, lambda node: buffers.append(node.buffer)))
    return any(buffer.scope() == "global" for buffer in buffers)


def _check(name: str, threads: int, shared: int, function: Any) -> None:
    if (target := function.attrs["target"]).kind.name != "cuda":
        return
    machine = Machine.of(target)
    for need, limit, what in (
        (threads, MAX_THREADS, "threads"),
        (shared, machine.shared, "bytes of shared memory"),
    ):
        if need > limit:
            raise BuildError(
                f"the kernel {name} needs {need} {what} in a block, and sm_{machine.capability} "
                f"allows {limit}; try another --schedule"
            )


def _pipeline() -> tuple[Any, Any, Any]:
    """TVM's passes, then a check of every kernel against the card's limits. Ours are only launches here."""
    stock, finalize_host, finalize_device = tirx.get_tir_pipeline("default")

    def lower(module: Any, _context: Any) -> Any:
        ours = tirx.transform.Filter(lambda function: bool(Program.of(function)))(module)
        others = stock(tirx.transform.Filter(lambda function: not Program.of(function))(module))
        for symbol, function in ours.functions.items():
            for program in Program.of(function):
                _check(str(symbol.name_hint), program.threads, program.shared, function)
        for name, sizes in _launches(others):
            threads = math.prod(size for tag, size in sizes.items() if tag.startswith("threadIdx"))
            _check(name, threads, sizes.get("tirx.use_dyn_shared_memory", 0), others[name])
        lowered = tirx.transform.MakePackedAPI()(ours)
        lowered.update(others)
        return lowered

    return tvm.transform.module_pass(lower, opt_level=0), finalize_host, finalize_device


def _launches(module: Any) -> list[tuple[str, dict[str, int]]]:
    """Each launch of a kernel of TVM's, with the sizes that end its arguments. NVRTC checks static memory."""
    tags = {str(symbol.name_hint): f.attrs.get(_LAUNCH_TAGS) for symbol, f in module.functions.items()}
    launches = []

    def visit(call: Any) -> None:
        name = str(getattr(call.args[0], "value", "")) if len(call.args) else ""
        if names := tags.get(name):
            sizes = zip(names, list(call.args)[-len(names) :], strict=True)
            launches.append((name, {str(tag): int(n) for tag, n in sizes if isinstance(n, tirx.IntImm)}))

    for function in module.functions.values():
        if _LAUNCH_TAGS not in function.attrs:
            tvm_ffi.structural_walk(function.body, (tvm.ir.Call, visit))
    return launches


tirx.register_tir_pipeline(PIPELINE, _pipeline)
