"""The steps for which the host reads a value from the device, with what the Relax VM has built in."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import relax

from orch_worker.protocol import REFUSAL
from orchestrator.compiler.graph.ir import Foreign, attributes

_MUST_EQUAL = 0  # a code of `match_shape`


def emit(builder: Any, op: Foreign, inputs: Mapping[str, Any]) -> Any:
    """A Guard fails the run unless its input is [1]. A Trim views the start of a vector under a shape."""
    *data, numbers = (inputs[name] for name in op.proto.input)
    rank = int(numbers.ty.shape[0])

    def call(name: str, kind: Any, *args: Any) -> Any:
        return builder.emit(relax.call_pure_packed(f"vm.builtin.{name}", *args, ty_args=kind))

    shape = call("tensor_to_shape", relax.ShapeType(ndim=rank), numbers)
    if data:
        return call("reshape", relax.TensorType(ndim=rank, dtype=data[0].ty.dtype), *data, shape)
    pattern = map(relax.prim_value, (1, _MUST_EQUAL, 1))
    message = tvm.ir.StringImm(f"{REFUSAL}{attributes(op.proto)['message']}\n")
    return call("match_shape", relax.TupleType([]), shape, relax.op.null_value(), *pattern, message)
