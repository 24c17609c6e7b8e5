"""Fixes a skeleton's input shapes, checks that the graph can take them, and upgrades its opset."""

import math
from collections.abc import Sequence

import onnx
from onnx import ModelProto

from orchestrator.errors import InputError
from orchestrator.models.graph import graphs, noise, pinned, skeleton
from orchestrator.models.graph.rebatch import FixedBatchError, rebatch
from orchestrator.models.source import Source
from orchestrator.text import listed, one_line, quoted, shape_text
from orchestrator.values import TensorSpec

MAX_TENSOR_VALUES = 2**34


def static_skeleton(source: Source, specs: Sequence[TensorSpec], opset: int = 1) -> ModelProto:
    """The source's graph with these inputs, fresh output shapes and fixed noise, at `opset` or later.

    A graph that ONNX cannot convert keeps its opset: baselines still run it, and TVM's outputs are checked.
    """
    model = skeleton.read(source.skeleton)
    promised = _promised_sizes(model, source, specs)
    ranks = {output.name: len(output.type.tensor_type.shape.dim) for output in model.graph.output}
    _forget_shapes(model)
    # ONNX's inference is stricter than any runtime, so its complaints count only if these shapes cause them.
    trusted = _contradiction(model) is None
    _change_fixed_batch(model, source, specs)
    _set_inputs(model, specs)
    inferred = graphs.known_shapes(model)
    problem = (_contradiction(model) if trusted else None) or _misfit(model, inferred, promised)
    if problem:
        shapes = listed(f"{spec.name}={shape_text(spec.shape)}" for spec in specs)
        raise InputError(
            f"{quoted(source.name)} cannot take {shapes}: {problem}; "
            "use the --batch and --shape that it was exported with, or export it again"
        )
    model = graphs.converted(model, opset)
    graphs.lower_opset(model)
    pinned.pin(model, source.pinned)
    noise.fix(model, inferred)
    _forget_shapes(model)
    for output in model.graph.output:
        shape = inferred.get(output.name, (None,) * ranks.get(output.name, 0) or None)
        if output.type.HasField("tensor_type"):
            output.type.CopyFrom(onnx.helper.make_tensor_type_proto(output.type.tensor_type.elem_type, shape))
    return model


def _forget_shapes(model: ModelProto) -> None:
    for graph in graphs.all_graphs(model.graph):
        del graph.value_info[:]
    for output in model.graph.output:
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")


def _set_inputs(model: ModelProto, specs: Sequence[TensorSpec]) -> None:
    for value, spec in zip(model.graph.input, specs, strict=False):  # large weights follow the real inputs
        value.CopyFrom(
            onnx.helper.make_tensor_value_info(spec.name, value.type.tensor_type.elem_type, spec.shape)
        )


def _change_fixed_batch(model: ModelProto, source: Source, specs: Sequence[TensorSpec]) -> None:
    changes = {
        spec.name: (axis, declared, size)
        for each, spec in zip(source.inputs, specs, strict=True)
        for axis, (declared, size) in enumerate(zip(each.dimensions or (), spec.shape, strict=False))
        if isinstance(declared, int) and declared != size
    }
    if not changes:
        return
    _, old, new = next(iter(changes.values()))
    try:
        if any(axis for axis, _, _ in changes.values()):
            raise FixedBatchError("that batch is not its inputs' first axis")
        _set_inputs(
            model,
            [TensorSpec(s.name, (old, *s.shape[1:]), s.dtype) if s.name in changes else s for s in specs],
        )
        rebatch(model, changes, old, new)
    except FixedBatchError as error:
        raise InputError(
            f"{quoted(source.name)} cannot run at batch {new}: it was exported with a fixed batch of {old}, "
            f"and {error}; use --batch {old}, or export it with a dynamic batch"
        ) from None


def _promised_sizes(model: ModelProto, source: Source, specs: Sequence[TensorSpec]) -> dict[str, int]:
    """The first size of each output whose first dimension has the name of an input's first."""
    sizes = {
        each.dimensions[0]: spec.shape[0]
        for each, spec in zip(source.inputs, specs, strict=True)
        if each.dimensions
    }
    return {
        output.name: sizes[first.dim_param]
        for output in model.graph.output
        for first in output.type.tensor_type.shape.dim[:1]
        if first.dim_param in sizes
    }


def _contradiction(model: ModelProto) -> str | None:
    complaint = graphs.contradiction(model)
    if complaint is None:
        return None
    first = complaint.strip().partition("\n")[0]
    return one_line(first.replace("[ShapeInferenceError]", "").replace("Inference error(s):", ""), 160)


def _misfit(model: ModelProto, shapes: graphs.Shapes, promised: dict[str, int]) -> str | None:
    """A misfit that inference missed. Exports often declare a dynamic batch, yet reshape to a fixed one.

    This cannot see past custom operators or shapes that depend on data.
    """
    counts = {name: math.prod(filter(None, shape)) for name, shape in shapes.items() if all(shape)}
    for node in model.graph.node:
        if node.op_type == "Reshape" and not node.domain:
            before, after = node.input[0], node.output[0]
            if before in counts and counts.get(after, counts[before]) != counts[before]:
                return f"a Reshape turns {shape_text(shapes[before])} into {shape_text(shapes[after])}"
    for name, size in promised.items():
        if size != 1 and shapes.get(name, ())[:1] == (1,):
            return f"its output {quoted(name)} keeps a batch of 1"
    for name, count in counts.items():
        if count > MAX_TENSOR_VALUES:
            return f"its tensor {quoted(name)} would have more than {MAX_TENSOR_VALUES:,} values"
    return None
