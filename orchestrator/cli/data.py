"""`orch export`, `import` and `db backup`: copies of the history."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import (
    Batch,
    Db,
    Device,
    JobId,
    Json,
    Model,
    Refs,
    Runtime,
    Since,
    Status,
    Tags,
    Until,
    given_filters,
)
from orchestrator.cli.output import note, print_json
from orchestrator.cli.streams import end_with_the_reader
from orchestrator.errors import InputError
from orchestrator.text import counted_runs

db_app = typer.Typer(help="Look after the history database.", rich_markup_mode=None)


def export(
    refs: Refs = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="csv|json|md", help="What to write. [default: by the suffix of --out, or csv]"),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="The file to write. [default: print it]"),
    ] = None,
    model: Model = None,
    device: Device = None,
    runtime: Runtime = None,
    tag: Tags = None,
    status: Status = None,
    since: Since = None,
    until: Until = None,
    job: JobId = None,
    batch: Batch = None,
    db: Db = None,
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write runs as CSV, Markdown, or JSON for orch import."""
    from orchestrator.report.export.write import export_runs, format_for

    end_with_the_reader()
    out = None if out == Path("-") else out
    kind = format_for("json" if json and not format else format, out)
    if json and kind != "json":
        raise InputError(f"--json and --format {kind} disagree; keep one of them")
    filters = given_filters(model, device, runtime, tag, status, since, until, job, batch)
    count = export_runs(refs or (), filters, kind, out, db)
    if out:
        note(f"Wrote {counted_runs(count)} to {out}.")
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
    from orchestrator.history.transfer import import_file

    merged = import_file("/dev/stdin" if file == "-" else file, db)
    if json:
        print_json(asdict(merged))
    else:
        print(
            f"Added {counted_runs(merged.added)}, updated {merged.updated}, and had {merged.known} already."
        )
        if merged.profiles:
            print(f"Added {merged.profiles} profile{'s' * (merged.profiles > 1)}.")
    if merged.tag_conflicts:
        note(
            f"warning: for {merged.tag_conflicts} of the file's tags, the run has another value here, "
            "which was kept; change it with: orch tag"
        )


@db_app.command()
def backup(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="A new file, or a folder.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Copy the database to an SQLite file, and print its path."""
    from orchestrator.store import Store

    with Store.open(db, create=False) as store:
        path = store.archive.backup(file and file.absolute())
    print_json({"path": str(path)}) if json else print(path)
