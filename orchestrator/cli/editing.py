"""`orch tag` and `orch delete`."""

import itertools
import sys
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
from orchestrator.errors import InputError
from orchestrator.request import check_tags, parse_tags
from orchestrator.text import counted_runs


def tag(
    words: Annotated[
        list[str], typer.Argument(metavar="REF|KEY=VALUE", help="The runs, then the tags to set.")
    ],
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Remove a tag. Repeatable.")] = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Set or remove tags on past runs."""
    from orchestrator.history.transfer import choose
    from orchestrator.store import Store

    refs = [word for word in words if "=" not in word or word.strip().lower().startswith("tag:")]
    tags, keys = parse_tags(word for word in words if word not in refs), [key.strip() for key in remove or ()]
    if not refs or not (tags or keys):
        raise InputError("name runs and a tag, as in: orch tag job:5 release=1.4")
    if wrong := [key for key in keys if "=" in key or key in tags]:
        raise InputError(f'cannot remove "{wrong[0]}"; give just the KEY of a tag that is not also being set')
    check_tags(tags)
    with Store.open(db, create=False) as store:
        ids = store.archive.tag(choose(store, refs, {}), tags, keys)
    print_json({"runs": ids}) if json else print(f"Updated the tags of {counted_runs(len(ids))}.")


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
    batch: Batch = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    db: Db = None,
    json: Json = False,
) -> None:
    """Delete runs for good, with their samples and profiles."""
    from orchestrator.history.transfer import choose
    from orchestrator.store import Store

    filters = given_filters(model, device, runtime, tag, status, since, until, job, batch)
    if not (refs or filters):
        raise InputError("name the runs to delete, as in: orch delete 17, or orch delete --status failed")
    with Store.open(db, create=False) as store:
        job_of = store.archive.deletable(choose(store, refs or (), filters))
        ids = ", ".join(map(str, itertools.islice(job_of, 8))) + (", ..." if len(job_of) > 8 else "")
        what = f"{counted_runs(len(job_of))} ({ids}) from {store.name}"
        if job_of and not yes:
            if not sys.stdin.isatty():
                raise InputError(f"this would delete {what}; add --yes to do so")
            if not typer.confirm(f"Delete {what}?", err=True):
                note("Nothing was deleted.")
                raise typer.Exit(1)
        if job_of:
            store.archive.delete(job_of)
    print_json({"runs": list(job_of)}) if json else note(f"Deleted {what}." if job_of else "No runs match.")
