"""Elementwise functions on vectors. LLVM would call libm once per lane for the transcendental ones."""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from orchestrator.compiler.schedules.cpu.code import Code, Expr, cast, fma, lanes_of, splat

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float
_EXP_LOW, _EXP_HIGH = -86.5, 89.0  # below, exp is flushed to 0; above, it is infinite
_EXP_EVEN, _EXP_ODD = (
    12.0301422,
    6.0150334,
)  # exp(r) is (r² + even + odd r) / (r² + even - odd r), within 5e-7
# erf(x) / x as a ratio of polynomials in x², fitted up to 4. It is within 3e-7 in float32.
_ERF_ABOVE = (1.1283791, 0.19354716, 0.05310203, 0.0038834375, 0.00028456864, 1.9867737e-06)
_ERF_BELOW = (1.0, 0.50485927, 0.11535087, 0.015207435, 0.0011855952, 3.7420232e-05)
_ERF_FLAT = 4.5  # by here the fit is past 1, so the tails are exactly ±1


def _like(x: Expr, number: float) -> Expr:
    return splat(number, lanes_of(x))


def maximum(x: Expr, bound: Expr) -> Expr:
    """TVM's max and min give their second argument when either is NaN. This order lets a NaN in `x` show."""
    return tirx.Max(splat(bound, lanes_of(x)), x)


def minimum(x: Expr, bound: Expr) -> Expr:
    return tirx.Min(splat(bound, lanes_of(x)), x)


def _polynomial(x: Expr, terms: Sequence[float]) -> Expr:
    """`terms` start with the constant one."""
    total = _like(x, terms[-1])
    for term in reversed(terms[:-1]):
        total = fma(total, x, term)
    return total


def _reduced(code: Code, x: Expr, sign: int, shift: int) -> tuple[Expr, Expr]:
    """2**(sign * n + shift) and the small r, for the integer n with which x = n ln 2 + r."""
    x, rounder = code.let(x), _ROUNDER + 127 + shift  # so that the low bits are a float's exponent
    # The fence keeps a fast-math option from cancelling the rounder.
    rounded = tirx.call_llvm_pure_intrin(x.ty, "llvm.arithmetic.fence", fma(x, sign / math.log(2), rounder))
    bits = tirx.reinterpret(str(x.ty.dtype).replace("float", "int"), rounded := code.let(rounded))
    r = fma(rounded - _like(x, rounder), -sign * math.log(2), x)
    return tirx.reinterpret(x.ty, bits << splat(23, lanes_of(x), "int32")), code.let(r)


def exp(code: Code, x: Expr) -> Expr:
    """2**n * exp(r), for which a short series is exact enough."""
    x = code.let(x)
    # Twice the series by half the power, since 2**128 is not a float.
    half_power, r = _reduced(code, minimum(maximum(x, _EXP_LOW), _EXP_HIGH), 1, -1)
    result = _polynomial(r, [2 / math.factorial(i) for i in range(7)]) * half_power
    return tirx.Select(x < _like(x, _EXP_LOW), _like(x, 0), result)


def _sigmoid(code: Code, x: Expr) -> Expr:
    """exp(r) is a ratio here, which shares the one division. Far below 0 the divisor overflows, to give 0."""
    inverse_power, r = _reduced(code, minimum(maximum(x, -88.0), 30.0), -1, 0)
    even = code.let(fma(r, r, _EXP_EVEN))
    above, below = code.let(fma(r, _EXP_ODD, even)), fma(r, -_EXP_ODD, even)
    return above / fma(inverse_power, below, above)


def _abs(x: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(x.ty, "llvm.fabs", x)


def _erf(code: Code, x: Expr) -> Expr:
    square = code.let(minimum(x * x, _ERF_FLAT**2))
    return minimum(maximum(x * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW), -1.0), 1.0)


def _tanh(code: Code, x: Expr) -> Expr:
    """Near 0 it is a series, since the quotient loses digits there."""
    decay, square = code.let(exp(code, _abs(x) * _like(x, -2))), code.let(x * x)
    magnitude = (_like(x, 1) - decay) / (_like(x, 1) + decay)
    signed = tirx.call_llvm_pure_intrin(x.ty, "llvm.copysign", magnitude, x)
    return tirx.Select(square < _like(x, 0.01), x * _polynomial(square, (1, -1 / 3, 2 / 15)), signed)


def _steps(x: Expr, factor: Expr, zero: Expr, low: Expr, high: Expr) -> Expr:
    """From the zero point, not yet rounded. The quarter rounds away, and spares LLVM a slow bound of 0."""
    return tirx.Min(tirx.Max(x * factor, low - zero - _like(x, 0.25)), high - zero)


def _quantize(_: Code, x: Expr, factor: Expr, zero: Expr, low: Expr, high: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(x.ty, "llvm.nearbyint", _steps(x, factor, zero, low, high)) + zero


def quantize_to_store(_: Code, x: Expr, factor: Expr, zero: Expr, low: Expr, high: Expr) -> Expr:
    """Integers whose low 16 bits are those of the result. One addition both rounds and converts."""
    zeros = cast(zero, "int32")
    return tirx.reinterpret(zeros.ty, _steps(x, factor, zero, low, high) + _like(x, _ROUNDER)) + zeros


def _truth(condition: Expr, like: Expr, holds: float = 1.0) -> Expr:
    return tirx.Select(condition, _like(like, holds), _like(like, 1 - holds))


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "abs": lambda _, x: _abs(x),
    "add": lambda _, a, b: a + b,
    "dequantize": lambda _, x, zero, scale: (x - zero) * scale,
    "div": lambda _, a, b: tirx.Div(a, b),
    "equal": lambda _, a, b: _truth(tirx.EQ(a, b), a),
    "erf": _erf,
    "exp": exp,
    "if_negative": lambda _, x, then, otherwise: tirx.Select(x < _like(x, 0), then, otherwise),
    "less": lambda _, a, b: _truth(a < b, a),
    "less_equal": lambda _, a, b: _truth(a <= b, a),
    "log": lambda _, x: tirx.log(x),
    "max": lambda _, a, b: maximum(a, b),
    "min": lambda _, a, b: minimum(a, b),
    "mul": lambda _, a, b: a * b,
    "neg": lambda _, x: x * _like(x, -1),
    "quantize": _quantize,
    "sigmoid": _sigmoid,
    "sqrt": lambda _, x: tirx.sqrt(x),
    "sub": lambda _, a, b: a - b,
    "tanh": _tanh,
    "unequal": lambda _, a, b: _truth(tirx.EQ(a, b), a, 0.0),  # TVM's own != is false for NaN
    "where": lambda _, flag, then, otherwise: tirx.Select(tirx.EQ(flag, _like(flag, 0)), otherwise, then),
}
