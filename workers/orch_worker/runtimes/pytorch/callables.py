"""What the torch baselines call: the user's exported program or our reading of ONNX, compiled or not."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass
from torch.fx.experimental.proxy_tensor import make_fx

from orch_worker.protocol import FaultError
from orch_worker.runtimes.pytorch import patterns
from orch_worker.runtimes.pytorch.graph import Graph
from orch_worker.runtimes.pytorch.program import Placement, Program, folded
from orch_worker.sampling import Setting

Forward = Callable[..., Sequence[Tensor]]


def exported(file: Path, device: str) -> Forward:
    """Load a program that the controller exported at the run's shapes and precision."""
    with file.open("rb") as opened:
        program = move_to_device_pass(torch.export.load(opened), device)
    module: Any = program.module()
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = tensor.data.clone()  # the archive's are not aligned
    module.validate_inputs = False  # the user's own module does not check its inputs at every call
    module._forward_pre_hooks.clear()
    for part in module.modules():  # a block under no_grad or autocast is a graph of its own
        if isinstance(part, torch.fx.GraphModule):
            for node in list(part.graph.nodes):
                if node.target == "_guards_fn" or "_assert_tensor_metadata" in str(node.target):
                    part.graph.erase_node(node)
            part.recompile()
    forward: Forward = module
    return forward


def from_onnx(
    read: Graph, inputs: Sequence[Tensor], place: Placement, traced: bool, outputs: int | None = None
) -> Forward:
    """Run a graph for its first `outputs`. `traced` makes a module, whose weights a compiler can freeze."""
    program = Program(
        replace(patterns.fused(folded(read, inputs, place)), outputs=read.outputs[:outputs]), place
    )

    def forward(*tensors: Tensor) -> list[Tensor]:
        return program(tensors)

    with torch.no_grad():
        return make_fx(forward, pre_dispatch=True)(*inputs) if traced else forward


def compiled(forward: Forward, inputs: Sequence[Tensor], setting: Setting) -> Forward:
    """Compile with frozen weights. A lease's later rounds find the kernels in its cache."""
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=str(setting.cache / "inductor"),
        TRITON_CACHE_DIR=str(setting.cache / "triton"),
        TORCHINDUCTOR_COMPILE_THREADS="1",  # a pool of compilers would stay, and share the cores
    )
    from torch._dynamo.exc import ShortenTraceback, TorchDynamoException
    from torch._inductor import config

    config.freezing = True
    result: Forward = torch.compile(forward, dynamic=False)
    try:
        with torch.inference_mode():
            result(*inputs)
    except TorchDynamoException as error:
        cause = " ".join(str(error).split("\n\n")[0].split())[:200]
        needs = "Triton, a C compiler and a Volta card or later" if setting.gpu else "g++"
        fix = f"it needs {needs}, and Python's headers; or " if isinstance(error, ShortenTraceback) else ""
        raise FaultError("no_runtime", f"torch.compile failed ({cause}); {fix}drop torch-compile") from error
    return result
