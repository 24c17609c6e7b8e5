"""`orch report`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import output
from orchestrator.cli.options import Config, Db
from orchestrator.errors import NoAnswerError
from orchestrator.history.tags import parse_tags
from orchestrator.report import text

_REFS = "Run ids, job:5, tag:KEY=VALUE, latest or exported files. Default: the whole history."


def report(
    refs: Annotated[list[str] | None, typer.Argument(metavar="[REF]...", help=_REFS)] = None,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The page to write.")] = Path(
        "report.html"
    ),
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
        str | None, typer.Option("--status", metavar="STATUS", help="Such as ok or failed.")
    ] = None,
    since: Annotated[
        str | None, typer.Option("--since", metavar="DATE", help="Such as 2026-03-01, 7d or yesterday.")
    ] = None,
    until: Annotated[
        str | None, typer.Option("--until", metavar="DATE", help="A day given here is included.")
    ] = None,
    job: Annotated[int | None, typer.Option("--job", metavar="ID", help="The runs of one job.")] = None,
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
    from orchestrator.report.page.gather import Filters, gather

    check_destination(out)
    filters = Filters(model, device, runtime, parse_tags(tag or ()), status, since, until, job)
    given = [
        f"--{name} {value}" for name, value in vars(filters).items() if name != "tags" and value is not None
    ]
    asked = " ".join([*(refs or ()), *given, *(f"--tag {each}" for each in tag or ())])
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
    for line in [*(f"warning ({each.code}): {each.message}" for each in warnings), *data["leftOut"]]:
        output.note(text.visible(line))
    count = len(source.runs)
    output.note(f"Wrote {out}: {count:,} run{'s' if count > 1 else ''}, {text.size(size)}.")
