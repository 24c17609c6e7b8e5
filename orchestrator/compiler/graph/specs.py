"""What a kernel computes, apart from how, from any backend and from the values of its weights.

Specs are frozen and hashable: equal kernels compile once, and a spec can key a tuning record.
Images are indexed (batch, channel, y, x) whatever their layout.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.compiler.graph.access import Access, Shape

Pair = tuple[int, int]
NARROW_SUM = 2**25
WORD = 4  # bytes of each side that one step of an integer product takes


@dataclass(frozen=True)
class Window:
    """A sliding window, as (y, x) pairs."""

    size: Pair
    stride: Pair
    dilation: Pair
    before: Pair  # padding
    after: Pair


@dataclass(frozen=True)
class Conv:
    """Weights are (filters, channels per group, y, x), when transposed too."""

    window: Window
    groups: int
    transposed: bool = False  # then never dilated
    narrow: bool = False  # of integers, and no input can take a sum past NARROW_SUM


@dataclass(frozen=True)
class MatMul:
    """(..., m, k) by (..., k, n). With one input, the right side is a (k, n) matrix of weights."""


@dataclass(frozen=True)
class PackedMatMul:
    """(..., m, k) by weights that are a matrix of 32-bit words, each with several values along k.

    In a column, each `block` of integers follows its scale and, if there is no `zero` for all, its zero
    point. Both are floats. The first value of a word is in its lowest bits.
    """

    kind: str  # uint4, uint8, float16 or bfloat16
    block: int
    zero: int | None = None

    @property
    def bits(self) -> int:
        return {"uint4": 4, "uint8": 8}.get(self.kind, 16)

    @property
    def header(self) -> int:
        """The words before each block."""
        return 0 if self.bits == 16 else 2 if self.zero is None else 1

    def lines(self, depth: int) -> int:
        """The words that hold this many values of a column."""
        return depth // self.block * self.header + depth * self.bits // 32


@dataclass(frozen=True)
class Pool:
    kind: str  # max, mean, or padded_mean, which counts the padding
    window: Window


@dataclass(frozen=True)
class Reduce:
    """The reduced axes stay, with extent 1."""

    kind: str  # sum, mean, max or min
    axes: Shape


@dataclass(frozen=True)
class Softmax:
    axes: Shape
    log: bool


@dataclass(frozen=True)
class Normalize:
    """To zero mean and unit variance over `axes`. Scale and bias are part of the formula."""

    axes: Shape
    epsilon: float


@dataclass(frozen=True)
class Map:
    """The input itself, so that the formula does all the work. With no formula, a copy between layouts."""


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Gather:
    """The inputs are the table and the indices."""

    axis: int


@dataclass(frozen=True)
class Term:
    """A line of a formula. Value 0 is the core's result, and value i + 1 is that of term i."""

    op: str  # "operand", "number", or an elementwise function
    args: tuple[int, ...] = ()  # earlier values; for "operand", its position
    number: float = 0.0


@dataclass(frozen=True)
class Attention:
    """softmax(formula(scale × queries · keys)) · values, where all three inputs are (..., tokens, size).

    Further inputs are the formula's operands, each (..., queries, keys). The leading axes of the inputs may
    differ in shape, but not in their count of elements.
    """

    scale: float
    formula: tuple[Term, ...] = ()
    causal: bool = False  # query i sees only the keys up to i + `ahead`
    ahead: int = 0
    guarded: bool = False  # a row of weights that is NaN counts as zeros


@dataclass(frozen=True)
class RmsNormalize:
    """To a unit root mean square over `axes`. The scale is part of the formula."""

    axes: Shape
    epsilon: float


@dataclass(frozen=True)
class Pad:
    """An image with `value` put `before` each axis, and after it up to the result's shape."""

    before: Shape
    value: float = 0.0
    rows: int = 1  # that make one row of the result, whose channels are theirs one after another


@dataclass(frozen=True)
class Compact:
    """The places in a vector that are not zero, then padding, and last their count."""


@dataclass(frozen=True)
class Rank:
    """The places along an axis of the largest or smallest elements, in order."""

    axis: int
    largest: bool


@dataclass(frozen=True)
class Suppress:
    """Of boxes and their scores: those that each class keeps, best first, then -1."""

    overlap: float
    least: float
    centered: bool


Selection = Compact | Rank | Suppress  # these give indices, and take no formula


@dataclass(frozen=True)
class Append:
    """Write (batch, heads, tokens, size) into a cache, from a position on. The inputs are in that order.

    The result has no value. It is for the cache's readers to depend on.
    """


@dataclass(frozen=True)
class Attend:
    """Attention of one token to a cache, whose slot at the position it fills.

    The inputs are the query, the key and the value as (batch, heads, size), the position, the cached keys and
    values, and perhaps tables of cosines and sines that rotate the query and the key.
    """

    scale: float
    interleaved: bool  # the rotated pairs are neighbours, and not one from each half


Core = (
    Conv
    | MatMul
    | PackedMatMul
    | Attention
    | Pool
    | Reduce
    | Softmax
    | Normalize
    | RmsNormalize
    | Map
    | Concat
    | Gather
    | Pad
    | Selection
    | Append
    | Attend
)


@dataclass(frozen=True)
class Spec:
    """out = formula(core(inputs, weights), operands). The kernel takes those buffers in that order."""

    core: Core
    inputs: tuple[Access, ...]
    out: Access
    formula: tuple[Term, ...] = ()
    operands: tuple[Access, ...] = ()  # each of the shape of `out`

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.inputs, *self.operands, self.out)

    @property
    def integer(self) -> bool:
        """Whether it multiplies quantized values. Its sums are exact, and reach the formula as floats."""
        return isinstance(self.core, Conv | MatMul) and "int" in self.inputs[0].dtype

    @property
    def per_word(self) -> int:
        """The inputs that one step of a product takes."""
        return WORD // np.dtype(self.inputs[0].dtype).itemsize if self.integer else 1

    @property
    def is_tileable_conv(self) -> bool:
        """Whether it is a convolution that can be a matrix product: each group's channels are whole words."""
        return (
            isinstance(self.core, Conv) and self.inputs[0].shape[1] // self.core.groups % self.per_word == 0
        )

    @property
    def is_float_matrix_product(self) -> bool:
        """Whether it multiplies one matrix of floats by a matrix of weights."""
        by_weights = isinstance(self.core, MatMul) and len(self.inputs) == 1
        return by_weights and len(self.out.shape) == 2 and not self.integer

    def with_accesses(self, accesses: Sequence[Access]) -> "Spec":
        count = len(self.inputs)
        return replace(
            self, inputs=tuple(accesses[:count]), operands=tuple(accesses[count:-1]), out=accesses[-1]
        )

    @property
    def flops(self) -> int:
        """Operations by the definition, however many the schedule saves. A function counts as one."""
        core, first, outputs = self.core, self.inputs[0].shape, math.prod(self.out.shape)
        work = outputs * sum(term.op not in ("operand", "number") for term in self.formula)
        match core:
            case Conv(window, groups, True):
                return work + 2 * math.prod(first) * math.prod(window.size) * self.out.shape[1] // groups
            case Conv(window, groups):
                return work + 2 * outputs * math.prod(window.size) * first[1] // groups
            case MatMul() | PackedMatMul():
                return work + 2 * outputs * first[-1]
            case Attention():
                keys = self.inputs[1].shape[-2]
                seen = np.clip(np.arange(first[-2]) + 1 + (core.ahead if core.causal else keys), 0, keys)
                scores = math.prod(first[:-2]) * int(seen.sum())
                return work + scores * (2 * first[-1] + 2 * self.out.shape[-1] + 5)
            case Attend():
                return work + 4 * outputs * self.inputs[4].shape[2]
            case Pool(_, window):
                return work + outputs * math.prod(window.size)
            case Reduce():
                return work + math.prod(first)
            case Softmax() | Normalize() | RmsNormalize():
                return work + 5 * outputs
        return work
