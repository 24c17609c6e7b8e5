"""A language model's phases over a static cache. As in transformers, only the step is ever compiled."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from orch_worker import decoders, weights
from orch_worker.runtimes.pytorch import callables, graph
from orch_worker.runtimes.pytorch.program import Placement
from orch_worker.sampling import Array, Setting

Capture = Callable[[Callable[[], None]], Callable[[], None]]


@dataclass(frozen=True)
class _Sharing(Placement):
    """Places each matrix of weights once for both phases; for a product, as a Linear layer has it."""

    placed: dict[object, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def constant(self, tensor: Tensor) -> Tensor:
        if tensor.ndim != 2:
            return super().constant(tensor)
        if tensor.stride(0) == 1 and tensor.stride(1) > 1:  # so that tied weights are one tensor
            return self.constant(tensor.T).T
        if (key := (tensor.data_ptr(), tensor.shape, tensor.stride())) not in self.placed:
            self.placed[key] = tensor, super().constant(tensor)
        return self.placed[key][1]


class StaticDecoder:
    def __init__(self, model: Path, place: Placement, setting: Setting, capture: Capture | None) -> None:
        # Under tf32, a placement would copy the cache into the layout of images.
        place, whole = (
            _Sharing(place.device, place.precision if place.half else "fp32"),
            weights.read_graph(model),
        )
        parts, compiles = decoders.phases(whole), setting.runtime == "torch-compile"
        factors = {node.input[1] for node in parts["step"].graph.node if node.op_type == "MatMul"}
        constants = graph.constants_of(whole)
        for name in (name for name in factors & constants.keys() if constants[name].ndim == 2):
            constants[name] = constants[name].T.contiguous().T
        dtype = place.half or torch.float32
        shapes = (decoders.cache_shape(each.name) for each in parts["step"].graph.input[2:])
        cache = [torch.zeros(shape, dtype=dtype, device=place.device) for shape in shapes]
        self._logits: list[Any] = [None] * len(parts)
        self._phases = []
        for number, name in enumerate(decoders.PHASES):
            sizes = ([d.dim_value for d in x.type.tensor_type.shape.dim] for x in parts[name].graph.input[:2])
            inputs = [*(torch.zeros(each, dtype=torch.int64, device=place.device) for each in sizes), *cache]
            traced, read = compiles and name == "step", graph.of_model(parts[name], constants)
            forward = callables.from_onnx(read, inputs, place, traced, outputs=1)
            forward = callables.compiled(forward, inputs, setting) if traced else forward
            launch = functools.partial(self._launch, number, forward, inputs)
            # A CUDA graph holds only addresses, so `launch` is kept for the tensors that it has.
            self._phases.append((inputs[0], inputs[1], capture(launch) if capture else launch, launch))
        self.facts: dict[str, str | bool] = {
            "compiled": compiles,
            "exported_program": False,
            "cache_in_place": True,
        }

    def forward(self, tokens: Array, position: int) -> Array:
        given, at, launch, _ = self._phases[position > 0]
        given.copy_(torch.from_numpy(tokens))
        at.fill_(position)
        launch()
        logits: Array = self._logits[position > 0].cpu().numpy()[:, -1]
        return logits

    def _launch(self, number: int, forward: callables.Forward, inputs: list[Tensor]) -> None:
        with torch.inference_mode():
            (self._logits[number],) = forward(*inputs)
