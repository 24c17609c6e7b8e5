"""Exact integer dot products. Each adds the products within a word of both sides to an int32 lane."""

import functools
import operator
from collections.abc import Callable

from tvm import tirx

from orchestrator.compiler.schedules.cpu.code import Expr, lanes_of, splat

_PMADDWD = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_PMADDUBSW = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


def _pmaddwd(sums: Expr, left: Expr, right: Expr) -> Expr:
    return sums + tirx.call_llvm_pure_intrin(sums.ty, f"llvm.x86.{_PMADDWD[lanes_of(sums)]}", left, right)


def _pmaddubsw(sums: Expr, left: Expr, right: Expr) -> Expr:
    """Exact only for weights of seven bits, since each sum of two products saturates as an int16."""
    ones = splat(1, 2 * lanes_of(sums), "int16")
    pairs = tirx.call_llvm_pure_intrin(ones.ty, f"llvm.x86.{_PMADDUBSW[lanes_of(sums)]}", left, right)
    return _pmaddwd(sums, pairs, ones)


def _vpdpbusd(sums: Expr, left: Expr, right: Expr) -> Expr:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes_of(sums)}"
    return tirx.call_llvm_pure_intrin(sums.ty, name, sums, left, right)


def _sdot(sums: Expr, left: Expr, right: Expr) -> Expr:
    return tirx.call_llvm_pure_intrin(sums.ty, "llvm.aarch64.neon.sdot", sums, left, right)


def _portable(sums: Expr, left: Expr, right: Expr) -> Expr:
    count, each = lanes_of(left), lanes_of(left) // lanes_of(sums)
    products = (
        operator.mul(
            *(tirx.Cast(sums.ty, tirx.Shuffle([x], list(range(i, count, each)))) for x in (left, right))
        )
        for i in range(each)
    )
    return functools.reduce(operator.add, products, sums)


DOTS: dict[str, Callable[[Expr, Expr, Expr], Expr]] = {
    "pmaddubsw": _pmaddubsw,
    "pmaddwd": _pmaddwd,
    "portable": _portable,
    "sdot": _sdot,
    "vpdpbusd": _vpdpbusd,
}
