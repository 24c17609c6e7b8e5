"""The plain script of `torch_baselines.py`: a module of `torch_models.py`, timed as its owner would."""

import functools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

from orch_worker.host import cores

REPLAYS = 10  # of a CUDA graph between two waits for the card, as torch.utils.benchmark times blocks of calls
WARM_UP_S, SAMPLE_S = 0.125, 0.25  # as in a round


@functools.cache
def prepared(name: str, compiled: bool, on_gpu: bool) -> Callable[..., object]:
    """A call of the module, on one thread or as a CUDA graph without TF32."""
    import torch
    import torch._inductor.config

    from benchmarks import torch_models

    torch.set_num_threads(1)
    torch._inductor.config.freezing, torch._inductor.config.compile_threads = True, 1
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    module, inputs = getattr(torch_models, name)()
    if on_gpu:
        module, inputs = module.cuda(), [each.cuda() for each in inputs]
    forward = torch.compile(module) if compiled else module
    with torch.inference_mode():
        for _ in range(3):
            forward(*inputs)
        if not on_gpu:
            return torch.inference_mode()(lambda: forward(*inputs))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            forward(*inputs)
    held = (module, forward, inputs)  # the graph has only their addresses
    return lambda replays=REPLAYS: ([graph.replay() for _ in range(replays)], torch.cuda.synchronize(), held)


def plain_ms(name: str, compiled: bool, on_gpu: bool, cpus: list[int]) -> float:
    cores.pin(cpus)
    call = prepared(name, compiled, on_gpu)
    for seconds, fewest in ((WARM_UP_S, 1), (SAMPLE_S, 3)):
        samples, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(samples) < fewest:
            call()
            samples.append((time.perf_counter() - start) * 1000)
    return statistics.median(samples) / (REPLAYS if on_gpu else 1)


@functools.cache
def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def prepare(name: str, compiled: bool, on_gpu: bool) -> None:
    """Compile before the lease, which a worker ends if it is silent for so long."""
    _process().submit(plain_ms, name, compiled, on_gpu, cores.usable()).result()


def in_own_process(name: str, on_gpu: bool, _remote: Any, state: Any) -> float:
    """A rival for `in_turns`, on the run's own core."""
    compiled, cpus = state.ready.cell.runtime != "torch", state.worker.hardware["cores"]
    return _process().submit(plain_ms, name, compiled, on_gpu, cpus).result()
