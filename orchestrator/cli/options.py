"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.request import parse_tags

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Markdown = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Write a summary for a pull request.")
]
Db = Annotated[
    str | None,
    typer.Option("--db", envvar="ORCH_DB", metavar="PATH|URL", help="The history database."),
]
Config = Annotated[
    Path | None,
    typer.Option("--config", envvar="ORCH_CONFIG", metavar="FILE", help="The fleet file."),
]
# ORCH_CONFIG is read later, so that it yields to the fleet file of a suite or of a resumed job.
ConfigFlag = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="The fleet file.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print the job's id, and run it in the background.")]

# These choose runs from the history.
Refs = Annotated[
    list[str] | None, typer.Argument(metavar="REF", help="Run ids, job:5, tag:KEY=VALUE or latest.")
]
Model = Annotated[str | None, typer.Option("--model", metavar="NAME", help="A model's name, or its file.")]
Device = Annotated[str | None, typer.Option("--device", metavar="NAME", help="A device's name.")]
Runtime = Annotated[
    str | None, typer.Option("--runtime", metavar="NAME", help="tvm, or a baseline such as onnxruntime.")
]
Tags = Annotated[
    list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Runs with this tag. Repeatable.")
]
Status = Annotated[
    str | None,
    typer.Option("--status", metavar="STATUS", help="ok, wrong, failed, cancelled, queued or running."),
]
Since = Annotated[
    str | None, typer.Option("--since", metavar="DATE", help="Such as 2026-03-01, 7d or yesterday.")
]
Until = Annotated[str | None, typer.Option("--until", metavar="DATE", help="A day given here is included.")]
JobId = Annotated[int | None, typer.Option("--job", metavar="ID", help="The runs of one job.")]
Batch = Annotated[int | None, typer.Option("--batch", metavar="N", min=1, help="A batch size.")]


def given_filters(*given: Any) -> dict[str, Any]:
    """The filters that were given, from the values of the options Model to Batch, in that order."""
    names = ("model", "device", "runtime", "tags", "status", "since", "until", "job", "batch")
    filters = {name: value for name, value in zip(names, given, strict=True) if value not in (None, [])}
    return filters | ({"tags": parse_tags(filters["tags"])} if "tags" in filters else {})
