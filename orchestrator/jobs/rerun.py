"""The request that measures a stored run's cell again."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orch_worker.host.cache import Cache
from orchestrator import models
from orchestrator.deploy.workload import load_library
from orchestrator.engine.session import Session
from orchestrator.errors import InputError
from orchestrator.home import Place
from orchestrator.jobs.resume import changed_samples, no_config
from orchestrator.models import specs
from orchestrator.request import Request
from orchestrator.values import PREBUILT, Job, Run, Workload, as_stored, fleet_name, threads_of


def config_of(job: Job) -> Place:
    """The job's own fleet file. An imported job's may not be here, and then the usual one serves."""
    file = job.request.get("config")
    if not isinstance(file, str):
        return no_config()
    return file if Path(file).exists() else None


def plan_rerun(run: Run, job: Job, config: Place) -> tuple[Request, str | None]:
    """The request, and what has changed in the files that it reads.

    It has none of the run's tags: a later measurement must not slip into a baseline named by one.
    """
    then = run.cell.workload
    with Session(config, None, [fleet_name(run.cell)]) as session:
        try:
            options = [
                (request, session.prepare(request)[0])
                for request in _requests(run, Request.from_json(job.request), session.cache)
            ]
        except InputError as error:
            raise InputError(f"cannot rerun run {run.id}: {error}") from error
    request, now = max(options, key=lambda option: _likeness(then, option[1].workload))
    change = what_changed(then, now.workload) or changed_samples(job, [now])
    return request, change and f"{change} since run {run.id}, so this is not the same measurement"


def what_changed(then: Workload, now: Workload) -> str | None:
    if then.model.graph_hash != now.model.graph_hash:
        return f"the graph of {then.model.source} has changed"
    if then.model.weights_hash != now.model.weights_hash:
        return f"the weights of {then.model.source} have changed"
    return None if all(_likeness(then, now)[1:]) else f"the inputs of {then.model.name} have changed"


def _likeness(then: Workload, now: Workload) -> tuple[bool, ...]:
    return (
        then.model == now.model,
        then.batch == now.batch,
        then.inputs == now.inputs,
        then.inputs_hash == now.inputs_hash,
    )


def _requests(run: Run, stored: Request, cache: Cache) -> Iterator[Request]:
    """A request for each of the job's entries that may be this run's: a suite can repeat a model."""
    cell, workload, model = run.cell, run.cell.workload, run.cell.workload.model
    entries, traffic = stored.checked().all_entries(), workload.traffic
    paths = (os.path.realpath(entry.model) for entry in entries)
    source = next((path for path in paths if as_stored(path) == model.source), model.source)
    library = load_library(source, cache, model.name)
    matching = [
        entry
        for entry in entries
        if source in (entry.model.strip().lower(), entry.model, os.path.realpath(entry.model))
        and entry.name in (None, model.name)
        and workload.batch in (entry.batches or [workload.batch])
    ]
    for entry in matching or entries:  # a link to the file may lead elsewhere by now
        pretrained = bool(entry.pretrained) and specs.names_no_file(source)
        loaded = library or models.load_model(
            source,
            cache,
            name=model.name,
            pretrained=pretrained,
            shapes={**stored.shapes, **entry.shapes},
        )
        own = models.input_names(loaded[1])
        shapes = {name: shape for name, shape in stored.shapes.items() if name in own}
        request = replace(
            stored,
            models=(source,),
            entries=(),
            prompt_tokens=(workload.tokens or ())[:1],
            rates=(traffic.rate_per_s,) if traffic and traffic.rate_per_s else (),
            streams=(traffic.streams,) if traffic else (),
            against=None,
            against_runs=(),
            threshold=None,
            name=model.name,
            batches=(workload.batch,) if entry.batches else (),
            shapes={**shapes, **entry.shapes},
            inputs=entry.inputs,
            pretrained=pretrained,
            labels=entry.labels,
            tuning_log=stored.tuning_log if cell.schedule == "auto" else None,
            precisions=(workload.precision,),
            own_precision=False,
            # Its samples also give any precision's fidelity, and are kept out of the dataset.
            calibration=stored.calibration if workload.precision != "fp32" or stored.dataset else None,
            devices=(fleet_name(cell),),
            threads=tuple(filter(None, [threads_of(cell)])),
            runtimes=(cell.runtime,),
            schedules=("auto" if cell.schedule in (None, PREBUILT) else str(cell.schedule),),
            tags={"rerun_of": str(run.id)},
        )
        yield from (replace(request, sweeps=point) for point in entry.points(own))
