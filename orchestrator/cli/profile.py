"""`orch profile`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator import api
from orchestrator.cli.options import Config, Db, Json
from orchestrator.cli.output import note
from orchestrator.cli.profiles import TOP, Top, Trace, check_trace, present
from orchestrator.cli.request import Given, OptionalModels, flag, with_options
from orchestrator.errors import InputError, NoAnswerError
from orchestrator.request import BUILD_OPTIONS, PROFILE_OPTIONS, PROFILE_TIME_S, Request
from orchestrator.text import split_commas
from orchestrator.values import NO_DEVICE_CODES, Profile, Reporter

if TYPE_CHECKING:
    from orchestrator.profiling.profiler import Result


@with_options(
    *PROFILE_OPTIONS,
    devices="Where to run. [default: all, or the run's]",
    max_time=f"Sampling time of each profile. [default: {PROFILE_TIME_S:g}]",
    run_timeout="Fail a round that takes longer. [default: 600]",
)
def profile(
    models: OptionalModels = None,
    run: Annotated[
        list[str] | None,
        typer.Option(metavar="17,18", help="Profile these runs' own artifacts, in place of a model."),
    ] = None,
    *,
    given: Given,
    top: Top = TOP,
    trace: Trace = None,
    config: Config = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Time each kernel inside a model, and store the profile."""
    from orchestrator.cli.progress import ProgressView
    from orchestrator.profiling.requests import profile_models
    from orchestrator.text import cell_label

    refs = split_commas(run)
    if refs and (extra := ["MODEL"] if models else [flag(name) for name in BUILD_OPTIONS if name in given]):
        raise InputError(f"--run profiles an artifact as it was built; leave out {extra[0]}")
    if not (refs or models):
        raise InputError("name a model or a run, as in: orch profile resnet50, or orch profile --run 17")
    request = Request(tuple(models or ()), **{"max_time": PROFILE_TIME_S, **given}).checked(not refs)
    check_trace(trace)
    with ProgressView() as progress, api.explaining_full_disk():
        if refs:
            results = _of_runs(refs, request, config, db, progress)
        else:
            results = profile_models(request, api.command_line(), config, db, progress)
    profiles = [each for each in results if isinstance(each, Profile)]
    failures = [each for each in results if not isinstance(each, Profile)]
    groups: dict[object, list[Profile]] = {}
    for each in profiles:
        groups.setdefault(refs or (each.cell.workload.model, each.cell.workload.batch), []).append(each)
    present(list(groups.values()), failures, top, trace, json)
    for failure in failures:
        note(f"error: {cell_label(failure.cell)}: {failure.message}")
    if failures:
        raise typer.Exit(
            NoAnswerError.exit_status if all(each.code in NO_DEVICE_CODES for each in failures) else 1
        )


def _of_runs(
    named: tuple[str, ...], request: Request, config: Path | None, db: str | None, report: Reporter
) -> list["Result"]:
    from orchestrator.history import refs
    from orchestrator.jobs.rerun import config_of
    from orchestrator.profiling.requests import profile_runs
    from orchestrator.store import Store

    if odd := [ref for ref in named if refs.kind_of(ref) in ("file", None)]:
        raise InputError(f'"{odd[0]}" does not name a stored run; give its id, as in: orch profile --run 17')
    with Store.open(db, create=False) as store:
        runs = [refs.one_run(store, ref) for ref in named]
        # Devices that are named are today's, and a run's own is of its job's fleet.
        fleet_file = config or (None if request.devices else config_of(store.job(runs[-1].job)))
    return profile_runs(runs, request, api.command_line(), fleet_file, db, report)
