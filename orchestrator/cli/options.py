"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Db = Annotated[
    str | None,
    typer.Option("--db", envvar="ORCH_DB", metavar="PATH|URL", help="The history database."),
]
Config = Annotated[
    Path | None,
    typer.Option("--config", envvar="ORCH_CONFIG", metavar="FILE", help="The fleet file."),
]
