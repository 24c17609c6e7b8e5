"""Standard operators that TVM lacks, or leaves as plain loops."""

import functools
import itertools
import math
import string

import numpy as np

from orchestrator.compiler.graph.expansions.writer import Forms, Writer
from orchestrator.compiler.graph.ir import require


def _einsum(w: Writer, *operands: str) -> None:
    """As products of two at a time."""
    left, arrow, out = w.attributes["equation"].replace(" ", "").partition("->")
    terms, spare = left.split(","), "".join(each for each in string.ascii_letters if each not in left)
    hidden = [len(w.shape(x)) - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    out = out if arrow else "..." + "".join(sorted(a for a in left if a.isalpha() and left.count(a) == 1))
    out = out.replace("...", spare[: max(hidden)])
    terms = [
        term.replace("...", spare[max(hidden) - n : max(hidden)])
        for term, n in zip(terms, hidden, strict=True)
    ]
    pairs = {
        pair for x, term in zip(operands, terms, strict=True) for pair in zip(term, w.shape(x), strict=True)
    }
    sizes = dict(pairs)
    require(
        len(sizes) == len(pairs) and all(len(set(term)) == len(term) for term in terms), "it takes a diagonal"
    )

    def arranged(x: str, term: str, *groups: str) -> str:
        """With one axis for each group of letters, and summed over the others."""
        order = "".join(groups)
        if summed := [place for place, a in enumerate(term) if a not in order]:
            x, term = w.op("ReduceSum", x, summed, keepdims=0), "".join(a for a in term if a in order)
        x = x if term == order else w.op("Transpose", x, perm=[term.index(a) for a in order])
        return w.op("Reshape", x, [math.prod(sizes[a] for a in group) for group in groups])

    x, held = operands[0], terms[0]
    for place, (y, term) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = out + "".join(terms[place:])
        batch, depth = (
            "".join(a for a in held if a in term and (a in later) == kept) for kept in (True, False)
        )
        rows, columns = (
            "".join(a for a in own if a not in other and a in later)
            for own, other in ((held, term), (term, held))
        )
        lead = [batch] if batch else []
        x = w.op("MatMul", arranged(x, held, *lead, rows, depth), arranged(y, term, *lead, depth, columns))
        held = batch + rows + columns
        x = w.op("Reshape", x, [sizes[a] for a in held])
    w.give(arranged(x, held, *out))


def _lp_normalization(w: Writer, x: str) -> None:
    norm = w.op(f"ReduceL{w.attributes.get('p', 2)}", x, [w.attributes.get("axis", -1)])
    w.give(w.op("Div", x, w.op("Max", norm, float(np.finfo(w.dtype).tiny))))


def _log1p(w: Writer, x: str) -> None:
    """The quotient cancels the rounding of the sum."""
    total = w.op("Add", x, 1.0)
    result = w.op("Mul", w.op("Log", total), w.op("Div", x, w.op("Sub", total, 1.0)))
    w.give(w.op("Where", w.op("Or", w.op("Equal", total, 1.0), w.op("Equal", total, np.inf)), x, result))


def _expm1(w: Writer, x: str) -> None:
    half = w.op("Tanh", w.op("Mul", x, 0.5))
    small = w.op("Div", w.op("Add", half, half), w.op("Sub", 1.0, half))
    w.give(w.op("Where", w.op("Less", w.op("Abs", x), 1.0), small, w.op("Sub", w.op("Exp", x), 1.0)))


def _log_sum_exp(w: Writer, x: str, axes: str = "") -> None:
    """With the maximum taken off first. ONNX's own function leaves it on, and overflows."""
    require("float" in w.graph.dtypes[x])
    listed = w.attributes.pop("axes", axes if axes and 0 not in w.shape(axes) else "")
    kept, limit = {**w.attributes, "keepdims": 1}, float(np.finfo(w.dtype).max)
    top = w.op("Clip", w.op("ReduceMax", x, listed, **kept), -limit, limit)
    total = w.op("ReduceSum", w.op("Exp", w.op("Sub", x, top)), listed, **kept)
    w.give(w.op("ReduceSum", w.op("Add", w.op("Log", total), top), listed, **w.attributes))  # drops the axes


def _cumulative_product(w: Writer, x: str, given_axis: str) -> None:
    """In steps that double."""
    shape, dtype = w.shape(x), w.graph.dtypes[x]
    size = shape[axis := int(w.known(given_axis, "axis").item()) % len(shape)]

    def moved(x: str, by: int) -> str:
        ones = np.ones((*shape[:axis], by, *shape[axis + 1 :]), dtype)
        if w.attributes.get("reverse"):
            return w.op("Concat", w.part(x, axis, by, size), ones, axis=axis)
        return w.op("Concat", ones, w.part(x, axis, 0, size - by), axis=axis)

    x = moved(x, 1) if w.attributes.get("exclusive") else w.op("Identity", x)
    for power in range((size - 1).bit_length()):
        x = w.op("Mul", x, moved(x, 1 << power))
    w.give(x)


def _by_rows(w: Writer, x: str, indices: str, axis: int) -> str:
    """Gather along an axis, by indices that broadcast."""
    return w.op("GatherElements", x, w.op("Expand", indices, w.shape(w.proto.input[0])), axis=axis)


def _along(values: int, axis: int, rank: int) -> list[int]:
    return [values if place == axis else 1 for place in range(rank)]


def _reverse_sequence(w: Writer, x: str, lengths: str) -> None:
    shape, time, batch = w.shape(x), w.attributes.get("time_axis", 0), w.attributes.get("batch_axis", 1)
    steps = np.arange(shape[time]).reshape(_along(-1, time, len(shape)))
    ends = w.op("Reshape", lengths, _along(-1, batch, len(shape)))
    w.give(
        _by_rows(w, x, w.op("Where", w.op("Less", steps, ends), w.op("Sub", ends, steps + 1), steps), time)
    )


def _tensor_scatter(w: Writer, cache: str, update: str, starts: str = "") -> None:
    shape = w.shape(cache)
    axis = w.attributes.get("axis", -2) % len(shape)
    places, count = (
        w.tensor(np.arange(shape[axis]).reshape(_along(-1, axis, len(shape)))),
        w.shape(update)[axis],
    )
    places = w.op("Sub", places, w.op("Reshape", starts, _along(-1, 0, len(shape)))) if starts else places
    places = w.op("Mod", places, shape[axis]) if w.attributes.get("mode") == "circular" else places
    nearest = w.op("Min", w.op("Max", places, 0), count - 1)
    w.give(w.op("Where", w.op("Equal", places, nearest), _by_rows(w, update, nearest, axis), cache))


def _spectrum(w: Writer, x: str, parts: int, length: int, points: int) -> str:
    """The Fourier transform of the rows (..., length * parts), which hold `parts` numbers for each value."""
    inverse, half = w.attributes.get("inverse"), w.attributes.get("onesided", w.proto.op_type == "STFT")
    times, bins = np.ogrid[:length, : points // 2 + 1 if half and not inverse else points]
    waves = np.exp((2j if inverse else -2j) * np.pi * (times * bins % points) / points) * (times < points)
    if real := inverse and half:  # all but the ends stand for their mirror images too
        waves *= np.where(2 * times % points, 2, 1) * (2 * times <= points)
    waves = np.stack([waves, waves * 1j][:parts], 1) / (points if inverse else 1)
    matrix = waves.real if real else np.stack([waves.real, waves.imag], -1)
    return w.op("MatMul", x, matrix.reshape(length * parts, -1).astype(w.dtype))


def _dft(w: Writer, x: str, length: str = "", given_axis: str = "") -> None:
    shape, usual = w.shape(x), w.attributes.get("axis", 1 if w.opset < 20 else -2)
    axis = int(w.known(given_axis, "axis") if given_axis else usual) % len(shape)
    others = [each for each in range(len(shape) - 1) if each != axis]
    order, outer = [*others, axis, len(shape) - 1], [shape[each] for each in others]
    rows = w.op("Reshape", w.op("Transpose", x, perm=order), [*outer, -1])
    real = bool(w.attributes.get("inverse") and w.attributes.get("onesided"))
    points = int(w.known(length, "length")) if length else 2 * shape[axis] - 2 if real else shape[axis]
    result = _spectrum(w, rows, shape[-1], shape[axis], points)
    w.give(
        w.op("Transpose", w.op("Reshape", result, [*outer, -1, 2 - real]), perm=np.argsort(order).tolist())
    )


def _stft(w: Writer, x: str, step: str, window: str = "", length: str = "") -> None:
    size = w.shape(window)[0] if window else int(w.known(length, "frame length"))
    starts = np.arange(0, w.shape(x)[1] - size + 1, int(w.known(step, "frame step")))
    frames = w.op("Gather", x, starts[:, None] + np.arange(size), axis=1)
    frames = w.op("Mul", frames, w.op("Unsqueeze", window, [1])) if window else frames
    result = _spectrum(w, w.op("Reshape", frames, [0, 0, -1]), w.shape(x)[2], size, size)
    w.give(w.op("Reshape", result, [0, 0, -1, 2]))


def _determinant(w: Writer, x: str) -> None:
    """As a sum over all permutations."""
    *outer, _, size = w.shape(x)
    require(size <= 4, "its matrices are larger than 4x4")
    orders = np.array(list(itertools.permutations(range(size))))
    flat, signs = w.op("Reshape", x, [*outer, -1]), np.linalg.det(np.eye(size)[orders]).astype(w.dtype)
    factors = (w.op("Gather", flat, row * size + orders[:, row], axis=-1) for row in range(size))
    w.give(w.op("MatMul", functools.reduce(lambda a, b: w.op("Mul", a, b), factors), signs))


def _binarize(w: Writer, x: str) -> None:
    above = w.op("Greater", w.op("CastLike", x, 0.0), w.attributes.get("threshold", 0.0))
    w.give(w.op("CastLike", above, x))


def _features(w: Writer, x: str, chosen: str) -> None:
    rows = x if len(w.shape(x)) > 1 else w.op("Unsqueeze", x, [0])
    w.give(w.op("Gather", rows, w.op("Reshape", chosen, [-1]), axis=-1))


FORMS: Forms = {
    ("ai.onnx.ml", "ArrayFeatureExtractor"): _features,
    ("ai.onnx.ml", "Binarizer"): _binarize,
    ("", "MelWeightMatrix"): lambda w, *sizes: require(False, "its sizes depend on the data"),  # else folded
    ("", "CumProd"): _cumulative_product,
    ("", "Det"): _determinant,
    ("", "DFT"): _dft,
    ("", "Expm1"): _expm1,
    ("", "Log1p"): _log1p,
    ("", "ReduceLogSumExp"): _log_sum_exp,
    ("", "ReverseSequence"): _reverse_sequence,
    ("", "TensorScatter"): _tensor_scatter,
    ("", "Einsum"): _einsum,
    ("", "LpNormalization"): _lp_normalization,
    ("", "STFT"): _stft,
}
