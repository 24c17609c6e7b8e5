"""The frame of every kernel: its buffers, and the formula that each result passes through."""

from collections.abc import Sequence

from tvm import tirx

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.specs import Spec, Term
from orchestrator.compiler.schedules.backend import PrimFunc
from orchestrator.compiler.schedules.cpu.code import Code, Expr, cast, flat_buffer, lanes_of, load, splat
from orchestrator.compiler.schedules.cpu.functions import FUNCTIONS, quantize_to_store

_FAR_FROM = 16 * 1024  # floats; a smaller tensor is likely to be in a near cache
_LONG = ("erf", "exp", "sigmoid", "tanh")
_QUANTIZED = ("int8", "uint8", "int16", "uint16")


class KernelCode(Code):
    def __init__(self, spec: Spec, weights: int = 0, words: bool = False) -> None:
        """`weights` is the size of the packed weights, if there are any. They are floats, or `words`."""
        super().__init__()
        self.spec = spec
        self.inputs = [flat_buffer(f"input{i}", a.size, a.dtype) for i, a in enumerate(spec.inputs)]
        self.weights = flat_buffer("weights", weights, "int32" if words else "float32") if weights else None
        self.operands = [flat_buffer(f"operand{i}", a.size, a.dtype) for i, a in enumerate(spec.operands)]
        self.out = flat_buffer("out", spec.out.size, spec.out.dtype)

    def read(self, at: Sequence[Expr], axis: int = -1, lanes: int = 1, which: int = 0) -> Expr:
        """A vector of an input as floats, from the index `at` along `axis`."""
        return cast(self.stored(at, axis, lanes, which), "float32")

    def stored(self, at: Sequence[Expr], axis: int = -1, lanes: int = 1, which: int = 0) -> Expr:
        """The same, in the input's own type."""
        access = self.spec.inputs[which]
        return load(self.inputs[which], access.at(at), lanes, access.strides[axis])

    def expect(self, at: Sequence[Expr], axis: int = -1) -> None:
        """Fetch the lines that `finish` will touch at `at`, so that it need not wait for them."""
        spec = self.spec
        for buffer, access in zip([*self.operands, self.out], [*spec.operands, spec.out], strict=True):
            if self.is_far(access, axis):
                self.prefetch(buffer, access.at(at))

    @staticmethod
    def is_far(access: Access, axis: int) -> bool:
        """Whether vectors along `axis` are worth fetching ahead."""
        return access.size >= _FAR_FROM and access.strides[axis] == 1

    def finish(self, value: Expr, at: Sequence[Expr], axis: int = -1) -> None:
        """Store the formula of a vector of the core's results, which runs from `at` along `axis`."""
        self.finish_each(value, [at], axis)

    def finish_each(self, value: Expr, places: Sequence[Sequence[Expr]], axis: int = -1) -> None:
        """The same for several vectors that are joined into one, so that their instructions alternate."""
        lanes, out = lanes_of(value) // len(places), self.spec.out
        given = [
            _lanes([load(buffer, a.at(at), lanes, a.strides[axis]) for at in places], 0, lanes_of(value))
            for buffer, a in zip(self.operands, self.spec.operands, strict=True)
        ]
        result = self.evaluate(self.spec.formula, value, given, out.dtype in _QUANTIZED)
        for i, at in enumerate(places):
            part = _lanes([result], i * lanes, lanes)
            self.store(self.out, out.at(at), cast(part, out.dtype), out.strides[axis])

    def together(self, lanes: int) -> int:
        """The vectors to finish at once. One alone would leave the core waiting on a long polynomial."""
        return 4 if lanes >= 4 and any(term.op in _LONG for term in self.spec.formula) else 1

    def evaluate(
        self, formula: Sequence[Term], value: Expr, given: Sequence[Expr], narrow: bool = False
    ) -> Expr:
        """The formula of a vector, with the operands `given`. A `narrow` result keeps at most 16 bits."""
        values = [self.let(cast(value, "float32"))]
        for term in formula:
            if term.op == "number":
                result = splat(term.number, lanes_of(value))
            elif term.op == "operand":
                result = cast(given[term.args[0]], "float32")
            else:
                stored = narrow and term.op == "quantize" and len(values) == len(formula)
                result = (quantize_to_store if stored else FUNCTIONS[term.op])(
                    self, *(values[i] for i in term.args)
                )
            values.append(self.let(result))
        return values[-1]

    def done(self) -> PrimFunc:
        weights = [] if self.weights is None else [self.weights]
        return self.function([*self.inputs, *weights, *self.operands, self.out])


def _lanes(vectors: list[Expr], first: int, count: int) -> Expr:
    """A run of the lanes of `vectors`, laid end to end."""
    if len(vectors) == 1 and count == lanes_of(vectors[0]):
        return vectors[0]
    return tirx.Shuffle(vectors, list(range(first, first + count)))
