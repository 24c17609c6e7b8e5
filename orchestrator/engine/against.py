"""The old workloads of `orch submit NEW --against OLD`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orch_worker.host.cache import Cache
from orch_worker.sampling import unpack
from orchestrator.deploy import recognize
from orchestrator.deploy.prebuilt import Prebuilt
from orchestrator.engine import libraries
from orchestrator.engine.plan import prepare_workloads
from orchestrator.engine.prepared import Prepared
from orchestrator.errors import InputError
from orchestrator.models import specs
from orchestrator.models.graph.pinned import MAX_VALUES
from orchestrator.models.memo import blob_of
from orchestrator.request import Request
from orchestrator.text import listed
from orchestrator.values import (
    PREBUILT,
    Artifact,
    Blob,
    Cell,
    Run,
    Workload,
    WorkloadFiles,
    fleet_name,
    is_old,
    likeness,
    size_of,
)

_FIXED = "fixed_inputs"  # the warning of an artifact that has some inputs compiled in


def from_model(request: Request, new: Sequence[Prepared], cache: Cache) -> list[Prepared]:
    """Prepare an old model or library with the new one's options."""
    spec, entries = str(request.against), request.all_entries()
    pretrained = bool(entries[0].pretrained) and specs.names_no_file(spec)
    old = tuple(replace(each, model=spec, name=None, pretrained=pretrained) for each in entries)
    request = replace(request, models=(), entries=old, name=None)
    if recognize.find(spec):  # the options of a build are for the new one alone
        request = Request(entries=old, shapes=request.shapes)
    try:
        found = [_as_old(each, "old") for each in prepare_workloads(request, 1, cache)]
    except InputError as error:
        raise InputError(f"--against: {error}") from error
    if new[0].prebuilt and not entries[0].inputs:
        found = _fed_by_folder(request, found, new[0], cache) or found
    return _matched(found, new, spec)


def _fed_by_folder(request: Request, old: Sequence[Prepared], new: Prepared, cache: Cache) -> list[Prepared]:
    """Prepare an old model again, on the values that a new folder brings. Empty if it need not, or cannot."""
    first = old[0].workload
    other_values = _take_the_same(first, new.workload) and first.inputs_hash != new.workload.inputs_hash
    if other_values and not old[0].prebuilt:
        entries = tuple(replace(each, inputs=str(new.files.feed.path)) for each in request.entries)
        with contextlib.suppress(InputError):
            again = prepare_workloads(replace(request, entries=entries), 1, cache)
            return [_as_old(each, "old") for each in again]
    return []


def from_runs(
    ref: str, runs: Sequence[Run], new: Sequence[Prepared], wanted: Sequence[Cell], cache: Cache
) -> list[Prepared]:
    """Take from the cache the artifact of the newest stored run that is most like each `wanted` cell.

    Nothing is built, as today's compiler may differ.
    """
    if any(cell.workload.tokens for cell in (*wanted, *(run.cell for run in runs))):
        raise InputError(
            "a stored generation is not run again; give --against the old model, or use orch gate"
        )
    runs = [replace(run, cell=_back_to_back(run.cell)) for run in runs]
    devices = dict.fromkeys(map(fleet_name, wanted))
    runs = [run for run in runs if run.outcome.status == "ok" and run.outcome.artifact]
    runs = [run for run in runs if not is_old(run)] or runs
    namesakes = [run for run in runs if run.cell.workload.model.name == new[0].workload.model.name]
    runs = [run for run in namesakes or runs if fleet_name(run.cell) in devices]
    if not runs:
        raise InputError(f"{ref} has no ok tvm run on {', '.join(devices)}; see its runs with: orch history")
    if len(names := {run.cell.workload.model.name for run in runs}) > 1:
        raise InputError(f"{ref} has several models ({', '.join(sorted(names))}); give --against a run's id")
    chosen: dict[int, Run] = {}
    for cell in wanted:
        if alike := [run for run in runs if _place(run.cell) == _place(cell)]:
            best = max(alike, key=lambda run: (*likeness(run.cell, cell), run.created_at, -run.id))
            chosen[best.id] = best
    return _matched([_stored(run, cache) for run in chosen.values()], new, ref)


def _back_to_back(cell: Cell) -> Cell:
    return replace(cell, workload=replace(cell.workload, traffic=None))


def _place(cell: Cell) -> object:
    return fleet_name(cell), size_of(cell.workload)


def library_of(artifact: Artifact, cache: Cache) -> Blob | None:
    """A stored run's library, whether it was built here or submitted as it is."""
    return libraries.find(cache, artifact.sha256) or cached(cache, "", artifact.sha256, artifact.size)


def cached(cache: Cache, suffix: str, sha256: str, size: int | None = None) -> Blob | None:
    """The cache's entry with this content, under whichever name."""
    for entry, its_size in cache.listing(suffix):
        if size in (None, its_size) and (blob := blob_of(cache, entry.name, sha256)):
            return blob
    return None


def _stored(run: Run, cache: Cache) -> Prepared:
    workload, artifact = run.cell.workload, run.outcome.artifact
    assert artifact
    library, feed = (
        library_of(artifact, cache),
        cached(cache, ".npz", workload.inputs_hash),
    )
    if not (library and feed):
        raise InputError(
            f"this machine's cache lacks the {'inputs' if library else 'artifact'} of run {run.id}; give "
            "--against the old model, or a folder from orch build --out"
        )
    prebuilt = Prebuilt(
        replace(artifact, cached=True),
        None,
        f"run {run.id} kept no reference, and its own check was {run.outcome.check.status}",
    )
    prepared = Prepared(
        workload,
        WorkloadFiles(library, feed),
        library,
        prebuilt,
        warnings=tuple(each for each in run.outcome.warnings if each.code == _FIXED),
        device=fleet_name(run.cell),
        schedule=run.cell.schedule or PREBUILT,
    )
    return _as_old(prepared, f"run {run.id}")


def _as_old(prepared: Prepared, mark: str) -> Prepared:
    """Rename it, so that its runs are never taken for the new model's, here or in the history."""
    model = replace(prepared.workload.model, name=f"{prepared.workload.model.name} ({mark})")
    return replace(prepared, workload=replace(prepared.workload, model=model), entry=None, old=True)


def _matched(old: Sequence[Prepared], new: Sequence[Prepared], name: str) -> list[Prepared]:
    if found := [each for each in old if size_of(each.workload) in (size_of(one.workload) for one in new)]:
        return [_fed_alike(each, new, name) for each in found]
    batch, precision = new[0].workload.batch, new[0].workload.precision
    raise InputError(
        f"{name} has nothing at batch {batch} in {precision}; give its own --batch and --precision"
    )


def _fed_alike(old: Prepared, new: Sequence[Prepared], name: str) -> Prepared:
    """Give an old library the new side's input values, since a model's time may depend on them.

    Another graph keeps its own if their integers differ and the user chose none: they may overrun its tables.
    """
    twin = next((each for each in new if _take_the_same(old.workload, each.workload)), None)
    if not (old.prebuilt and twin) or twin.workload.inputs_hash == old.workload.inputs_hash:
        return old
    both = zip(twin.workload.inputs, unpack(old.files.feed.path), unpack(twin.files.feed.path), strict=True)
    changed = {spec.name: ours for spec, theirs, ours in both if not np.array_equal(theirs, ours)}
    same_graph = old.workload.model.graph_hash == twin.workload.model.graph_hash
    if any(each.code == _FIXED for each in old.warnings):
        small = [each for each, values in changed.items() if values.size <= MAX_VALUES]
        fixed = twin.source.pinned if same_graph and twin.source else small
        if stuck := [each for each in small if each in fixed]:
            raise InputError(
                f"{name} was compiled for fixed inputs, and cannot take the new model's {listed(stuck)}; "
                "give the --inputs that it was built with, or give --against the old model"
            )
    chosen = twin.entry and twin.entry.inputs
    if not (same_graph or chosen) and any(values.dtype.kind in "iu" for values in changed.values()):
        return old
    prebuilt = old.prebuilt
    if prebuilt.expected:
        why = "the folder's expected outputs belong to its own inputs, and it ran on the new model's"
        prebuilt = replace(prebuilt, expected=None, expected_from=why)
    return replace(
        old,
        workload=replace(old.workload, inputs_hash=twin.workload.inputs_hash),
        files=replace(old.files, feed=twin.files.feed),
        prebuilt=prebuilt,
    )


def _take_the_same(a: Workload, b: Workload) -> bool:
    """Whether one feed suits both. Their inputs may have other names, but not another order."""
    forms = [[(spec.shape, spec.dtype) for spec in each.inputs] for each in (a, b)]
    names = [[spec.name for spec in each.inputs] for each in (a, b)]
    return forms[0] == forms[1] and (names[0] == names[1] or set(names[0]) != set(names[1]))
