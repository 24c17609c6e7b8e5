"""PyTorch's best on one case of `gpu_cases.py`: the module itself, replayed as a CUDA graph.

    python benchmarks/gpu_peer.py FUNCTION PRECISION BATCH

It compiles, prints an empty line, and waits for its input to close, so that many can compile at once and be
timed in turn. Then it prints the median milliseconds without and with torch.compile. In fp16, inputs and
outputs are halves. In fp16 and tf32, images are channels-last.
"""

import contextlib
import os
import statistics
import sys
from collections.abc import Callable

import gpu_models
import torch
from in_turns import holding_the_card
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx


def median_ms(forward: Callable[[torch.Tensor], object], x: torch.Tensor) -> float:
    """Replays are queued, so that no sample holds a launch from idle."""
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        forward(x)
    events = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(150)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in events[50:])


@torch.inference_mode()
def measure(module: torch.nn.Module, x: torch.Tensor) -> None:
    """cuDNN and Triton choose kernels by timing them at the first call, so that call has the card alone."""
    with contextlib.ExitStack() as turn:

        def inductor_then_wait(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> object:
            compiled = compile_fx(graph, inputs)
            turn.enter_context(holding_the_card())
            return compiled

        both = module, torch.compile(module, dynamic=False, fullgraph=True, backend=inductor_then_wait)
        for forward in both[::-1] * 3:
            forward(x)
        torch.cuda.synchronize()
    print(flush=True)
    sys.stdin.read()
    print(*(median_ms(forward, x) for forward in both), flush=True)


def drop_masks(model: torch.nn.Module) -> None:
    """While traced or captured, transformers builds a mask, which rules out the fastest attention kernels.

    For an attention that is registered without a mask it builds none, and passes `is_causal` instead.
    """
    from transformers import AttentionInterface

    AttentionInterface.register("unmasked", AttentionInterface()["sdpa"])
    model.set_attn_implementation("unmasked")


def main(function: str, precision: str, batch: str) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = config.freezing = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    config.compile_threads = 1
    module, example = getattr(gpu_models, function)()
    if isinstance(module, gpu_models.Hidden):
        drop_masks(module.model)
    module, x = module.eval().cuda(), torch.cat([example] * int(batch)).cuda()
    if precision == "fp16":
        module, x = module.half(), x.half() if x.is_floating_point() else x
    if precision != "fp32" and x.ndim == 4:
        module, x = (each.to(memory_format=torch.channels_last) for each in (module, x))
    measure(module, x)
    os._exit(0)  # PyTorch takes seconds to shut down


if __name__ == "__main__":
    main(*sys.argv[1:])
