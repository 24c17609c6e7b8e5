"""A decoder in ONNX Runtime, as its own generation loop runs one: the cache is bound, and stays put."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from orch_worker import decoders
from orch_worker.sampling import Array


class BoundDecoder:
    def __init__(self, session: Any, inputs: Sequence[Array], device: str, facts: dict[str, str | bool]):
        self._session, self._binding, self._device = session, session.io_binding(), device
        declared, outputs = {each.name: each for each in session.get_inputs()}, session.get_outputs()
        self._pasts, self._presents = decoders.cache_names(list(declared), [each.name for each in outputs])
        self._logits = outputs[0].name
        self._types = {name: _dtype(each) for name, each in declared.items() if name not in self._pasts}
        self._in_place = session.get_modelmeta().graph_name == decoders.IN_PLACE
        self.facts = {**facts, "cache_in_place": self._in_place}
        batch, room = len(inputs[0]), sum(each.shape[1] for each in inputs) * self._in_place
        self._empty = [
            OrtValue.ortvalue_from_numpy(
                np.zeros((batch, each.shape[1], room, each.shape[3]), _dtype(each)), device
            )
            for each in map(declared.__getitem__, self._pasts)
        ]

    def forward(self, tokens: Array, position: int) -> Array:
        binding = self._binding
        if not (self._in_place and position):
            cache = binding.get_outputs_as_ortvaluevector() if position else ()
            for number, (past, present) in enumerate(zip(self._pasts, self._presents, strict=True)):
                binding.bind_ortvalue_input(
                    past, OrtValue(cache[number]) if position else self._empty[number]
                )
                if self._in_place:
                    binding.bind_ortvalue_output(present, self._empty[number])
        for present in () if self._in_place else self._presents:
            binding.bind_output(present, self._device)
        for name, dtype in self._types.items():
            binding.bind_cpu_input(name, np.asarray(decoders.given(name, tokens, position), dtype))
        binding.bind_output(self._logits)
        self._session.run_with_iobinding(binding)
        logits: Array = binding.get_outputs_as_ortvaluevector()[len(self._presents)].numpy()[:, -1]
        return logits


def _dtype(declared: Any) -> str:
    name = str(declared.type).removeprefix("tensor(").removesuffix(")")
    return "float32" if name == "float" else name
