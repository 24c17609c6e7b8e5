"""`orch export`, `import`, `sql`, `tag`, `delete`, `rerun` and `db`."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator import api
from orchestrator.cli.options import Db, Json
from orchestrator.cli.output import note, print_json, show
from orchestrator.cli.submit import ConfigFlag, Detach, conclude
from orchestrator.errors import InputError
from orchestrator.history.tags import parse_tags
from orchestrator.jobs.request import Request

db_app = typer.Typer(help="Look after the history database.", rich_markup_mode=None)

_TABLE_ROWS = 1000

Refs = Annotated[
    list[str] | None, typer.Argument(metavar="[REF]...", help="Run ids, job:5, tag:KEY=VALUE or latest.")
]
Model = Annotated[str | None, typer.Option("--model", metavar="NAME", help="A model's name, or its file.")]
Device = Annotated[str | None, typer.Option("--device", metavar="NAME", help="A device's name.")]
Runtime = Annotated[str | None, typer.Option("--runtime", metavar="NAME", help="tvm, or a baseline.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Repeatable.")]
Status = Annotated[str | None, typer.Option("--status", metavar="STATUS", help="Such as ok or failed.")]
Since = Annotated[str | None, typer.Option("--since", metavar="DATE", help="Such as 2026-03-01 or 7d.")]
Until = Annotated[str | None, typer.Option("--until", metavar="DATE", help="A day given here is included.")]
JobId = Annotated[int | None, typer.Option("--job", metavar="ID", help="The runs of one job.")]


def export(
    refs: Refs = None,
    format: Annotated[
        str | None, typer.Option(metavar="csv|json|md", help="[default: by the suffix of --out, or csv]")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="[default: print it]")
    ] = None,
    model: Model = None,
    device: Device = None,
    runtime: Runtime = None,
    tag: Tags = None,
    status: Status = None,
    since: Since = None,
    until: Until = None,
    job: JobId = None,
    db: Db = None,
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write runs as CSV, Markdown, or JSON for orch import."""
    from orchestrator.exchange.transfer import export_runs
    from orchestrator.exchange.writing import format_for

    out = None if out == Path("-") else out
    kind = format_for("json" if json and not format else format, out)
    if json and kind != "json":
        raise InputError(f"--json and --format {kind} disagree; keep one of them")
    filters = _filters(model, device, runtime, tag, status, since, until, job)
    count = export_runs(refs or (), filters, kind, out, db)
    if out:
        note(f"Wrote {_runs(count)} to {out}.")
    elif not count:
        note("No runs match." if refs or filters else "No runs yet. Make one with: orch submit resnet50")


def import_(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="From orch export --format json; - reads a pipe.")
    ],
    db: Db = None,
    json: Json = False,
) -> None:
    """Merge an exported JSON file, without duplicates."""
    from orchestrator.exchange.transfer import import_file

    merged = import_file("/dev/stdin" if file == "-" else file, db)
    if json:
        print_json(asdict(merged))
    else:
        print(f"Added {_runs(merged.added)}, updated {merged.updated}, and had {merged.known} already.")
    if merged.tag_conflicts:
        note(
            f"warning: for {merged.tag_conflicts} of the file's tags, the run has another value here, "
            "which was kept; change it with: orch tag"
        )


def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT; - reads it from a pipe.")],
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Query the views v_runs, v_jobs, v_tags and v_rounds, read-only."""
    from orchestrator.exchange import results
    from orchestrator.exchange.exporters import as_csv, as_json
    from orchestrator.exchange.writing import destination
    from orchestrator.store.archive import Archive

    if csv and json:
        raise InputError("--csv and --json disagree; keep one of them")
    text = results.statement(sys.stdin.buffer.read() if query == "-" else query)
    with Archive.open(db, create=False) as store, store.query(text) as (columns, found):
        names, rows = results.distinct_names(columns), ([*map(results.value, row)] for row in found)
        if not (csv or json):
            return _show_rows(names, rows)
        with destination(None) as out:
            if csv:
                as_csv.write_rows(names, rows, out)
            else:
                as_json.write_rows(names, rows, out)


def tag(
    words: Annotated[
        list[str], typer.Argument(metavar="REF... KEY=VALUE...", help="The runs, then the tags to set.")
    ],
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a tag. Repeatable.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Set or remove tags on past runs."""
    from orchestrator.exchange.transfer import choose
    from orchestrator.store.archive import Archive

    refs = [word for word in words if "=" not in word or word.strip().lower().startswith("tag:")]
    tags, keys = parse_tags(word for word in words if word not in refs), [key.strip() for key in remove or ()]
    if not refs or not (tags or keys):
        raise InputError("name runs and a tag, as in: orch tag job:5 release=1.4")
    if wrong := [key for key in keys if "=" in key or key in tags]:
        raise InputError(f'cannot remove "{wrong[0]}"; give just the KEY of a tag that is not also being set')
    Request(models=("any",), tags=tags).checked()  # the same limits as at submit
    with Archive.open(db, create=False) as store:
        ids = store.tag(choose(store, refs, {}), tags, keys)
    print_json({"runs": ids}) if json else print(f"Updated the tags of {_runs(len(ids))}.")


def delete(
    refs: Refs = None,
    model: Model = None,
    device: Device = None,
    runtime: Runtime = None,
    tag: Tags = None,
    status: Status = None,
    since: Since = None,
    until: Until = None,
    job: JobId = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Delete runs for good, with their samples."""
    from orchestrator.exchange.transfer import choose
    from orchestrator.store.archive import Archive

    filters = _filters(model, device, runtime, tag, status, since, until, job)
    if not (refs or filters):
        raise InputError("name the runs to delete, as in: orch delete 17, or orch delete --status failed")
    with Archive.open(db, create=False) as store:
        job_of = store.deletable(choose(store, refs or (), filters))
        ids = ", ".join(map(str, itertools.islice(job_of, 8))) + (", ..." if len(job_of) > 8 else "")
        what = f"{_runs(len(job_of))} ({ids}) from {store.name}"
        if job_of and not yes:
            if not sys.stdin.isatty():
                raise InputError(f"this would delete {what}; add --yes to do so")
            if not typer.confirm(f"Delete {what}?", err=True):
                note("Nothing was deleted.")
                raise typer.Exit(1)
        if job_of:
            store.delete(job_of)
    print_json({"runs": list(job_of)}) if json else note(f"Deleted {what}." if job_of else "No runs match.")


def rerun(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or latest.")],
    tag: Tags = None,
    detach: Detach = False,
    config: ConfigFlag = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Measure a past run's workload again, as a new job."""
    from orchestrator.cli.progress import ProgressView
    from orchestrator.history import refs
    from orchestrator.jobs.rerun import config_of, plan_rerun
    from orchestrator.store import Store

    tags = parse_tags(tag or ())
    if refs.kind_of(run) in ("file", None):
        raise InputError(f'"{run}" does not name a stored run; give its id, as in: orch rerun 17')
    with Store.open(db, create=False) as store:
        found = refs.one_run(store, run)
        job = store.job(found.job)
    fleet_file = config or config_of(job)
    with api.explaining_full_disk():
        request, change = plan_rerun(found, job, fleet_file)
    if change:
        note(f"warning: {change}")
    with ProgressView() as progress:
        request = replace(request, tags={**request.tags, **tags})
        runs = api.submit_request(request, fleet_file, db, progress, detach=detach)
    conclude(runs, json, db, detached=detach)


@db_app.command()
def backup(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A new file, or a folder.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Copy the database to an SQLite file, and print its path."""
    from orchestrator.store.archive import Archive

    with Archive.open(db, create=False) as store:
        path = store.backup(file and file.absolute())
    print_json({"path": str(path)}) if json else print(path)


def _filters(*given: Any) -> dict[str, Any]:
    names = ("model", "device", "runtime", "tags", "status", "since", "until", "job")
    filters = {name: value for name, value in zip(names, given, strict=True) if value not in (None, [])}
    return filters | ({"tags": parse_tags(filters["tags"])} if "tags" in filters else {})


def _show_rows(names: Sequence[str], rows: Iterator[list[Any]]) -> None:
    from orchestrator.report.layout import Grid

    shown = [dict(zip(names, row, strict=True)) for row in itertools.islice(rows, _TABLE_ROWS)]
    numeric = [name for name in names if any(isinstance(row[name], int | float) for row in shown)]
    if shown:
        show(Grid([{name: _cell(value) for name, value in row.items()} for row in shown], right=numeric))
    else:
        note("No rows.")
    if next(rows, None) is not None:
        note(f"These are the first {_TABLE_ROWS} rows; get them all with --csv or --json.")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(float(f"{value:.6g}")) if abs(value) < 1e5 else f"{value:.0f}"
    return "NULL" if value is None else str(value) or "''"


def _runs(count: int) -> str:
    return f"{count} run{'' if count == 1 else 's'}"
