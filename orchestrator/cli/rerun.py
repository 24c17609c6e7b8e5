"""`orch rerun`."""

from dataclasses import replace
from typing import Annotated

import typer

from orchestrator import api
from orchestrator.cli.options import ConfigFlag, Db, Detach, Json
from orchestrator.cli.output import note
from orchestrator.cli.results import conclude
from orchestrator.errors import InputError
from orchestrator.home import Place
from orchestrator.request import Request, parse_tags
from orchestrator.values import Job, Run


def rerun(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or latest.")],
    tag: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A tag for the new run. Repeatable.")
    ] = None,
    detach: Detach = False,
    config: ConfigFlag = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Measure a past run's workload again, as a new job."""
    from orchestrator.cli.progress import ProgressView

    tags = parse_tags(tag or ())
    request, fleet_file = planned_again(*stored_run(run, db, "rerun"), config)
    with ProgressView() as progress:
        request = replace(request, tags={**request.tags, **tags})
        runs = api.submit_request(request, fleet_file, db, progress, detach=detach)
    conclude(runs, json, db, detached=detach)


def stored_run(ref: str, db: Place, command: str) -> tuple[Run, Job]:
    from orchestrator.history import refs
    from orchestrator.store import Store

    if refs.kind_of(ref) in ("file", None):
        raise InputError(f'"{ref}" does not name a stored run; give its id, as in: orch {command} 17')
    with Store.open(db, create=False) as store:
        run = refs.one_run(store, ref)
        return run, store.job(run.job)


def planned_again(run: Run, job: Job, config: Place) -> tuple[Request, Place]:
    """The request and the fleet file that measure a run again. Warns if its model has changed."""
    from orchestrator.jobs.rerun import config_of, plan_rerun

    fleet_file = config or config_of(job)
    with api.explaining_full_disk():
        request, change = plan_rerun(run, job, fleet_file)
    if change:
        note(f"warning: {change}")
    return request, fleet_file
