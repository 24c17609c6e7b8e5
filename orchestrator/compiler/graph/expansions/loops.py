"""Loop and Scan, unrolled."""

import itertools

import numpy as np
import onnx

from orchestrator.compiler.graph.expansions.writer import Forms, Writer
from orchestrator.compiler.graph.ir import require

MAX_STEPS = 1024
TOO_LONG = f"it has more than {MAX_STEPS} steps"


def _loop(w: Writer, count: str, condition: str, *states: str) -> None:
    body, unbounded = w.attributes["body"], "the number of its steps depends on the data"
    require(
        count and (not condition or (w.known(condition, "condition").all() and _goes_on(body))), unbounded
    )
    require(
        0 < (steps := w.known(count, "number of steps").item()) <= MAX_STEPS,
        TOO_LONG if steps else "it has no steps",
    )
    carried, scanned = list(states), []
    for step in range(steps):
        _, *results = w.inline(body, [w.tensor(np.array(step)), w.tensor(np.array(True)), *carried], w.opset)
        carried = results[: len(states)]
        scanned.append(results[len(states) :])
    w.give(*carried, *(w.stack(each, 0) for each in zip(*scanned, strict=True)))


def _goes_on(body: onnx.GraphProto) -> bool:
    """Whether the body hands its condition on unchanged."""
    copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
    name = body.output[0].name
    while name in copies:
        name = copies[name]
    return bool(name == body.input[1].name)


def _scan(w: Writer, *inputs: str) -> None:
    require(w.opset >= 9, "it is older than opset 9")
    count = len(inputs) - w.attributes["num_scan_inputs"]
    carried, sequences, scanned = list(inputs[:count]), inputs[count:], []
    axes, backwards, out_axes, prepends = (
        w.attributes.get(f"scan_{name}") or itertools.repeat(0)
        for name in ("input_axes", "input_directions", "output_axes", "output_directions")
    )
    walks = list(zip(sequences, axes, backwards, strict=False))
    require((steps := w.shape(walks[0][0])[walks[0][1]]) <= MAX_STEPS, TOO_LONG)
    for step in range(steps):
        slices = [w.op("Gather", x, steps - 1 - step if back else step, axis=axis) for x, axis, back in walks]
        results = w.inline(w.attributes["body"], [*carried, *slices], w.opset)
        carried = results[:count]
        scanned.append(results[count:])
    outputs = zip(zip(*scanned, strict=True), out_axes, prepends, strict=False)
    w.give(*carried, *(w.stack(parts[:: -1 if back else 1], axis) for parts, axis, back in outputs))


FORMS: Forms = {("", "Loop"): _loop, ("", "Scan"): _scan}
