"""How much of a torch baseline's time on a card is the launch of its CUDA graph. Needs transformers.

orch waits for each inference, while the plain script of `torch_baselines.py` queues ten. This times both
programs both ways, by the host's clock. Each is prepared in a process of its own, and all at once.
"""

import itertools
import multiprocessing
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

import torch

from benchmarks import torch_models, torch_plain
from orch_worker.runtimes.pytorch import load
from orch_worker.sampling import Setting, time_calls

MODELS, RUNTIMES = ("resnet50", "vit_small", "masked_llama"), ("torch", "torch-compile")
TURNS = 3


def baseline(name: str, runtime: str, folder: Path) -> Callable[..., object]:
    module, inputs = getattr(torch_models, name)()
    torch.export.save(torch.export.export(module, inputs, strict=False), folder / "model.pt2")
    setting = Setting(runtime, threads=1, gpu=True, precision="fp32", cache=folder, program=True)
    loaded: Any = load(folder / "model.pt2", [each.numpy() for each in inputs], setting)
    return lambda replays: ([loaded._step() for _ in range(replays)], torch.cuda.synchronize())


def side(name: str, runtime: str, ours: bool, ready: Any, card: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            compiled = runtime == "torch-compile"
            call = (
                baseline(name, runtime, Path(folder)) if ours else torch_plain.prepared(name, compiled, True)
            )
        finally:
            ready.wait()
        times: dict[int, list[float]] = {1: [], torch_plain.REPLAYS: []}
        for _ in range(TURNS):
            with card:
                for replays, samples in times.items():
                    samples += time_calls(lambda n=replays: call(n), 1, 60 // replays)
            ready.wait(30)
    shown = [f"{statistics.median(each) / n * 1000:.4f} ms, {n} at a time" for n, each in times.items()]
    print(name, runtime, "orch's:" if ours else "plain:", "; ".join(shown), flush=True)


if __name__ == "__main__":
    spawn, cases = multiprocessing.get_context("spawn"), [*itertools.product(MODELS, RUNTIMES, (True, False))]
    shared = spawn.Barrier(len(cases)), spawn.Lock()
    processes = [spawn.Process(target=side, args=(*case, *shared)) for case in cases]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
