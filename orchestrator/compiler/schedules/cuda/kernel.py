"""The frame of every kernel: its CUDA source, and the TIR function that launches it.

Rules write CUDA C++, since TIR cannot state a pipeline through registers or a sum across blocks. The source
rides on the function as an attribute, so a function is all that a build or a search has to keep.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from tvm import tirx

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.ir import BYTES
from orchestrator.compiler.graph.specs import Spec, Term
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.scratch import FLOATS
from orchestrator.errors import BuildError

_PROGRAMS = "orch.programs"  # the attribute that marks our kernels
SELF = "SELF"  # in a kernel's source, stands for its name

_MAX_ELEMENTS = 2**31 - 2**20  # indices are 32-bit, and run a little past the end
TYPES = {"float32": "float", "float16": "half", "int32": "int", "int64": "long long", "bool": "bool"}
TYPES |= {"int8": "signed char", "uint8": "unsigned char", "int16": "short", "uint16": "unsigned short"}
_FUNCTIONS = {
    "abs": "fabsf({0})",
    "add": "{0} + {1}",
    "dequantize": "({0} - {1}) * {2}",
    "div": "{0} / {1}",
    "equal": "{0} == {1}",
    "erf": "erff({0})",
    "exp": "expf({0})",
    "if_negative": "{0} < 0 ? {1} : {2}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "log": "logf({0})",
    "max": "greatest({0}, {1})",
    "min": "least({0}, {1})",
    "mul": "{0} * {1}",
    "mul_add": "{0} * {1} + {2}",
    "neg": "-{0}",
    "quantize": "quantize({0}, {1}, {2}, {3}, {4})",
    "sigmoid": "1 / (1 + expf(-{0}))",
    "sqrt": "sqrtf({0})",
    "sub": "{0} - {1}",
    "tanh": "tanhf({0})",
    "unequal": "{0} != {1}",
    "where": "{0} != 0 ? {1} : {2}",
}
_ROUGH = {name: f"rough_{name}({{0}})" for name in ("erf", "sigmoid", "tanh")}
_SWIZZLES = {64: 2, 128: 3}  # CUtensorMapSwizzle, by the bytes in a line
_TF32, _OWN_TYPE = 11, -1  # CUtensorMapDataType
_PROMOTE_128 = 2  # CUtensorMapL2promotion


@dataclass(frozen=True)
class TensorMap:
    """Tells Hopper's copy engine how to fetch boxes of an input. Axes are innermost first."""

    shape: list[int]
    strides: list[int]  # in bytes, of all axes but the first
    box: list[int]
    steps: list[int]


@dataclass(frozen=True)
class Program:
    name: str
    source: str
    buffers: int
    blocks: int
    threads: int
    shared: int  # bytes
    headers: Sequence[str]  # the files that it needs after common.cuh, in order
    maps: int  # tensor maps, which follow the buffers
    prepares: bool  # it has work to do before it awaits its inputs
    bfloat: bool = False  # its halves are bfloat16, as are then all those of its library

    @classmethod
    def of(cls, function: PrimFunc) -> "list[Program]":
        """Those that a function launches, in order. A kernel of TVM's has none."""
        return [cls(**each) for each in json.loads(str(function.attrs.get(_PROGRAMS, "[]")))]


def with_programs(function: PrimFunc, programs: Iterable[Program]) -> PrimFunc:
    return function.with_attr(_PROGRAMS, json.dumps(list(map(asdict, programs))))


def kernel(
    spec: Spec,
    body: str,
    blocks: int,
    threads: int,
    *,
    shared: int = 0,
    resident: int = 0,
    weights: Access | None = None,
    before: str = "",
    headers: Sequence[str] = (),
    cluster: int = 1,
    maps: Sequence[TensorMap] = (),
    written: Sequence[int] = (),
    awaits: bool = True,
    scratch: int = 0,
) -> PrimFunc:
    """`body` sees the pointers input0…, weights, operand0… and out. `before` goes at file scope.

    `resident`, if given, is the number of blocks that must fit a multiprocessor's registers.
    With `maps` of the first inputs, the body also sees map0…, and must itself await its inputs, as it must
    unless `awaits`. It may change the inputs whose numbers are `written`.
    With `scratch`, it also sees that many floats under that name.
    """
    buffers = {f"input{i}": access for i, access in enumerate(spec.inputs)}
    buffers |= {"weights": weights} if weights else {}
    buffers |= {f"operand{i}": access for i, access in enumerate(spec.operands)}
    buffers |= ({"scratch": Access.dense((scratch,))} if scratch else {}) | {"out": spec.out}
    if (size := max(max(a.size, math.prod(a.shape)) for a in buffers.values())) > _MAX_ELEMENTS:
        raise BuildError(f"a tensor of {size:,} elements is too large for a GPU kernel; use a smaller batch")
    changed = {"out", "scratch", *(f"input{i}" for i in written)}
    pointers = ", ".join(
        f"{'' if name in changed else 'const '}{TYPES[access.dtype]}* __restrict__ {name}"
        for name, access in buffers.items()
    )
    bounds = f"{threads}, {resident}" if resident else threads
    traits = f"__launch_bounds__({bounds})" + f" __cluster_dims__({cluster})" * (cluster > 1)
    rest = "".join(f", const __grid_constant__ TensorMap map{i}" for i in range(len(maps)))
    prepares = bool(maps) or not awaits
    rest += ") {" if prepares else ") {\n  AWAIT_INPUTS;"
    source = f'{before}\nextern "C" __global__ void {traits} {SELF}({pointers}{rest}{body}\n}}\n'
    digest = hashlib.sha256(f"{blocks} {source}".encode()).hexdigest()[:12]
    name = f"{type(spec.core).__name__.lower()}_{digest}"
    source = source.replace(SELF, name)
    program = Program(name, source, len(buffers), blocks, threads, shared, headers, len(maps), prepares)

    params = [
        tirx.decl_buffer((tirx.IntImm("int64", access.size),), access.dtype, label, layout=None)
        for label, access in buffers.items()
    ]
    arguments, setup = [param.data for param in params], list[Any]()
    for each, param, access in zip(maps, params, spec.inputs, strict=False):
        handle, statements = _encoded(each, param, access)
        arguments.append(handle)
        setup += statements
    launch = tirx.Evaluate(tirx.call_packed(name, *arguments, blocks, threads, shared))
    function = tirx.PrimFunc(params, tirx.SeqStmt([*setup, launch]) if setup else launch)
    return with_programs(function.with_attr({"tirx.noalias": True, FLOATS: scratch}), [program])


def in_turn(kernels: Sequence[PrimFunc]) -> PrimFunc:
    """One function that launches `kernels`, which take the same buffers and no maps."""
    programs, last = [each for function in kernels for each in Program.of(function)], kernels[-1]
    buffers = [param.data for param in last.params]
    calls = [tirx.call_packed(p.name, *buffers, p.blocks, p.threads, p.shared) for p in programs]
    return with_programs(last.with_body(tirx.SeqStmt(list(map(tirx.Evaluate, calls)))), programs)


def _encoded(m: TensorMap, buffer: Any, access: Access) -> tuple[Any, list[Any]]:
    """A variable for the driver's form of `m`, and the host's statements that fill it."""
    room, size = tirx.tvm_stack_alloca("tensormap", 1), np.dtype(access.dtype).itemsize
    handle, start = tirx.Var("map", room.ty), tirx.handle_add_byte_offset(buffer.data, size * access.offset)
    sizes = [tirx.IntImm("int64", n) for n in (*m.shape, *m.strides, *m.box, *m.steps)]
    modes = (0, _SWIZZLES[size * m.box[0]], _PROMOTE_128, 0)  # not interleaved, and filled with zeros
    call = tirx.call_packed(
        "runtime.cuTensorMapEncodeTiled",
        handle,
        access.dtype,
        len(m.shape),
        start,
        *sizes,
        *modes,
        _TF32 if access.dtype == "float32" else _OWN_TYPE,
    )
    return handle, [tirx.Bind(handle, room), tirx.Evaluate(call)]


def at(access: Access, index: Sequence[str]) -> str:
    """The position of an element."""
    terms = [f"int({i}) * {stride}" for i, stride in zip(index, access.strides, strict=True) if stride]
    return " + ".join([*terms, str(access.offset)])


def digits(number: str, shape: Sequence[int]) -> list[str]:
    """The index in `shape` of its element `number`, counted row-major. The first digit does not wrap."""
    return [
        f"(unsigned({number}) / {math.prod(shape[axis + 1 :])}u{f' % {extent}u' if axis else ''})"
        for axis, extent in enumerate(shape)
    ]


def aligned(access: Access, axis: int, lanes: int) -> bool:
    """Whether `lanes` elements along `axis`, from any multiple of `lanes`, can move as one vector."""
    axis %= len(access.shape)
    others = [stride for i, stride in enumerate(access.strides) if i != axis]
    return access.strides[axis] == 1 and not any(n % lanes for n in (*others, access.offset))


def widest(access: Access, axis: int, extent: int) -> int:
    """The most lanes with which a run of `extent` elements along `axis` moves in whole vectors."""
    most = 16 // np.dtype(access.dtype).itemsize
    return next((n for n in (8, 4, 2) if n <= most and extent % n == 0 and aligned(access, axis, n)), 1)


def read(name: str, access: Access, index: Sequence[str], axis: int, lanes: int) -> str:
    """An expression for the vector that runs from `index` along `axis`."""
    return f"load<{lanes}>({_address(name, access, index, axis, lanes)})"


def read_if(inside: str, name: str, access: Access, index: Sequence[str], axis: int, lanes: int) -> str:
    """The same, with zeros unless `inside`."""
    return f"load_if<{lanes}>({inside}, {_address(name, access, index, axis, lanes)})"


def finish(
    spec: Spec, value: str, index: Sequence[str], axis: int, lanes: int, held: Mapping[int, str] | None = None
) -> str:
    """A statement that stores the formula of a vector of the core's results. `held` operands need no load."""
    given = [
        (held or {}).get(i) or read(f"operand{i}", access, index, axis, lanes)
        for i, access in enumerate(spec.operands)
    ]
    result = evaluate(_left_to_store(spec), value, given, lanes, rough=spec.out.dtype == "float16")
    return f"{{\n    {result}\n    store(result, {_address('out', spec.out, index, axis, lanes)});\n  }}"


def _left_to_store(spec: Spec) -> Sequence[Term]:
    """The formula. Storing a byte rounds and saturates, so a last quantization about zero only multiplies."""
    if spec.out.dtype in BYTES and spec.formula and (last := spec.formula[-1]).op == "quantize":
        limits, given = np.iinfo(spec.out.dtype), [spec.formula[arg - 1] for arg in last.args[2:]]
        if [each.number for each in given if each.op == "number"] == [0, limits.min, limits.max]:
            return (*spec.formula[:-1], replace(last, op="mul", args=last.args[:2]))
    return spec.formula


def evaluate(
    formula: Sequence[Term], value: str, given: Sequence[str], lanes: int, rough: bool = False
) -> str:
    """Statements that declare `result`: the formula of the vector `value`, with the operands `given`."""
    functions = _FUNCTIONS | _ROUGH if rough else _FUNCTIONS
    lines = [f"Floats<{lanes}> result = {value};"]
    lines += [f"Floats<{lanes}> given{i} = {each};" for i, each in enumerate(given)]
    lines += [f"UNROLL for (int lane = 0; lane < {lanes}; lane++) {{", "  float v0 = result[lane];"]
    for i, term in enumerate(formula, 1):
        if term.op == "number":
            expression = number(term.number)
        elif term.op == "operand":
            expression = f"given{term.args[0]}[lane]"
        else:
            expression = functions[term.op].format(*(f"v{arg}" for arg in term.args))
        lines.append(f"  float v{i} = {expression};")
    lines += [f"  result[lane] = v{len(formula)};", "}"]
    return "\n    ".join(lines)


def number(value: float) -> str:
    """By its bits, which also serves for infinities and NaN."""
    return f"__uint_as_float({int(np.float32(value).view(np.uint32)):#x}u)"


def _address(name: str, access: Access, index: Sequence[str], axis: int, lanes: int) -> str:
    stride = "" if aligned(access, axis, lanes) else f", {access.strides[axis]}"
    return f"{name} + ({at(access, index)}){stride}"
