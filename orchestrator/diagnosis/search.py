"""Bisects a model for the first node that diverges, and then finds the fewest nodes that show it.

Each trial is a whole model, built as any other, so that a fault of fused nodes stays in sight.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx import ModelProto, NodeProto

from orch_worker.sampling import Array
from orchestrator.measure.check import failure_of
from orchestrator.models.graph.parts import Parts, declared
from orchestrator.values import Check

_MAX_UNTRIED = 6
_DEPTHS = (0, 1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Part:
    model: ModelProto
    values: Mapping[str, Array]  # of its inputs, and perhaps of other tensors

    @property
    def feed(self) -> list[Array]:
        return [self.values[each.name] for each in self.model.graph.input]


class Trials(Protocol):
    """Each method gives None for a part that cannot be run."""

    def check(self, part: Part) -> Check | None: ...
    def reference(self, part: Part) -> Sequence[Array] | None: ...


@dataclass(frozen=True)
class Mismatch:
    part: Part
    tensor: str
    reason: str  # ends a sentence about the tensor
    check: Check


@dataclass(frozen=True)
class Finding:
    whole: Mismatch
    first: Mismatch  # of the shortest start of the model that has one
    smallest: Mismatch
    place: int
    node: NodeProto
    untried: int  # how many nodes before it could not be tried, and so may diverge too


def locate(whole: Part, trials: Trials) -> Finding | None:
    """None if the whole model agrees with the reference."""
    if not (of_whole := _mismatch(whole, trials.check(whole))):
        return None
    parts, first, untried = Parts(whole.model), of_whole, set[int]()
    right, wrong = 0, len(parts.steps)
    while len(untried) < _MAX_UNTRIED and (counts := sorted(set(range(right + 1, wrong)) - untried)):
        count = counts[len(counts) // 2]
        start = Part(parts.cut(parts.steps, parts.live_after(count), whole.values), whole.values)
        if not (check := trials.check(start)):
            untried.add(count)
        elif found := _mismatch(start, check):
            wrong, first = count, found
        else:
            right = count
    smallest = _smallest(parts, whole, first.tensor, trials) or first
    outputs = smallest.part.model.graph.output
    for output, like in zip(outputs, trials.reference(smallest.part) or (), strict=False):
        output.CopyFrom(declared(output.name, like))  # as ONNX's checker demands
    return Finding(of_whole, first, smallest, *parts.maker(first.tensor), wrong - right - 1)


def _smallest(parts: Parts, whole: Part, tensor: str, trials: Trials) -> Mismatch | None:
    """The node alone on the reference's inputs, or with as many before it as its mismatch needs."""
    for steps in dict.fromkeys(frozenset(parts.leading_to(tensor, depth)) for depth in _DEPTHS):
        part = _fed(parts, whole, steps, tensor, trials)
        if part and (found := _mismatch(part, trials.check(part))):
            return found
    return None


def _fed(parts: Parts, whole: Part, steps: Collection[int], tensor: str, trials: Trials) -> Part | None:
    values = dict(whole.values)
    if inner := [name for name in parts.needs(steps, [tensor]) if name not in values]:
        arrays = trials.reference(Part(parts.cut(parts.steps, inner, values), values))
        if arrays is None:
            return None
        values.update(zip(inner, arrays, strict=True))
    return Part(parts.cut(steps, [tensor], values), values)


def _mismatch(part: Part, check: Check | None) -> Mismatch | None:
    if not (check and (failure := failure_of(check))):
        return None
    subject, reason = failure
    tensor = subject if isinstance(subject, str) else part.model.graph.output[subject].name
    return Mismatch(part, tensor, reason, check)
