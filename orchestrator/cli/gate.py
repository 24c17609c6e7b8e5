"""`orch gate`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import output, summaries
from orchestrator.cli.options import Db, Json, Markdown
from orchestrator.history import comparing
from orchestrator.request import percentage


def gate(
    job: Annotated[str, typer.Argument(metavar="JOB", help="A job's id, or latest, or any other REF.")],
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            help="job:5, tag:KEY=VALUE, an exported file, a run id, or latest. [default: its --against]",
        ),
    ] = None,
    threshold: Annotated[
        str | None,
        typer.Option(metavar="5%", help="The slowdown that is tolerated. [default: the job's, or 5%]"),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 4 if a cell is undecided.")] = False,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Skip cells with no usable baseline, or no run.")
    ] = False,
    markdown: Markdown = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Fail if a job is slower than its baseline.

    The exit status is 3 for a regression, and 4 if that cannot be told.
    """
    from orchestrator.report.export import gate as gate_files
    from orchestrator.report.json.comparisons import gate_record
    from orchestrator.report.terminal import gate as gate_view

    tolerated = None if threshold is None else percentage(threshold)
    asked = [(markdown, gate_files.markdown), (junit, gate_files.junit)]
    files = [(path, render) for path, render in asked if path]
    summaries.check_destinations([markdown, junit], [job, baseline, db])
    found = comparing.gate(job, baseline, tolerated, allow_missing=allow_missing, strict=strict, db=db)
    try:
        if job.strip().isdecimal() and (old := (baseline or "").strip()).isdecimal():
            output.note(
                f"This holds {found.job} to {found.baseline}. For job {old}, write: --baseline job:{old}"
            )
        output.warn(found.warnings)
        if json:
            output.print_json(gate_record(found))
        else:
            output.show(gate_view.gate_summary(found))
    finally:  # whatever has become of the output's pipe
        for path, render in files:
            summaries.write(path, render(found))
    raise typer.Exit(found.exit_status)
