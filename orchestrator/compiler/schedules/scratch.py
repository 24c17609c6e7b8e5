"""Memory in which a kernel's launches hand each other values. It is the buffer before the kernel's result.

A model plans it with its other tensors. In the library's own memory, instances that take turns on a card
would overwrite each other's.
"""

from tvm import tirx

from orchestrator.compiler.schedules.backend import PrimFunc

FLOATS = "orch.scratch"  # the attribute that gives its size


def floats_of(function: PrimFunc) -> int:
    return int(function.attrs.get(FLOATS, 0))


def self_contained(function: PrimFunc) -> PrimFunc:
    """The kernel with scratch memory from TVM's pool, so that it takes the same buffers as its rivals."""
    if not floats_of(function):
        return function
    *given, own, out = function.params
    body = tirx.SeqStmt([tirx.AllocBuffer(own), function.body])
    return tirx.PrimFunc([*given, out], body, attrs=function.attrs).without_attr(FLOATS)
