"""Elementwise functions on vectors. LLVM would call libm once per lane for the transcendental ones."""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from orchestrator.compiler.schedules.cpu.code import Code, Expr, fma, lanes_of, splat

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of a float
_LN2_HIGH = 355 / 512  # has few bits, so that its multiples are exact
_EXP_LOW, _EXP_HIGH = -86.5, 89.0  # below, exp is flushed to 0; above, it is infinite
# Abramowitz and Stegun, formula 7.1.26: within 1.5e-7.
_ERF_SCALE = 0.3275911
_ERF_TERMS = (0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)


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


def exp(code: Code, x: Expr) -> Expr:
    """2**n * exp(r), where x = n ln 2 + r and a short series is exact enough for r."""
    x = code.let(x)
    bounded = code.let(minimum(maximum(x, _EXP_LOW), _EXP_HIGH))
    rounded = code.let(fma(bounded, 1 / math.log(2), _ROUNDER))
    # Through integers, so that no fast-math option can cancel the rounder.
    integers = str(x.ty.dtype).replace("float", "int")
    power = code.let(tirx.reinterpret(integers, rounded) - 0x4B400000)
    n = code.let(tirx.Cast(x.ty, power))
    r = code.let(fma(n, _LN2_HIGH - math.log(2), fma(n, -_LN2_HIGH, bounded)))
    # Twice the series by half the power, since 2**128 is not a float.
    half_power = tirx.reinterpret(x.ty, (power + 126) * (1 << 23))
    result = _polynomial(r, [2 / math.factorial(i) for i in range(7)]) * half_power
    return tirx.Select(x < _like(x, _EXP_LOW), _like(x, 0), result)


def _near_zero(code: Code, x: Expr, odd_terms: Sequence[float], magnitude: Expr) -> Expr:
    """An odd function: its series near 0, where `magnitude` loses digits, else that with x's sign."""
    square = code.let(x * x)
    signed = tirx.call_llvm_pure_intrin(x.ty, "llvm.copysign", magnitude, x)
    return tirx.Select(square < _like(x, 0.01), x * _polynomial(square, odd_terms), signed)


def _abs(x: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(x.ty, "llvm.fabs", x)


def _erf(code: Code, x: Expr) -> Expr:
    t = code.let(_like(x, 1) / fma(_abs(x), _ERF_SCALE, 1.0))
    magnitude = fma(_polynomial(t, [-term for term in _ERF_TERMS]), exp(code, x * x * _like(x, -1)), 1.0)
    return _near_zero(code, x, [2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10)], magnitude)


def _tanh(code: Code, x: Expr) -> Expr:
    decay = code.let(exp(code, _abs(x) * _like(x, -2)))
    return _near_zero(code, x, (1, -1 / 3, 2 / 15), (_like(x, 1) - decay) / (_like(x, 1) + decay))


def _quantize(_: Code, x: Expr, factor: Expr, zero: Expr, low: Expr, high: Expr) -> Expr:
    rounded = tirx.call_llvm_pure_intrin(x.ty, "llvm.nearbyint", x * factor)
    return tirx.Min(tirx.Max(rounded + zero, low), high)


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
    "sigmoid": lambda code, x: _like(x, 1) / (_like(x, 1) + exp(code, x * _like(x, -1))),
    "sqrt": lambda _, x: tirx.sqrt(x),
    "sub": lambda _, a, b: a - b,
    "tanh": _tanh,
    "unequal": lambda _, a, b: _truth(tirx.EQ(a, b), a, 0.0),  # TVM's own != is false for NaN
    "where": lambda _, flag, then, otherwise: tirx.Select(tirx.EQ(flag, _like(flag, 0)), otherwise, then),
}
