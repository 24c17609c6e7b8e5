"""`orch submit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from orchestrator import api
from orchestrator.cli import parsing
from orchestrator.cli.options import Config, Db, Json
from orchestrator.cli.output import note, print_json, show
from orchestrator.history.tags import parse_tags
from orchestrator.jobs.request import MAX_TIME_S, QUEUE_TIMEOUT_S, Request
from orchestrator.values import Run

_NO_ANSWER_CODES = {"unreachable", "queue_timeout"}


def submit(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="Built-in names or ONNX files.", autocompletion=parsing.complete_model
        ),
    ],
    devices: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Where to run. [default: all]", autocompletion=parsing.complete_devices
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name in the history.")] = None,
    batch: Annotated[list[str] | None, typer.Option(metavar="1,8,16", help="Batch sizes to sweep.")] = None,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1x128", help="An input's shape. Repeatable.")
    ] = None,
    inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Input values, by input name.")
    ] = None,
    precision: Annotated[list[str] | None, typer.Option(metavar="fp32", help="Precisions to sweep.")] = None,
    runtimes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Of tvm and onnxruntime. [default: tvm]")
    ] = None,
    schedule: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Of auto, default and stock. [default: auto]")
    ] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A tag for the runs. Repeatable.")
    ] = None,
    max_time: Annotated[
        float, typer.Option(metavar="SECONDS", help="Measuring budget of each run.")
    ] = MAX_TIME_S,
    run_timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="Fail a run whose rounds take longer. [default: 600]"),
    ] = None,
    queue_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for a worker.")
    ] = QUEUE_TIMEOUT_S,
    priority: Annotated[int, typer.Option(help="Higher goes first in the queue.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the input and list the runs.")] = False,
    config: Config = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Build, measure, check and store, then print the comparison."""
    from orchestrator.cli.progress import ProgressView
    from orchestrator.models import parse_shapes

    request = Request(
        models=tuple(models),
        devices=parsing.words(devices),
        name=name,
        batches=parsing.batches(batch),
        shapes=parse_shapes(shape or ()),
        inputs=None if inputs is None else str(inputs),
        precisions=parsing.words(precision or ["fp32"]),
        runtimes=parsing.words(runtimes or ["tvm"]),
        schedules=parsing.words(schedule or ["auto"]),
        tags=parse_tags(tag or ()),
        max_time=max_time,
        run_timeout=run_timeout,
        queue_timeout=queue_timeout,
        priority=priority,
    )
    if dry_run:
        return _list_cells(request.checked(), config, json)
    with ProgressView() as progress:
        runs = api.submit_request(request, config, db, progress)
    conclude(runs, json)


def conclude(runs: Sequence[Run], json: bool) -> None:
    """Print a job's runs, and exit with its status."""
    from orchestrator.report.records import run_record
    from orchestrator.report.tables import job_summary

    if json:
        print_json({"job": runs[0].job, "runs": [run_record(run) for run in runs]})
    else:
        show(job_summary(runs))
    remarks: dict[tuple[str, str], list[int]] = {}
    for run in runs:
        for warning in run.outcome.warnings:
            remarks.setdefault(("warning", f"{warning.message} [{warning.code}]"), []).append(run.id)
        if run.outcome.error:
            remarks.setdefault(("error", run.outcome.error), []).append(run.id)
    for (kind, text), ids in sorted(remarks.items(), key=lambda remark: remark[0][0] == "error"):
        note(f"{kind}: run{'s' if len(ids) > 1 else ''} {', '.join(map(str, ids))}: {text}")
    raise typer.Exit(exit_status(runs))


def exit_status(runs: Sequence[Run]) -> int:
    codes = {run.outcome.error_code for run in runs if run.outcome.status != "ok"}
    return 0 if not codes else 4 if codes <= _NO_ANSWER_CODES else 1


def _list_cells(request: Request, config: Path | None, json: bool) -> None:
    from rich.text import Text

    from orchestrator.jobs import job, plan

    with api.explaining_full_disk():
        cells = job.list_cells(request, config)
    if not json:
        return show(Text("\n".join(plan.label(cell) for cell in cells)))
    runs = [
        {
            "model": cell.workload.model.name,
            "device": cell.device,
            "runtime": cell.runtime,
            "schedule": cell.schedule,
            "batch": cell.workload.batch,
            "precision": cell.workload.precision,
        }
        for cell in cells
    ]
    print_json({"job": None, "runs": runs})
