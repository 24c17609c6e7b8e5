"""`orch history`, `orch show` and `orch compare`."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from orchestrator.cli import amounts, output, parsing
from orchestrator.cli.options import (
    Config,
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
from orchestrator.errors import InputError
from orchestrator.history import comparing, get_run, refs
from orchestrator.history.api import history as find_runs
from orchestrator.history.batches import Limit
from orchestrator.history.changes import find_changes, series
from orchestrator.history.pairing import Pair
from orchestrator.history.tags import parse_tags
from orchestrator.report import comparison_records, records, trends
from orchestrator.report.comparisons import matching_summary, standings_summary
from orchestrator.report.detail import run_detail
from orchestrator.report.tables import history_table, pair_summary
from orchestrator.report.text import visible
from orchestrator.stats.steps import LEAST_STAY
from orchestrator.values import Run, RunWarning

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
        limit=limit + 1 if limit > 0 else limit or None,  # one more tells whether there are more
        db=db,
    )
    listed = runs[: limit or None]
    if changes:
        _show_changes(listed, json)
    elif json:
        output.print_json({"runs": [records.run_record(run) for run in listed]})
    elif runs:
        output.show(history_table(listed))
        if model:
            output.show(trends.trends(listed))
    elif tags or any(given is not None for given in (model, device, runtime, status, since, until, job)):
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
        output.print_json(records.run_record(found, samples=True))
    else:
        output.show(run_detail(found))
        output.show(trends.run_shape(found))


def compare(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL...|REF|A B]",
            help="Models, or one REF, to compare devices. Or two REFs: each a run id, job:5, tag:KEY=VALUE, "
            "latest or an exported file.",
        ),
    ] = None,
    devices: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these; the first is the reference.")
    ] = None,
    max_latency: Annotated[
        str | None, typer.Option(metavar="10ms", help="Find the best batch size within this latency.")
    ] = None,
    percentile: Annotated[
        str | None, typer.Option(metavar="P", help="Of that latency: 50, 90, 95, 99 or 100. [default: 99]")
    ] = None,
    config: Config = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Compare devices by their latest runs, or two runs, jobs or tags."""
    words, names = subjects or [], parsing.words(devices)
    names = () if "all" in map(str.lower, names) else names
    if len(words) > 1 and comparing.any_ref(words, db):
        if len(words) > 2:
            raise InputError("a comparison of runs, jobs or tags takes just two: orch compare A B")
        if max_latency or percentile:
            raise InputError("--max-latency and --percentile go with models or one REF; drop them, or B")
        return _compare_two(words[0], words[1], names, db, json)
    limit = Limit(None if max_latency is None else amounts.milliseconds(max_latency))
    if percentile is not None:
        limit = Limit(limit.max_latency_ms, amounts.percentile(percentile))
    standings = comparing.compare_model(*words, devices=names, limit=limit, config=config, db=db)
    warn(standings.warnings)
    if json:
        output.print_json(comparison_records.standings_record(standings))
    else:
        output.show(standings_summary(standings))


def warn(warnings: Iterable[RunWarning]) -> None:
    """The first few of each code. A comparison of many runs would otherwise scroll away."""
    by_code: dict[str, list[str]] = {}
    for warning in warnings:
        by_code.setdefault(warning.code, []).append(warning.message)
    for code, messages in by_code.items():
        for message in messages[:3]:
            output.note(visible(f"warning ({code}): {message}"))
        if messages[3:]:
            output.note(visible(f"warning ({code}): and {len(messages) - 3} more; --json has them all"))


def _compare_two(a: str, b: str, devices: Sequence[str], db: str | None, json: bool) -> None:
    if devices and refs.name_single_runs(a, b):
        raise InputError("--devices goes with a model, not with two runs: orch compare MODEL --devices a,b")
    found = comparing.compare_refs(a, b, db=db, devices=devices)
    warn(found.warnings)
    if isinstance(found, Pair):
        return output.print_json(records.pair_record(found)) if json else output.show(pair_summary(found))
    if json:
        return output.print_json(comparison_records.matching_record(found))
    output.show(matching_summary(found))


def _show_changes(runs: Sequence[Run], json: bool) -> None:
    cells = [cell for cell in series(runs) if len(cell) >= 2 * LEAST_STAY]
    found = [change for cell in cells for change in find_changes(cell)]
    found.sort(key=lambda change: (change.after.created_at, change.after.id), reverse=True)
    if json:
        output.print_json({"changes": [comparison_records.change_record(change) for change in found]})
    elif found:
        output.show(trends.changes_summary(found))
    if not cells:
        output.note(f"No cell has the {2 * LEAST_STAY} ok runs that finding a change takes.")
    elif not found:
        output.note(f"No change found. One shows once its new level has lasted for {LEAST_STAY} runs.")
