"""A request's workloads, and its matrix of cells."""

import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orch_worker.host.cache import Cache
from orch_worker.runtimes import RUNTIMES
from orchestrator import models
from orchestrator.deploy.prebuilt import Library
from orchestrator.deploy.workload import check_options, load_library, prepare_library
from orchestrator.engine.generation import generations
from orchestrator.engine.precisions import at_precisions
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.pretrained import check_labels, check_pretrained, label_warnings, labels_of, resolved
from orchestrator.errors import InputError, suggestion
from orchestrator.models import specs
from orchestrator.models.inputs.dimensions import Swept, find_batch, named_places
from orchestrator.models.inputs.images import image_warnings
from orchestrator.models.source import Shape, Source
from orchestrator.request import ALL, ModelEntry, Request
from orchestrator.text import listed, quoted
from orchestrator.values import Cell, Model, Workload, with_threads

MAX_RUNS = 5000


def prepare_workloads(request: Request, devices: int, cache: Cache) -> list[Prepared]:
    entries = request.all_entries()
    runs = (
        sum(math.prod(map(len, entry.sweeps.values())) * (len(entry.batches) or 1) for entry in entries)
        * devices
        * len(_variants(request, RUNTIMES if ALL in request.runtimes else request.runtimes))
    )
    runs *= (len(request.precisions) or 1) * (len(request.threads) or 1) * (len(request.prompt_tokens) or 1)
    runs *= len(request.traffics) or 1
    if runs > MAX_RUNS:
        raise InputError(f"this job has {runs} runs, over the limit of {MAX_RUNS}; split it")
    loaded = _load(request, entries, cache)
    check_pretrained(entries)
    check_options(request, [source for _, source in loaded])
    claimed = {name for _, source in loaded for name in models.input_names(source)}
    prepared = dict[Workload, Prepared]()
    for entry, model, source, point in _swept(entries, loaded):
        if request.new_tokens:
            prepared |= {each.workload: each for each in generations(request, entry, model, source, cache)}
            continue
        labels = labels_of(entry)
        inputs = Path(entry.inputs) if entry.inputs else None
        own = models.input_names(source)
        shapes = {name: shape for name, shape in request.shapes.items() if name in own or name not in claimed}
        shapes |= {**entry.shapes, **point}
        if isinstance(source, Library):
            for workload, files, prebuilt in prepare_library(model, source, cache, entry, shapes):
                prepared[workload] = Prepared(
                    workload, files, files.graph, prebuilt, entry, labels, prebuilt.warnings
                )
            continue
        for batch in entry.batches or (None,):
            workload, files = models.prepare(model, source, cache, batch=batch, shapes=shapes, inputs=inputs)
            pinned = models.with_pinned_inputs(source, workload, files.feed)
            pinned = models.with_observed_values(pinned, workload, files.feed, cache)
            files = replace(files, graph=models.graph_of(pinned, cache, workload.inputs))
            if labels:
                check_labels(labels, source, workload)
            guessed = image_warnings(inputs, model, source, shapes) if inputs else ()
            warnings = (*pinned.warnings, *guessed, *label_warnings(entry, source))
            fixed = models.noise_warnings(source, workload)  # its own framework would still draw noise
            original = models.original_graph(pinned, cache, workload) or files.graph
            about = resolved(entry, model), labels, warnings + fixed, None if fixed else source.native
            base = Prepared(workload, files, original, None, *about, source=pinned)
            prepared |= {each.workload: each for each in at_precisions(base, request, cache)}
    _check_readers(request, list(prepared.values()))
    return [
        replace(each, workload=replace(each.workload, traffic=traffic))
        for each in prepared.values()
        for traffic in request.traffics
    ] or list(prepared.values())


def _swept(
    entries: Sequence[ModelEntry], loaded: Sequence[tuple[Model, Source]]
) -> Iterator[tuple[ModelEntry, Model, Source, dict[str, Shape]]]:
    """Each entry at each point of its sweeps. A model is not swept over a dimension that only others have."""
    known = [name for _, source in loaded for name in named_places(source.inputs)]
    for entry, (model, source) in zip(entries, loaded, strict=True):
        own = named_places(source.inputs)
        for name in entry.sweeps:
            if name not in known:
                fix = f"it takes {listed(dict.fromkeys(known))}" if known else "export the model with one"
                raise InputError(
                    f"--sweep finds no dynamic dimension named {quoted(name)}{suggestion(name, known)}; {fix}"
                )
            if entry.batches and name in own and own[name][0] in find_batch(source.inputs, {}):
                raise InputError(f"--sweep {quoted(name)} and --batch both set the batch; drop one")
        for point in entry.points(own):
            yield entry, model, source, {name: Swept(shape) for name, shape in point.items()}


def _load(request: Request, entries: Sequence[ModelEntry], cache: Cache) -> list[tuple[Model, Source]]:
    """Each entry's model. Entries that ask for the same one share it."""

    @functools.cache
    def load(spec: str, name: str | None, pretrained: bool, /, **shapes: Shape) -> tuple[Model, Source]:
        return load_library(spec, cache, name) or models.load_model(
            spec, cache, name=name, pretrained=pretrained, shapes=shapes
        )

    return [
        load(each.model, each.name, bool(each.pretrained), **{**request.shapes, **each.shapes})
        for each in entries
    ]


def anchored(request: Request, folder: Path) -> Request:
    """The request with its relative paths taken from `folder`, so that it means the same anywhere."""

    def model(spec: str) -> str:
        if specs.names_no_file(spec):
            return spec
        if function := specs.split_function(spec):
            return f"{path_from(folder, function[0])}:{function[1]}"
        path = path_from(folder, spec)
        file_like = "/" in spec or Path(spec).suffix or os.path.lexists(path) or os.path.lexists(spec)
        # A mistyped name stays a name, to be answered with the built-in that it resembles.
        return path if file_like else spec

    def inputs(path: str | None) -> str | None:
        return path and path_from(folder, path)

    entries = (
        replace(each, model=model(each.model), inputs=inputs(each.inputs), labels=inputs(each.labels))
        for each in request.entries
    )
    return replace(
        request,
        models=tuple(map(model, request.models)),
        against=request.against if request.against_runs else request.against and model(request.against),
        inputs=inputs(request.inputs),
        labels=inputs(request.labels),
        tuning_log=inputs(request.tuning_log),
        calibration=inputs(request.calibration),
        dataset=inputs(request.dataset),
        entries=tuple(entries),
    )


def path_from(folder: Path, given: str) -> str:
    path = folder / os.path.expanduser(given)  # noqa: PTH111 - Path's raises on an unknown user
    if ".." in path.parts and "\0" not in given:  # `folder` may be gone by the time of a resume
        path = path.parent.resolve() / path.name
    return str(path)


def matrix(
    request: Request, workloads: Sequence[Prepared], runtimes: Mapping[str, Sequence[str]]
) -> list[Cell]:
    """The cells of these workloads, given each device's runtimes."""
    return [
        Cell(prepared.workload, with_threads(device, threads), runtime, schedule)
        for prepared in workloads
        for device, its_own in runtimes.items()
        if prepared.device in (None, device)
        for threads in request.threads or (None,)
        for runtime, schedule in (
            [("tvm", prepared.schedule)] if prepared.prebuilt else _variants(request, its_own)
        )
        if prepared.runs_on(runtime)
    ]


def _variants(request: Request, runtimes: Iterable[str]) -> list[tuple[str, str | None]]:
    return [
        (runtime, schedule)
        for runtime in runtimes
        for schedule in (request.schedules if runtime == "tvm" else (None,))
    ]


def _check_readers(request: Request, prepared: Sequence[Prepared]) -> None:
    """Refuse a runtime that can read none of the models. It skips those that it cannot."""
    for name in (name for name in request.runtimes if name != ALL and not RUNTIMES[name].reads_onnx):
        if not any(each.is_native_to(name) for each in prepared):
            raise InputError(
                f"{name} runs only .{RUNTIMES[name].format} files; give one, or drop it from --runtimes"
            )
