"""A request's workloads, and its matrix of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orch_worker.cache import Cache
from orchestrator import models
from orchestrator.errors import InputError
from orchestrator.jobs.request import Request
from orchestrator.values import Blob, Cell, Workload, WorkloadFiles

MAX_RUNS = 5000


@dataclass(frozen=True)
class Prepared:
    workload: Workload
    files: WorkloadFiles
    reference_graph: Blob  # as the user wrote it, so that a harmful opset upgrade shows as a mismatch


def prepare_workloads(request: Request, devices: int, cache: Cache) -> list[Prepared]:
    runs = len(request.models) * (len(request.batches) or 1) * devices * len(_variants(request))
    if runs > MAX_RUNS:
        raise InputError(f"this job has {runs} runs, over the limit of {MAX_RUNS}; split it")
    loaded = [models.load_model(spec, cache, name=request.name) for spec in request.models]
    claimed = {name for _, source in loaded for name in models.input_names(source)}
    inputs = Path(request.inputs) if request.inputs else None
    prepared = {}
    for model, source in loaded:
        own = models.input_names(source)
        shapes = {name: shape for name, shape in request.shapes.items() if name in own or name not in claimed}
        for batch in request.batches or (None,):
            workload, files = models.prepare(model, source, cache, batch=batch, shapes=shapes, inputs=inputs)
            prepared[workload] = Prepared(
                workload, files, models.original_graph(source, cache, workload) or files.graph
            )
    return list(prepared.values())


def matrix(request: Request, workloads: Sequence[Prepared], devices: Sequence[str]) -> list[Cell]:
    return [
        Cell(prepared.workload, device, runtime, schedule)
        for prepared in workloads
        for device in devices
        for runtime, schedule in _variants(request)
    ]


def label(cell: Cell) -> str:
    runtime = cell.runtime if cell.schedule in (None, "auto") else f"{cell.runtime}/{cell.schedule}"
    return f"{workload_label(cell.workload)} on {cell.device} ({runtime})"


def workload_label(workload: Workload) -> str:
    return workload.model.name + (f" batch {workload.batch}" if workload.batch != 1 else "")


def _variants(request: Request) -> list[tuple[str, str | None]]:
    return [
        (runtime, schedule)
        for runtime in request.runtimes
        for schedule in (request.schedules if runtime == "tvm" else (None,))
    ]
