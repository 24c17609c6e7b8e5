"""Work other than rounds. Each kind's module has `run(files, options, setting)`, which returns JSON."""

import importlib
from pathlib import Path
from typing import Any

from orch_worker.host import cores
from orch_worker.host.child import Link
from orch_worker.protocol import FaultError, Task
from orch_worker.runtimes import RUNTIMES
from orch_worker.sampling import Setting
from orch_worker.spec import WorkerSpec

KINDS = {
    "profile": "orch_worker.tasks.profiling",
    "taps": "orch_worker.tasks.taps",
    "trials": "orch_worker.tasks.trials",
}


def run(_: Link, spec: WorkerSpec, task: Task, files: list[Path], scratch: Path) -> dict[str, Any]:
    if task.kind not in KINDS:
        raise FaultError("version", f"this worker does not know the task {task.kind}; upgrade it")
    threads = task.threads or spec.threads
    cores.pin(spec.cores[: task.threads])
    importlib.import_module(RUNTIMES["tvm"].module).use_threads(threads)
    setting = Setting("tvm", threads, spec.gpu is not None, task.precision, scratch)
    result: dict[str, Any] = importlib.import_module(KINDS[task.kind]).run(files, task.options, setting)
    return result
