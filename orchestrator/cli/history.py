"""`orch history`, `orch show` and `orch compare`."""

from collections.abc import Iterable
from typing import Annotated

import typer

from orchestrator.cli import output
from orchestrator.cli.options import Db, Json
from orchestrator.errors import InputError
from orchestrator.history.api import compare_model, compare_runs, get_run
from orchestrator.history.api import history as find_runs
from orchestrator.history.tags import parse_tags
from orchestrator.report import records
from orchestrator.report.detail import run_detail
from orchestrator.report.tables import history_table, pair_summary, rankings_summary
from orchestrator.report.text import visible
from orchestrator.values import RunWarning

_REF = "A run id, latest, or a job:5 or tag:KEY=VALUE that holds one run."


def history(
    model: Annotated[
        str | None, typer.Option("--model", metavar="NAME", help="A model's name, or its file.")
    ] = None,
    device: Annotated[str | None, typer.Option("--device", metavar="NAME", help="A device's name.")] = None,
    runtime: Annotated[
        str | None, typer.Option("--runtime", metavar="NAME", help="tvm, or a baseline such as onnxruntime.")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Repeat it to require several.")
    ] = None,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help="ok, wrong, failed, cancelled, queued or running."),
    ] = None,
    since: Annotated[
        str | None, typer.Option("--since", metavar="DATE", help="Such as 2026-03-01, 7d or yesterday.")
    ] = None,
    until: Annotated[
        str | None, typer.Option("--until", metavar="DATE", help="A day given here is included.")
    ] = None,
    job: Annotated[int | None, typer.Option("--job", metavar="ID", help="The runs of one job.")] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", help="List at most N runs; 0 lists all.")
    ] = 50,
    db: Db = None,
    json: Json = False,
) -> None:
    """List past runs, newest first."""
    tags = parse_tags(tag or ())
    runs = find_runs(
        model=model,
        device=device,
        runtime=runtime,
        tags=tags,
        status=status,
        since=since,
        until=until,
        job=job,
        limit=limit + 1 if limit > 0 else limit or None,  # one more tells whether there are more
        db=db,
    )
    listed = runs[: limit or None]
    if json:
        output.print_json({"runs": [records.run_record(run) for run in listed]})
    elif runs:
        output.show(history_table(listed))
    elif tags or any(given is not None for given in (model, device, runtime, status, since, until, job)):
        output.note("No runs match.")
    else:
        output.note("No runs yet. Make one with: orch submit resnet50")
    if len(runs) > len(listed):
        output.note(f"These are the newest {limit} runs; list all with --limit 0.")


def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help=_REF)], db: Db = None, json: Json = False
) -> None:
    """Show one run in full. Its JSON has the raw samples."""
    found = get_run(run, db=db)
    if json:
        output.print_json(records.run_record(found, samples=True))
    else:
        output.show(run_detail(found))


def compare(
    a: Annotated[str, typer.Argument(metavar="MODEL|A", help="A model, or the run to compare against.")],
    b: Annotated[str | None, typer.Argument(metavar="[B]", help=_REF)] = None,
    devices: Annotated[
        str | None, typer.Option("--devices", metavar="A,B", help="With a model: only these devices.")
    ] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Compare two runs, or the latest comparable runs of a model."""
    if b is None:
        names = [name.strip() for name in (devices or "").split(",") if name.strip()]
        standings = compare_model(a, devices=[] if names == ["all"] else names, db=db)
        _warn(standings.warnings)
        if json:
            output.print_json(records.standings_record(standings))
        else:
            output.show(rankings_summary(standings.rankings, dated=True))
        return
    if devices is not None:
        raise InputError("--devices goes with a model, not with two runs: orch compare MODEL --devices a,b")
    pair = compare_runs(a, b, db=db)
    _warn(pair.warnings)
    if json:
        output.print_json(records.pair_record(pair))
    else:
        output.show(pair_summary(pair))


def _warn(warnings: Iterable[RunWarning]) -> None:
    for warning in warnings:
        output.note(visible(f"warning ({warning.code}): {warning.message}"))
