"""Plan → a Relax module whose `main` calls the kernels, and the list of those kernels."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax

from orch_worker.decoders import PHASES
from orchestrator.compiler.errors import explained
from orchestrator.compiler.graph.ir import OWN, Graph
from orchestrator.compiler.graph.plan import Convert, Launch, Plan
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.key import kernel_key
from orchestrator.compiler.lower import host
from orchestrator.compiler.lower.frontend import check_form, convert_node
from orchestrator.compiler.lower.weights import Weights
from orchestrator.compiler.records import Choices
from orchestrator.compiler.schedules import scratch, traces
from orchestrator.compiler.schedules.backend import Backend, Rule
from orchestrator.compiler.schedules.candidates import resolved
from orchestrator.text import node_text
from orchestrator.values import INTEGER, Kernel, Origin

_END_OF_STEP = "end_of_step_"  # names a variable, which survives legalization, where a step's calls end


def assemble(
    graph: Graph,
    plan: Plan,
    backend: Backend,
    target: Any,
    precision: str,
    choices: Choices,
    weights: Weights | None = None,
) -> tuple[Any, tuple[Kernel, ...]]:
    """The module is ready for `relax.build` with no further Relax pass."""
    module, kernels = with_function(None, "main", graph, plan, backend, target, precision, choices, weights)
    with target:
        return backend.finalize(module, target), kernels


def with_function(
    module: Any,
    name: str,
    graph: Graph,
    plan: Plan,
    backend: Backend,
    target: Any,
    precision: str,
    choices: Choices,
    weights: Weights | None,
) -> tuple[Any, tuple[Kernel, ...]]:
    """A module, which is not yet finalized, with one more function: `main`, or a language model's phase."""
    machine = backend.machine(target, precision)
    main, plan = (
        _Main(graph, backend, machine, precision, choices, weights or Weights(), module),
        backend.adapt(plan, machine),
    )
    module = main.build(plan, name)
    with target:
        legalize = [
            relax.backend.DispatchSampling(),
            relax.backend.DispatchSortScan(),
            relax.transform.LegalizeOps(skip_ops=["relax.reshape"]),  # left alone, a reshape is a view
        ]
        module = tvm.transform.Sequential(legalize)(module)
        kernels = _account(module, name, plan, main.kernels, backend, choices)
        passes = [
            relax.transform.ToNonDataflow(),
            relax.transform.RemovePurityChecking(),
            relax.transform.CallTIRRewrite(),
        ]
        return tvm.transform.Sequential(passes)(module), kernels


def kernel_calls(module: Any, expr: Any) -> list[str]:
    """The name of the kernel in each call under `expr`."""
    names = []

    def visit(node: Any) -> None:
        if isinstance(node, relax.Call):
            for callee in (node.op, *node.args[:1]):
                if isinstance(callee, relax.GlobalVar) and isinstance(module[callee], tvm.tirx.PrimFunc):
                    names.append(str(callee.name_hint))

    relax.analysis.post_order_visit(expr, visit)
    return names


class _Main:
    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        machine: Any,
        precision: str,
        choices: Choices,
        weights: Weights,
        module: Any,
    ) -> None:
        self.precision, self.choices, self.weights = precision, choices, weights
        self.graph, self.backend, self.machine = graph, backend, machine
        self.builder = relax.BlockBuilder(module)
        self.values: dict[str, Any] = {}
        self.functions: dict[Spec, tuple[Any, Any, Rule, Any]] = {}
        self.packed: dict[tuple[Any, ...], Any] = {}  # the steps of a loop share their weights
        self.kernels: dict[str, Kernel] = {}

    def build(self, plan: Plan, function: str) -> Any:
        """A phase's inputs all keep their addresses, and it returns only its first output."""
        graph, builder, phase = self.graph, self.builder, function in PHASES
        for position, name in enumerate(graph.inputs):
            kind = relax.TensorType(graph.shapes[name], graph.dtypes[name])
            self.values[name] = relax.Var(name if phase else f"input{position}", kind)
        inputs = list(self.values.values())
        # TVM takes the parameters after `num_input` for weights: it checks no shape of theirs at a call, and
        # a CUDA graph may hold their addresses.
        with (
            builder.function(function, attrs={"num_input": 0 if phase else len(inputs)}),
            _closed_on_failure(builder),
        ):
            for position, step in enumerate(plan.steps):
                if isinstance(step, Launch):
                    self._launch(step)
                else:
                    self._convert(step, position)
            pairs = list(zip(graph.outputs, plan.outputs, strict=True))
            outputs = [self._tensor(*pair) for pair in (pairs[:1] if phase else pairs)]
            result = outputs[0] if len(outputs) == 1 else relax.Tuple(outputs)
            builder.emit_func_output(result, [*inputs, *self.weights.parameters.values()])
        return builder.get()

    def _launch(self, step: Launch) -> None:
        spec = step.spec
        if spec not in self.functions:
            key = kernel_key(spec, self.precision)
            tuned = key in self.choices and resolved(self.backend, self.machine, spec, self.choices[key])
            rule, params = tuned or self.backend.select(spec, self.machine)
            # The builder merges equal functions. Marked, each spec has its own kernel under any schedule.
            function = rule.emit(spec, params).with_attr("orch.key", key)
            symbol = self.builder.add_func(
                function, f"{INTEGER * spec.integer}{rule.name}_{len(self.functions)}"
            )
            self.functions[spec] = symbol, function, rule, params
            name = str(symbol.name_hint)
            origin: Origin = "tuned" if tuned else "ruled"
            self.kernels[name] = Kernel(name, origin, step.operators, step.shapes, 0, spec.flops, key)
        symbol, function, rule, params = self.functions[spec]
        # Kernels take flat buffers.
        args = [
            self._shaped(buffer, (access.size,))
            for buffer, access in zip(step.buffers, spec.inputs + spec.operands, strict=True)
        ]
        if step.weights:
            assert rule.pack
            # A rule may lay weights out by either side, but not by where in its buffer that side starts.
            sides = [(each.shape, each.strides, each.dtype) for each in (spec.inputs[0], spec.out)]
            if (use := (step.weights, spec.core, *sides, rule.name, params)) not in self.packed:
                packed = rule.pack(spec, params, self.graph.constants[step.weights])
                self.packed[use] = self.weights.value(packed.reshape(-1), opaque=True)
            args.insert(len(spec.inputs), self.packed[use])
        if floats := scratch.floats_of(function):
            args.append(self._allocated((floats,), "float32"))
        call = relax.call_tir(symbol, args, relax.TensorType((spec.out.size,), spec.out.dtype))
        self.values[step.out] = self.builder.emit(call)

    def _convert(self, step: Convert, position: int) -> None:
        inputs = {name: self._tensor(name, buffer) for name, buffer in step.buffers.items()}
        if step.op.proto.domain == OWN:
            self.values[step.op.proto.output[0]] = host.emit(self.builder, step.op, inputs)
            return
        with explained(_failure(step)):
            check_form(step.op, self.graph.dtypes)
            for name, value in convert_node(self.builder, step.op, inputs).items():
                self.values[name] = self._settle(name, value)
        self.builder.emit(relax.Tuple([]), f"{_END_OF_STEP}{position}_")

    def _settle(self, name: str, value: Any) -> Any:
        """A converted value, with the static shape that ONNX gives it, if there is one."""
        value = self.builder.normalize(value)
        if not isinstance(value, relax.Call | relax.Var):
            return value  # constants, shapes and sequences, which later conversions look into
        value = self.builder.emit(value)
        if not isinstance(value.ty, relax.TensorType):
            return value
        if name not in self.graph.shapes:
            if value.ty.shape is not None or value.ty.ndim < 0:
                return value
            # TVM makes kernels only for sizes that have names.
            sizes = [tvm.tirx.Var(f"size{axis}", "int64") for axis in range(value.ty.ndim)]
            return self.builder.match_cast(value, relax.TensorType(sizes, value.ty.dtype))
        shape, found = self.graph.shapes[name], _static_shape(value)
        if found is None:
            return self.builder.match_cast(value, relax.TensorType(shape, self.graph.dtypes[name]))
        if math.prod(found) != math.prod(shape):
            raise ValueError(f"it gives the shape {found} where ONNX defines {shape}")
        return value

    def _tensor(self, name: str, buffer: str) -> Any:
        return (
            self._shaped(buffer, self.graph.shapes[name]) if name in self.graph.shapes else self.values[name]
        )

    def _allocated(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.builder.emit(relax.op.builtin.alloc_tensor(relax.ShapeExpr(shape), dtype, 0))

    def _shaped(self, buffer: str, shape: tuple[int, ...]) -> Any:
        if buffer in self.graph.constants and 0 in shape:  # TVM saves an empty constant, and cannot load it
            return self._allocated(shape, self.graph.dtypes[buffer])
        if buffer in self.graph.constants:
            return self.weights.value(self.graph.constants[buffer].reshape(shape))
        value = self.values[buffer]
        if _static_shape(value) == shape:
            return value
        return self.builder.emit(relax.op.reshape(value, relax.ShapeExpr(shape)))


def _failure(step: Convert) -> str:
    unusual = f", as {step.op.unusual}" if step.op.unusual else ""
    return f"cannot compile {node_text(step.op.proto)} ({step.shapes}){unusual}"


def _lacks_kernel(value: Any) -> bool:
    """Whether it is a call that legalization had to leave."""
    is_operator = isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    return is_operator and value.op.name != "relax.reshape" and value.op.get_attr("FLegalize") is not None


@contextmanager
def _closed_on_failure(builder: Any) -> Iterator[None]:
    """A builder that is dropped with a block open writes a warning to standard error."""
    try:
        yield
    except Exception:
        builder._end_block()
        raise


def _static_shape(value: Any) -> tuple[int, ...] | None:
    shape = value.ty.shape
    if isinstance(shape, relax.ShapeExpr) and all(isinstance(n, tvm.tirx.IntImm) for n in shape.values):
        return tuple(int(extent) for extent in shape.values)
    return None


def _account(
    module: Any, function: str, plan: Plan, ours: dict[str, Kernel], backend: Backend, choices: Choices
) -> tuple[Kernel, ...]:
    """Schedule the kernels that TVM's converter made, in place, and count the calls of every kernel."""
    kernels, calls = dict(ours), Counter[str]()
    unclaimed, lacking = list[str](), False
    for binding in (binding for block in module[function].body.blocks for binding in block.bindings):
        names = kernel_calls(module, binding.value)
        calls.update(names)
        unclaimed += names
        lacking |= _lacks_kernel(binding.value)
        if binding.var.name.startswith(_END_OF_STEP):
            step = plan.steps[int(binding.var.name.removeprefix(_END_OF_STEP).partition("_")[0])]
            assert isinstance(step, Convert)
            if lacking:
                with explained(_failure(step)):
                    raise ValueError("TVM has no kernel for it where a size depends on the data")
            for name in unclaimed:
                if name not in kernels:
                    key = traces.key_of(module[name])
                    tuned = traces.apply(module[name], choices[key]) if key in choices else None
                    with explained(_failure(step)):
                        module[name], origin = (
                            backend.schedule_generic(module[name]) if tuned is None else (tuned, "tuned")
                        )
                    kernels[name] = Kernel(name, origin, (step.op.proto.op_type,), step.shapes, 0, 0, key)
            unclaimed.clear()
    return tuple(replace(kernels[name], calls=count) for name, count in calls.items())
