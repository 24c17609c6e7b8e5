"""If and Loop where the data decide, and values that were fixed at what they are for the given inputs."""

import numpy as np
import onnx

from orchestrator.compiler.graph.dynamic.padding import fitted
from orchestrator.compiler.graph.dynamic.sizes import Dim, Padded, Sizer, bounds, room, sized
from orchestrator.compiler.graph.expansions import loops
from orchestrator.compiler.graph.expansions.writer import Writer
from orchestrator.compiler.graph.ir import require
from orchestrator.text import node_text, one_line
from orchestrator.values import PINNED, STEPS

_AGAIN = "and these inputs give another; build or submit the model with them as --inputs"


def branch(s: Sizer, condition: Padded) -> list[Padded]:
    """Both branches run, and the condition picks their results."""
    proto, opset, idle, sides = s.proto, s.opset, s.idle, []
    taken = s.op("Reshape", condition, [])
    for name, skipped in (("then_branch", s.op("Not", taken)), ("else_branch", taken)):
        results = (w := Writer(s.graph, proto, opset)).inline(w.attributes[name], [], opset)
        s.idle = s.op("Or", idle, skipped) if idle else skipped
        s.load(w.nodes)
        s.proto, s.opset, s.idle = proto, opset, idle
        sides.append([*map(s.get, results)])

    def either(a: Dim, b: Dim) -> Dim:
        ends = (*bounds(a), *bounds(b))
        return a if a == b else sized(s.op("Where", taken, a, b), min(ends), max(ends))

    chosen = []
    for yes, no in zip(*sides, strict=True):
        require(len(yes.dims) == len(no.dims), "the data pick its branch, and the branches differ in rank")
        dims = tuple(map(either, yes.dims, no.dims))
        chosen.append(Padded(s.op("Where", taken, *(fitted(s, x, room(*dims)) for x in (yes, no))), dims))
    return chosen


def loop(s: Sizer) -> None:
    """Unroll it. If its steps were counted on the given inputs, a run checks before each that it is due."""
    proto, opset = s.proto, s.opset
    w, (limit, condition, *states) = Writer(s.graph, proto, opset), proto.input
    if (counted := s.graph.number(proto.output[0] + STEPS + PINNED)) is None:
        loops.FORMS["", "Loop"](w, *proto.input)
        return s.load(w.nodes)
    require((steps := int(counted)) <= loops.MAX_STEPS, loops.TOO_LONG)
    require(steps or len(states) == len(proto.output), "it has no steps")
    going, scanned = condition or s.op("Identity", np.array(True)), list[list[str]]()
    for step in range(steps + 1):
        due = s.op("And", going, s.op("Less", step, limit)) if limit else going
        message = f"{node_text(proto)} was compiled for {steps} as its number of steps, {_AGAIN}"
        s.guard(s.op("Equal", due, np.array(step < steps)), message)
        if step < steps:
            given = [w.tensor(np.array(step)), w.tensor(np.array(True)), *states]
            verdict, *results = w.inline(w.attributes["body"], given, opset)
            going = verdict if condition else going  # without one at the start, ONNX ignores the body's
            states, scanned = results[: len(states)], [*scanned, results[len(states) :]]
            s.load(w.nodes)
            s.proto, s.opset, w.nodes = proto, opset, []
    w.give(*(w.op("Identity", each) for each in states), *(w.stack(e, 0) for e in zip(*scanned, strict=True)))
    return s.load(w.nodes)


def fix(s: Sizer, names: list[str]) -> None:
    """Compute these outputs of the node and check them, but go on with the constants."""
    proto, computed = s.proto, {name: s.fresh() for name in names}
    copy = onnx.NodeProto.FromString(proto.SerializeToString())
    copy.output[:] = [computed.get(name, name) for name in proto.output]
    s.load([(copy, s.opset)])
    s.proto = proto
    for name, actual in computed.items():
        value = s.graph.constants[s.graph.constant(s.graph.constants[name + PINNED], name)]
        require(not s.get(actual).varying, "it sets the rank of another tensor by the data")
        shown = one_line(value.tolist(), 40)
        s.guard(
            s.op("Equal", actual, value), f"{node_text(proto)} was compiled for the value {shown}, {_AGAIN}"
        )
