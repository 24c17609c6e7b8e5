"""Comparisons, Where and casts as elementwise functions, so that they fuse. A truth value is 0 or 1."""

from orchestrator.compiler.graph.ir import Graph, require
from orchestrator.compiler.graph.rewriter import Rewriter
from orchestrator.compiler.graph.rewrites import REWRITES, Rules, rewrite

_EXACT = {"float32", "bool"}  # formulas compute in float32, which does not hold every integer


def rewrite_logic(graph: Graph) -> None:
    rewrite(graph, _LOGIC, _EXACT | {"int32", "int64"})
    rewrite(graph, {"Gather": REWRITES["Gather"]}, {"uint8"})


def _apply(r: Rewriter, function: str, *args: str | float) -> str:
    require(all(r.graph.dtypes[name] in _EXACT for name in (*r.inputs, r.node.output)))
    return r.apply(function, *args)


def _cast(r: Rewriter) -> str:
    to = r.graph.dtypes[r.node.output]
    require(to in _EXACT)
    return r.apply("unequal", r.x, 0.0) if to == "bool" else r.apply("mul", r.x, 1.0)


def _empty_pad(r: Rewriter) -> str:
    require(not r.known(1).any())
    return r.x


_LOGIC: Rules = {
    "And": lambda r: _apply(r, "mul", *r.inputs),
    "Cast": _cast,
    "Equal": lambda r: _apply(r, "equal", *r.inputs),
    "Greater": lambda r: _apply(r, "less", *r.inputs[::-1]),
    "GreaterOrEqual": lambda r: _apply(r, "less_equal", *r.inputs[::-1]),
    "IsNaN": lambda r: _apply(r, "unequal", r.x, r.x),
    "Less": lambda r: _apply(r, "less", *r.inputs),
    "LessOrEqual": lambda r: _apply(r, "less_equal", *r.inputs),
    "Not": lambda r: _apply(r, "equal", r.x, 0.0),
    "Or": lambda r: _apply(r, "max", *r.inputs),
    "Pad": _empty_pad,
    "Where": lambda r: _apply(r, "where", *r.inputs),
    "Xor": lambda r: _apply(r, "unequal", *r.inputs),
}
