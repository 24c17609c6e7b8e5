"""Makes seeded input values that a model can take."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from orchestrator.models import seeded
from orchestrator.models.graph import graphs
from orchestrator.models.graph.validate import RECURRENT
from orchestrator.values import TensorSpec

# Operators that move their first input's values about without changing them.
_MOVES = frozenset(
    ("Cast", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile")
) | {"Transpose", "Unsqueeze", "Pad"}


@dataclass(frozen=True)
class Role:
    """What the graph does with an input's values."""

    limit: int | None = None  # they index a table, so they must stay below this
    positive: bool = False  # a root or logarithm is taken of them
    steps: int | None = None  # they are the lengths of sequences of this many steps
    bytes: bool = False  # they are scaled down as pixels and bytes are


def roles(model: ModelProto, specs: Sequence[TensorSpec]) -> list[Role]:
    shapes = graphs.known_shapes(model)
    consumers = defaultdict(list)
    for node in graphs.all_nodes(model.graph):
        for place, name in enumerate(node.input):
            consumers[name].append((node, place))
    constants = graphs.constants(model.graph)

    def added(node: NodeProto, place: int) -> int | None:
        if node.op_type == "Add" and (values := graphs.numbers(constants.get(node.input[1 - place]))):
            return max(values) if isinstance(values[0], int) else None
        return None

    def scales_bytes(node: NodeProto, place: int) -> bool:
        """Whether it divides by about 128 or 255, or subtracts a mean of that size."""
        if node.op_type not in ("Div", "Mul", "Sub") or (place and node.op_type != "Mul"):
            return False
        constant = constants.get(node.input[1 - place])
        values = graphs.numbers(constant) if constant and math.prod(constant.dims) <= 4 else None
        low, high = (1 / 256, 1 / 100) if node.op_type == "Mul" else (100, 256)
        return bool(values) and all(low <= each <= high for each in values or ())

    def role(start: str) -> Role:
        limits, positive, steps, scaled = [], False, None, False
        pending, seen = [(start, 0)], {start}
        while pending:
            name, offset = pending.pop()
            for node, place in consumers[name]:
                first = shapes.get(node.input[0], ())
                positive |= node.op_type in ("Log", "Sqrt")
                scaled |= scales_bytes(node, place)
                if node.op_type in RECURRENT and place == 4 and len(first) == 3:
                    steps = first[bool(graphs.attribute(node, "layout"))]
                if rows := _rows(node, place, shapes):
                    limits.append(rows - offset)
                moved = (node.op_type in _MOVES and place == 0) or node.op_type == "Concat"
                moved |= node.op_type == "Where" and place > 0
                if (more := 0 if moved else added(node, place)) is not None:
                    pending += [(output, offset + more) for output in node.output if output not in seen]
                    seen.update(node.output)
        return Role(max(min(limits), 1) if limits else None, positive, steps, scaled)

    return [role(spec.name) for spec in specs]


def _rows(node: NodeProto, place: int, shapes: graphs.Shapes) -> int | None:
    """The length of the table that a node's input indexes."""
    if node.op_type in ("Gather", "GatherElements") and place == 1:
        table, axis = node.input[0], graphs.attribute(node, "axis", 0)
    elif node.op_type == "GatherBlockQuantized" and place == 1:
        table, axis = node.input[0], graphs.attribute(node, "gather_axis", 0)
    elif node.op_type == "EmbedLayerNormalization" and place < 2 and len(node.input) > 4:
        table, axis = node.input[2 + 2 * place], 0
    else:
        return None
    shape = shapes.get(table, ())
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def generate(spec: TensorSpec, role: Role, place: int) -> NDArray[Any]:
    """An input's values, seeded by its place, so that equal shapes get equal values under any name."""
    return np.asarray(_values(spec, role, f"input {place}"), spec.dtype).reshape(spec.shape)


def _values(spec: TensorSpec, role: Role, seed: str) -> NDArray[Any]:
    dtype, shape, name = np.dtype(spec.dtype), spec.shape or (1,), spec.name.lower()
    limit = role.limit
    if limit and dtype.kind in "iu":
        limit = min(limit, np.iinfo(dtype).max + 1)
    if re.search(r"mask(?!ed)", name) and not limit:  # nothing is masked out
        return np.full(shape, "padding" not in name, dtype)
    if role.steps:
        return np.full(shape, role.steps, dtype)
    if dtype.kind in "iu" and re.search(r"position|pos_id", name):
        return np.broadcast_to(np.arange(shape[-1]) % (limit or shape[-1]), shape)
    if limit:
        return seeded.integers(seed, shape, limit)
    if role.bytes and len(shape) > 1 and not role.positive:
        return seeded.integers(seed, shape, 256).astype(dtype)
    if dtype.kind == "f":
        return seeded.uniform(seed, shape, 0.5, 1.0) if role.positive else seeded.uniform(seed, shape, 1.0)
    if dtype.kind in "iu" and dtype.itemsize == 1:  # pixels, or quantized values
        return seeded.integers(seed, shape, 256).astype(dtype)
    # Nothing is known: 1 is a valid count, size and divisor, and 0 and 1 fit nearly any table.
    return np.ones(shape, dtype) if len(shape) == 1 or role.positive else seeded.integers(seed, shape, 2)
