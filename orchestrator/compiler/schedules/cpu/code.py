"""A writer of flat, explicitly vectorized TIR. An index is a Python int or a TIR expression."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import tirx

from orchestrator.compiler.schedules.cpu.lowering import LOWERED

Expr = Any
Buffer = Any

LINE = 16  # floats in a cache line


def ceil_div(a: Expr, b: int) -> Expr:
    return (a + (b - 1)) // b


def spread_pitch(length: int, line: int = LINE) -> int:
    """`length` rounded up to an odd number of cache lines, so that rows fall into different cache sets."""
    return int(ceil_div(length, line) | 1) * line


def index(value: Expr) -> Expr:
    return tirx.IntImm("int64", value) if isinstance(value, int) else value


def least(a: Expr, b: Expr) -> Expr:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.min(index(a), index(b))


def greatest(a: Expr, b: Expr) -> Expr:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.max(index(a), index(b))


def start_of(piece: Expr, length: int, extent: Expr) -> Expr:
    """Where a piece of an axis starts. A last piece that would run over moves back instead.

    It then overlaps its neighbour, and both write the same values, so odd sizes need no second loop.
    """
    if isinstance(extent, int) and extent % length == 0:
        return piece * length
    return least(piece * length, extent - length)


def lanes_of(value: Expr) -> int:
    return int(value.ty.dtype.lanes)


def type_of(value: Expr) -> str:
    """That of one lane."""
    return str(value.ty.dtype).partition("x")[0]


def splat(value: Expr, lanes: int, dtype: str = "float32") -> Expr:
    """`dtype` is for a Python number."""
    if isinstance(value, int | float):
        value = tirx.const(float(value) if dtype == "float32" else int(value), dtype)
    return value if lanes_of(value) == lanes else tirx.Broadcast(value, lanes)


def cast(value: Expr, dtype: str) -> Expr:
    lanes = lanes_of(value)
    wanted = dtype if lanes == 1 else f"{dtype}x{lanes}"
    return value if str(value.ty.dtype) == wanted else tirx.Cast(wanted, value)


def fma(a: Expr, b: Expr, c: Expr) -> Expr:
    """a * b + c, fused where the CPU can. `a` sets the width."""
    lanes = lanes_of(a)
    return tirx.call_llvm_pure_intrin(a.ty, "llvm.fmuladd", a, splat(b, lanes), splat(c, lanes))


def combine(factors: Iterable[float], vectors: Sequence[Expr]) -> Expr:
    """The sum of `vectors` times `factors`."""
    terms = [(float(factor), vector) for factor, vector in zip(factors, vectors, strict=True) if factor]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    lanes, dtype = lanes_of(total), type_of(total)
    total = total if factor == 1 else total * splat(factor, lanes, dtype)
    for factor, vector in rest:
        if abs(factor) == 1:
            total = total + vector if factor == 1 else total - vector
        else:
            total = (
                fma(vector, factor, total)
                if dtype == "float32"
                else total + vector * splat(factor, lanes, dtype)
            )
    return total


def load(buffer: Buffer, at: Expr, lanes: int = 1, stride: int = 1) -> Expr:
    if stride == 0:
        return splat(tirx.BufferLoad(buffer, [index(at)]), lanes)
    return tirx.BufferLoad(buffer, [_ramp(at, lanes, stride)])


def flat_buffer(name: str, size: int, dtype: str = "float32") -> Buffer:
    return tirx.decl_buffer((index(size),), dtype, name, layout=None)


def _ramp(at: Expr, lanes: int, stride: int) -> Expr:
    return index(at) if lanes == 1 else tirx.Ramp(index(at), index(stride), lanes)


class Code:
    def __init__(self) -> None:
        self._blocks: list[list[Any]] = [[]]

    def function(self, params: Sequence[Buffer]) -> Any:
        function = tirx.PrimFunc(list(params), _sequence(self._blocks[0]))
        return function.with_attr({"tirx.noalias": True, LOWERED: True})

    def let(self, value: Expr) -> Expr:
        """Compute `value` once, here."""
        if isinstance(value, int | tirx.Var):
            return value
        name = tirx.Var("v", value.ty)
        self._blocks[-1].append(tirx.Bind(name, value))
        return name

    def store(self, buffer: Buffer, at: Expr, value: Expr, stride: int = 1) -> None:
        self._blocks[-1].append(tirx.BufferStore(buffer, value, [_ramp(at, lanes_of(value), stride)]))

    def prefetch(self, buffer: Buffer, at: Expr) -> None:
        """Start to fetch a line into the second-level cache. An address past the end is harmless."""
        call = tirx.call_intrin("void", "tirx.prefetch", tirx.address_of(load(buffer, at)), 0, 2, 1)
        self._blocks[-1].append(tirx.Evaluate(call))

    def scratch(self, size: int, dtype: str = "float32") -> Buffer:
        """Memory from the calling thread's pool, until the enclosing block ends."""
        buffer = flat_buffer("scratch", size, dtype)
        self._blocks[-1].append(tirx.AllocBuffer(buffer))
        return buffer

    def local(self, size: int, dtype: str = "float32") -> Buffer:
        """Memory on the stack. LLVM keeps it in registers if every index is a constant."""
        buffer = flat_buffer("local", size, dtype)
        self._blocks[-1].append(tirx.AllocBuffer(buffer, annotations={"disable_lower_builtin": index(1)}))
        return buffer

    def across_lanes(self, vector: Expr, combine: Callable[[Expr, Expr], Expr]) -> Expr:
        vector, lanes = self.let(vector), lanes_of(vector)
        if lanes == 1:
            return vector
        if lanes % 2:
            return functools.reduce(combine, (tirx.Shuffle([vector], [lane]) for lane in range(lanes)))
        low, high = (tirx.Shuffle([vector], list(range(i, i + lanes // 2))) for i in (0, lanes // 2))
        return self.across_lanes(combine(low, high), combine)

    def variable(self, initial: Expr) -> "Variable":
        return Variable(self, initial)

    @contextmanager
    def loop(self, extent: Expr, parallel: bool = False) -> Iterator[Expr]:
        if isinstance(extent, int) and extent == 1:
            yield 0
            return
        counter = tirx.Var("i", "int64")
        self._blocks.append([])
        yield counter
        kind = tirx.ForKind.PARALLEL if parallel else tirx.ForKind.SERIAL
        body = _sequence(self._blocks.pop())
        self._blocks[-1].append(tirx.For(counter, index(0), index(extent), kind, body))

    @contextmanager
    def grid(self, *extents: int, parallel: bool = False) -> Iterator[list[Expr]]:
        """A nest of loops. In parallel they are one loop, of which each thread takes an even run."""
        if parallel:
            with self.loop(math.prod(extents), parallel=True) as task:
                yield [
                    0 if extent == 1 else self.let(task // math.prod(extents[i + 1 :]) % extent)
                    for i, extent in enumerate(extents)
                ]
        elif extents:
            with self.loop(extents[0]) as first, self.grid(*extents[1:]) as rest:
                yield [first, *rest]
        else:
            yield []

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        if condition is True:
            yield
            return
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        if condition is not False:
            self._blocks[-1].append(tirx.IfThenElse(tirx.convert(condition), body, None))

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        """A while loop."""
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self._blocks[-1].append(tirx.While(condition, body))

    @contextmanager
    def importing(self, module: str) -> Iterator[None]:
        """Let the block call the functions of a module of LLVM IR, which are inlined."""
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self._blocks[-1].append(tirx.AttrStmt(index(0), "pragma_import_llvm", module, body))

    def strips(self, extent: int, width: int) -> Iterator[tuple[Expr, int]]:
        """Cover an axis exactly once, with (start, lanes): whole vectors in a loop, then a narrow one."""
        whole, rest = divmod(extent, width)
        if whole:
            with self.loop(whole) as i:
                yield i * width, width
        if rest:
            yield whole * width, rest

    def pieces(self, shape: Sequence[int], length: int, parallel: bool) -> Iterator[tuple[list[Expr], int]]:
        """Cover `shape` exactly once, with (first index, length) of runs along its last axis."""
        whole, rest = divmod(shape[-1], length)
        with self.grid(*shape[:-1], whole + bool(rest), parallel=parallel) as (*outer, piece):
            if whole:
                with self.when(piece < whole if rest else True):
                    yield [*outer, piece * length], length
            if rest:
                with self.when(piece >= whole if whole else True):
                    yield [*outer, whole * length], rest


class Variable:
    """A vector that can be assigned again."""

    def __init__(self, code: Code, initial: Expr) -> None:
        self._code, self._lanes = code, lanes_of(initial)
        self._buffer = code.local(self._lanes, type_of(initial))
        self._value = load(self._buffer, 0, self._lanes)
        self.set(initial)

    def get(self) -> Expr:
        return self._value

    def set(self, value: Expr) -> None:
        self._code.store(self._buffer, 0, value)


def _sequence(statements: list[Any]) -> Any:
    if len(statements) > 1:
        return tirx.SeqStmt(statements)
    return statements[0] if statements else tirx.Evaluate(0)
