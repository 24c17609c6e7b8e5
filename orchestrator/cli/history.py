"""`orch history` and `orch show`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from orchestrator.cli import output
from orchestrator.cli.options import (
    Batch,
    Db,
    Device,
    JobId,
    Json,
    Model,
    Runtime,
    Since,
    Status,
    Tags,
    Until,
)
from orchestrator.formats.run import run_record
from orchestrator.history import get_run
from orchestrator.history.changes import find_changes, series
from orchestrator.history.query import history as find_runs
from orchestrator.report.json import comparisons
from orchestrator.report.terminal import trends
from orchestrator.report.terminal.detail import run_detail
from orchestrator.report.terminal.tables import history_table
from orchestrator.request import parse_tags
from orchestrator.stats.steps import LEAST_STAY
from orchestrator.values import Run

_REF = "A run id, latest, or a job:5, tag:KEY=VALUE or exported file that holds one run."
_LISTED, _SEARCHED = 50, 2000


def history(
    model: Model = None,
    device: Device = None,
    runtime: Runtime = None,
    tag: Tags = None,
    status: Status = None,
    since: Since = None,
    until: Until = None,
    job: JobId = None,
    batch: Batch = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            metavar="N",
            help=f"Read at most N runs; 0 reads all. [default: {_LISTED}, or {_SEARCHED} for --changes]",
        ),
    ] = None,
    changes: Annotated[
        bool,
        typer.Option("--changes", help="Show where latency moved to a new level, and what differs there."),
    ] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """List past runs, newest first."""
    tags = parse_tags(tag or ())
    if limit is None:
        limit = _SEARCHED if changes else _LISTED
    runs = find_runs(
        model=model,
        device=device,
        runtime=runtime,
        tags=tags,
        status=status,
        since=since,
        until=until,
        job=job,
        batch=batch,
        limit=limit + 1 if limit > 0 else limit or None,  # one more tells whether there are more
        db=db,
    )
    listed = runs[: limit or None]
    if changes:
        _show_changes(listed, json)
    elif json:
        output.print_json({"runs": [run_record(run) for run in listed]})
    elif runs:
        output.show(history_table(listed))
        if model:
            output.show(trends.trends(listed))
    elif tags or any(
        given is not None for given in (model, device, runtime, status, since, until, job, batch)
    ):
        output.note("No runs match.")
    else:
        output.note("No runs yet. Make one with: orch submit resnet50")
    if len(runs) > len(listed):
        output.note(f"These are the newest {limit} runs; read all with --limit 0.")


def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help=_REF)], db: Db = None, json: Json = False
) -> None:
    """Show one run in full. Its JSON has the raw samples."""
    found = get_run(run, db=db)
    if json:
        output.print_json(run_record(found, samples=True))
    else:
        output.show(run_detail(found))
        output.show(trends.run_shape(found))


def _show_changes(runs: Sequence[Run], json: bool) -> None:
    found = find_changes(runs)
    if json:
        output.print_json({"changes": [comparisons.change_record(change) for change in found]})
    elif found:
        output.show(trends.changes_summary(found))
    if all(len(cell) < 2 * LEAST_STAY for cell in series(runs)):
        output.note(f"No cell has the {2 * LEAST_STAY} ok runs that finding a change takes.")
    elif not found:
        output.note(f"No change found. One shows once its new level has lasted for {LEAST_STAY} runs.")
