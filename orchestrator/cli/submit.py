"""`orch submit`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator import api
from orchestrator.cli.options import ConfigFlag, Db, Detach, Json
from orchestrator.cli.output import print_json, show
from orchestrator.cli.request import Given, OptionalModels, with_options
from orchestrator.cli.results import conclude
from orchestrator.request import OPTIONS, Request
from orchestrator.text import cell_labels


@with_options(*OPTIONS)
def submit(
    models: OptionalModels = None,
    *,
    given: Given,
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file of models and flags. Flags override it.")
    ] = None,
    detach: Detach = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the input and list the runs.")] = False,
    config: ConfigFlag = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Build, measure, check and store, then print the comparison."""
    from orchestrator.cli.progress import ProgressView

    given |= {"models": tuple(models)} if models else {}
    if suite:
        from orchestrator.jobs.suite import load_suite

        request, its_config = load_suite(suite, given)
        config = config or its_config
    else:
        request = Request(**given)
    if dry_run:
        return _list_cells(api.pinned_against(request.checked(), db), config, db, json)
    with ProgressView() as progress:
        runs = api.submit_request(request, config, db, progress, detach=detach)
    conclude(runs, json, db, detached=detach)


def _list_cells(request: Request, config: Path | None, db: str | None, json: bool) -> None:
    from rich.text import Text

    from orchestrator.cli.progress import ProgressView
    from orchestrator.formats.run import CELL
    from orchestrator.formats.schema import write
    from orchestrator.jobs import job

    with api.explaining_full_disk():
        cells = job.list_cells(request, config, db, report=ProgressView())
    if not json:
        return show(Text("\n".join(cell_labels(cells))))
    print_json({"job": None, "runs": [write(CELL, cell) for cell in cells]})
