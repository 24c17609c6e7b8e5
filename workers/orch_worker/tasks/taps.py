"""The task `taps`: the results of chosen kernel calls within one inference, and then the model's outputs."""

import base64
from collections import Counter
from pathlib import Path
from typing import Any

import tvm

from orch_worker import sampling
from orch_worker.protocol import FaultError
from orch_worker.runtimes.tvm_vm import LoadedArtifact, load_library
from orch_worker.sampling import Array, Setting
from orch_worker.tasks.profiling import Recorder


def run(files: list[Path], options: dict[str, Any], setting: Setting) -> dict[str, Any]:
    """`files` are an artifact and its feed. Each of the option `calls` is a kernel and which call of it."""
    device, recorder = tvm.cuda() if setting.gpu else tvm.cpu(), Recorder()
    model = LoadedArtifact(
        load_library(files[0], setting), device, sampling.unpack(files[1]), files[0].parent
    )
    model.watch(recorder.__call__)
    model.run()
    outputs, seen = model.copy_out(), Counter[str]()
    wanted, results = list(map(tuple, options["calls"])), dict[tuple[str, int], Array]()
    # The calls are replayed, as nothing can be read while a CUDA graph is captured.
    for call in recorder.calls:
        call()
        if (place := (call.name, seen[call.name])) in wanted:
            device.sync()
            results[place] = call.args[-1].numpy()
        seen[call.name] += 1
    if missing := [name for name, call in wanted if (name, call) not in results]:
        raise FaultError("runtime", f"a call of the kernel {missing[0]} was not seen")
    arrays = [results[place] for place in wanted]
    return {"arrays": base64.b64encode(sampling.pack([*arrays, *outputs])).decode()}
