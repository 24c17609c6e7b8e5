"""Turns a graph into a list of torch calls, with all that does not depend on the inputs done at load."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from orch_worker.protocol import FaultError
from orch_worker.runtimes import torch_coverage
from orch_worker.runtimes.pytorch import recurrent
from orch_worker.runtimes.pytorch.graph import Graph, Node, last_uses
from orch_worker.runtimes.pytorch.operators import OPERATORS, SCALARS, SETTLED, TYPES

_FLOAT32 = 1  # ONNX's code
_HALVES = {"fp16": 10, "bf16": 16}
_ADVICE = "use --runtimes onnxruntime as this model's baseline"


@dataclass(frozen=True)
class Placement:
    device: str
    precision: str = "fp32"

    @property
    def half(self) -> torch.dtype | None:
        return TYPES.get(_HALVES.get(self.precision, 0))

    @property
    def channels_last(self) -> bool:
        """Whether images take the layout that tensor cores read."""
        return self.precision in (*_HALVES, "tf32")

    def inside(self, tensor: Tensor) -> Tensor:
        if not (self.channels_last and tensor.dtype == torch.float32):
            return tensor
        layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
        return tensor.to(self.half or torch.float32, memory_format=layout)

    def constant(self, tensor: Tensor) -> Tensor:
        tensor = tensor.to(self.device)
        if self.half and tensor.dtype == torch.float32:
            # Masks are multiplied by float32's lowest value, and 0 times infinity would be NaN.
            limit = torch.finfo(self.half).max
            tensor = torch.where(tensor.isinf(), tensor, tensor.clamp(-limit, limit))
        return self.inside(tensor)

    def outside(self, tensor: Tensor) -> Tensor:
        if tensor.dtype == self.half:
            return tensor.to(torch.float32, memory_format=torch.contiguous_format)
        return tensor.contiguous()


class Program:
    def __init__(self, graph: Graph, place: Placement) -> None:
        self._inputs, self._outputs, self._place = graph.inputs, graph.outputs, place
        used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
        self._constants: dict[str, Any] = {
            name: place.constant(value) for name, value in graph.constants.items() if name in used
        }
        self._constants[""] = None
        self._steps = [
            (functools.partial(OPERATORS[node.op], **node.attributes), node.inputs, node.outputs, spent)
            for node, spent in zip(graph.nodes, last_uses(graph), strict=True)
        ]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = self._constants.copy()
        values.update(zip(self._inputs, map(self._place.inside, inputs), strict=True))
        for function, reads, writes, spent in self._steps:
            result = function(*[values[name] for name in reads])
            if isinstance(result, tuple):
                values.update(zip(writes, result, strict=False))  # a node may leave outputs out
                values[""] = None
            else:
                values[writes[0]] = result
            for name in spent:
                values.pop(name, None)
        return [self._place.outside(values[name]) for name in self._outputs]


def folded(graph: Graph, inputs: Sequence[Tensor], place: Placement) -> Graph:
    """The graph without its constant nodes and shape arithmetic. It runs once, to learn each shape."""
    if unknown := torch_coverage.lacking((node.op, node.inputs, node.attributes) for node in graph.nodes):
        raise FaultError("unsupported", f"the torch baselines lack {', '.join(unknown)}; {_ADVICE}")
    constants, kept = dict(graph.constants), []
    values = dict(zip(graph.inputs, map(place.inside, inputs), strict=True))
    shapes = {name: tuple(value.shape) for name, value in {**constants, **values}.items()}
    needed = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    for written, spent in zip(graph.nodes, last_uses(graph), strict=True):
        node = _settled(written, constants)
        varies = any(name in values for name in node.inputs)
        if node.op in recurrent.GATES:
            try:
                node = recurrent.settled(node, constants, (place if varies else Placement("cpu")).constant)
            except NotImplementedError as error:
                raise _cannot(node, str(error)) from error
        if node.op in ("Shape", "Size") or not varies:
            results = _evaluate(node, [values.get(name, constants.get(name)) for name in node.inputs], needed)
            constants.update(results)
        else:
            if place.half and node.op == "Cast" and node.attributes["to"] == _FLOAT32:
                node = dataclasses.replace(node, attributes={"to": _HALVES[place.precision]})
            operands = [
                place.constant(constants[n]) if n in constants else values.get(n) for n in node.inputs
            ]
            results = _evaluate(node, operands, needed)
            values.update(results)
            kept.append(node)
        shapes.update({name: tuple(value.shape) for name, value in results.items()})
        for name in spent:
            values.pop(name, None)
    return Graph(tuple(kept), graph.inputs, graph.outputs, constants, shapes)


def _settled(node: Node, constants: Mapping[str, Tensor]) -> Node:
    attributes, inputs = dict(node.attributes), node.inputs
    if node.op == "Split":
        attributes["num_outputs"] = len(node.outputs)
    elif node.op == "Resize" and len(inputs) == 2:  # opset 10
        inputs = (inputs[0], "", inputs[1])
        attributes.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    elif node.op in ("Gather", "Pow") and inputs[1] in constants and constants[inputs[1]].ndim == 0:
        # Indexing by a scalar on the card waits for the card, which a CUDA graph forbids.
        attributes["indices" if node.op == "Gather" else "exponent"] = constants[inputs[1]].item()
        inputs = inputs[:1]
    elif node.op in ("Range", "ConstantOfShape") and not constants.keys() >= set(inputs):
        raise _cannot(node, "its size depends on the inputs' values")
    if node.op in SETTLED:
        for keyword, name in zip(SETTLED[node.op], inputs[1:], strict=False):
            if name in constants:
                numbers = constants[name].flatten().tolist()
                attributes[keyword] = numbers[0] if keyword in SCALARS else numbers
            elif name:
                raise _cannot(node, f"the inputs' values decide its {keyword}")
        inputs = inputs[:1]
    return Node(node.op, inputs, node.outputs, attributes)


def _evaluate(node: Node, operands: Sequence[Tensor | None], needed: set[str]) -> dict[str, Tensor]:
    try:
        result = OPERATORS[node.op](*operands, **node.attributes)
    except (NotImplementedError, TypeError, KeyError) as error:
        raise _cannot(node, str(error).partition("\n")[0]) from error
    results = result if isinstance(result, tuple) else (result,)
    pairs = zip(node.outputs, results, strict=False)
    found = {name: each for name, each in pairs if name and each is not None}
    if needed.intersection(node.outputs) - {"", *found}:
        raise _cannot(node, "only its first output is supported")
    return found


def _cannot(node: Node, why: str) -> FaultError:
    return FaultError(
        "unsupported", f"the torch baselines cannot run this model's {node.op} ({why}); {_ADVICE}"
    )
