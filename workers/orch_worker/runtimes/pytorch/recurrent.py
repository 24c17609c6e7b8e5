"""LSTM, GRU and RNN as torch's own layers, whose weights are put in order once, at load."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from orch_worker.runtimes.pytorch.graph import Node

GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}  # where ONNX has each of torch's


def settled(node: Node, constants: Mapping[str, Tensor], placed: Callable[[Tensor], Tensor]) -> Node:
    """The node with a layer in place of its weights. It reads the sequence and any first states."""
    x, inward, weights, biases, _, *states = (*node.inputs, *[""] * 4)[:7]
    if not constants.keys() >= {inward, weights, biases} - {""}:
        raise NotImplementedError("its weights depend on the inputs")
    parts = {"weight_ih": constants[inward], "weight_hh": constants[weights]}
    if biases:
        parts["bias_ih"], parts["bias_hh"] = constants[biases].chunk(2, 1)
    sides, order = ("", "_reverse")[: len(constants[weights])], list(GATES[node.op])
    more = {"nonlinearity": "relu"} if b"Relu" in node.attributes.get("activations", ()) else {}
    sizes = constants[inward].shape[2], constants[weights].shape[2]
    layer = getattr(nn, node.op)(*sizes, bias=bool(biases), bidirectional=len(sides) == 2, **more)
    for name, both in parts.items():
        for side, value in zip(sides, both, strict=True):
            ordered = placed(value.unflatten(0, (len(order), -1))[order].flatten(0, 1))
            setattr(layer, f"{name}_l0{side}", nn.Parameter(ordered, requires_grad=False))
    layer.flatten_parameters()  # or cuDNN copies them at each call
    attributes = {"layer": layer.eval(), "backwards": node.attributes.get("direction") == "reverse"}
    return Node(node.op, (x, *states), node.outputs, attributes)


def _run(x: Tensor, *states: Tensor | None, layer: Any, backwards: bool) -> tuple[Tensor, ...]:
    first: Any = None
    if given := [each for each in states if each is not None]:
        both = tuple(torch.zeros_like(given[0]) if each is None else each.contiguous() for each in states)
        first = both if layer.mode == "LSTM" else both[0]
    y, last = layer(x.flip(0) if backwards else x, first)
    y = (y.flip(0) if backwards else y).unflatten(2, (-1, layer.hidden_size)).transpose(1, 2)
    return (y, *last) if layer.mode == "LSTM" else (y, last)


OPERATORS = dict.fromkeys(GATES, _run)
