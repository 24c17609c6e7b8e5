"""`orch report`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator import text
from orchestrator.cli import output
from orchestrator.cli.options import (
    Batch,
    Config,
    Db,
    Device,
    JobId,
    Model,
    Runtime,
    Since,
    Status,
    Tags,
    Until,
    given_filters,
)
from orchestrator.errors import NoAnswerError

_OUT = Path("report.html")
_REFS = "Run ids, job:5, tag:KEY=VALUE, latest or exported files. [default: the whole history]"


def report(
    refs: Annotated[list[str] | None, typer.Argument(metavar="REF", help=_REFS)] = None,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The page to write.")] = _OUT,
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
        int, typer.Option("--limit", "-n", metavar="N", help="Take the newest N runs; 0 takes all that fit.")
    ] = 2000,
    config: Config = None,
    db: Db = None,
) -> None:
    """Write one HTML page of charts, which works offline."""
    from orchestrator.history.prices import prices
    from orchestrator.report.page.data import page_data
    from orchestrator.report.page.document import check_destination, document, save
    from orchestrator.report.page.gather import gather

    check_destination(out)
    filters = given_filters(model, device, runtime, tag, status, since, until, job, batch)
    flags = [*(each for each in filters.items() if each[0] != "tags"), *(("tag", each) for each in tag or ())]
    asked = " ".join([*(refs or ()), *(f"--{name} {value}" for name, value in flags)])
    with gather(refs or (), filters, limit, db) as source:
        if not source.runs:
            raise NoAnswerError(
                "no runs match, so there is no report; see what is there with: orch history"
                if asked
                else "no runs yet, so there is no report; make one with: orch submit resnet50"
            )
        known, warnings = prices({run.cell.device for run in source.runs}, config)
        data = page_data(source, asked, known)
    size = save(document(data), out)
    output.warn(warnings)
    for line in data["leftOut"]:
        output.note(text.visible(line))
    count = len(source.runs)
    output.note(f"Wrote {out}: {count:,} run{'s' if count > 1 else ''}, {text.size(size)}.")
