"""LSTM, GRU and RNN, unrolled. The inputs of all steps go through their weights in one product."""

import functools
from collections.abc import Callable

import numpy as np

from orchestrator.compiler.graph.expansions.loops import MAX_STEPS, TOO_LONG
from orchestrator.compiler.graph.expansions.writer import Forms, Writer
from orchestrator.compiler.graph.ir import require

_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PLAIN = {name.lower(): name for name in ("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh")}


class _Cell:
    """One direction of a layer. A step takes its share of that product, and the states."""

    def __init__(self, w: Writer, direction: int, weights: str, biases: str, peepholes: str) -> None:
        self.w, self.size, usual = w, w.shape(weights)[2], _USUAL[w.proto.op_type]
        named = [each.decode() for each in w.attributes.get("activations", [])][direction * len(usual) :]
        require(_PLAIN.keys() >= {each.lower() for each in named}, "an activation of it has parameters")
        self._activations = [_PLAIN[each.lower()] for each in named or usual]
        self.weights, self.gates = w.op("Transpose", w.op("Gather", weights, direction)), w.shape(weights)[1]
        both = w.op("Gather", biases, direction) if biases else w.tensor(np.zeros(2 * self.gates, w.dtype))
        self.input_bias, self.bias = (w.part(both, 0, at, at + self.gates) for at in (0, self.gates))
        self._peepholes = peepholes and w.op("Gather", peepholes, direction)

    @functools.cached_property
    def _gru_weights(self) -> list[str]:
        spans = (0, 2 * self.size), (2 * self.size, self.gates)
        return [self.w.part(self.weights, 1, *each) for each in spans]

    def _gate(self, x: str, number: int) -> str:
        return self.w.part(x, -1, number * self.size, (number + 1) * self.size)

    def _activated(self, number: int, x: str, clips: bool = True) -> str:
        if clips and (limit := self.w.attributes.get("clip")):
            x = self.w.op("Clip", x, -limit, limit)
        return self.w.op(self._activations[number], x)

    def _from_state(self, hidden: str) -> str:
        return self.w.op("Add", self.w.op("MatMul", hidden, self.weights), self.bias)

    def rnn(self, x: str, hidden: str) -> list[str]:
        return [self._activated(0, self.w.op("Add", self._from_state(hidden), x))]

    def gru(self, x: str, hidden: str) -> list[str]:
        op, after = self.w.op, self.w.attributes.get("linear_before_reset")
        if after:
            state = self._from_state(hidden)
        else:
            state = op(
                "Add", op("MatMul", hidden, self._gru_weights[0]), self.w.part(self.bias, 0, 0, 2 * self.size)
            )
        update, reset = (
            self._activated(0, op("Add", self._gate(state, n), self._gate(x, n))) for n in (0, 1)
        )
        if after:
            new = op("Mul", reset, self._gate(state, 2))
        else:
            new = op(
                "Add", op("MatMul", op("Mul", reset, hidden), self._gru_weights[1]), self._gate(self.bias, 2)
            )
        new = self._activated(1, op("Add", new, self._gate(x, 2)))
        return [op("Add", new, op("Mul", update, op("Sub", hidden, new)))]

    def lstm(self, x: str, hidden: str, cell: str) -> list[str]:
        op, gates = self.w.op, self.w.op("Add", self._from_state(hidden), x)

        def gate(number: int, seen: str) -> str:
            value = self._gate(gates, number)
            if self._peepholes:
                value = op("Add", value, op("Mul", seen, self._gate(self._peepholes, number)))
            return self._activated(0, value)

        enter = gate(0, cell)
        keep = op("Sub", 1.0, enter) if self.w.attributes.get("input_forget") else gate(2, cell)
        cell = op("Add", op("Mul", keep, cell), op("Mul", enter, self._activated(1, self._gate(gates, 3))))
        return [op("Mul", gate(1, cell), self._activated(2, cell, clips=False)), cell]


def _layer(step: Callable[..., list[str]], w: Writer, x: str, inward: str, weights: str, *rest: str) -> None:
    biases, lengths, *initial, peepholes = (*rest, *[""] * 5)[:5]
    batch_first = w.attributes.get("layout", 0)
    steps, batch = w.shape(x)[1::-1] if batch_first else w.shape(x)[:2]
    require(steps <= MAX_STEPS, TOO_LONG)
    if lengths in w.graph.constants and (w.graph.constants[lengths] == steps).all():
        lengths = ""
    outputs, finals = [], []
    for direction in range(w.shape(weights)[0]):
        cell = _Cell(w, direction, weights, biases, peepholes)
        inputs = w.op("MatMul", x, w.op("Transpose", w.op("Gather", inward, direction)))
        inputs, zeros = w.op("Add", inputs, cell.input_bias), w.tensor(np.zeros((batch, cell.size), w.dtype))
        states = [
            w.op("Gather", each, direction, axis=batch_first) if each else zeros
            for each in initial[: 2 if w.proto.op_type == "LSTM" else 1]
        ]
        made, backwards = [""] * steps, direction or w.attributes.get("direction") == "reverse"
        for at in reversed(range(steps)) if backwards else range(steps):
            new = step(cell, w.op("Gather", inputs, at, axis=batch_first), *states)
            made[at] = new[0]
            if lengths:
                running = w.op("Unsqueeze", w.op("Greater", lengths, np.array(at, np.int32)), [1])
                made[at] = w.op("Where", running, new[0], zeros)
                new = [w.op("Where", running, *pair) for pair in zip(new, states, strict=True)]
            states = new
        outputs.append(w.stack(made, batch_first))
        finals.append(states)
    w.give(
        w.stack(outputs, 1 + batch_first), *(w.stack(each, batch_first) for each in zip(*finals, strict=True))
    )


FORMS: Forms = {("", kind): functools.partial(_layer, getattr(_Cell, kind.lower())) for kind in _USUAL}
