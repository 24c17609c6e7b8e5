"""`orch profiles`: stored profiles, and how any profile is printed."""

import json as json_text
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import output
from orchestrator.cli.options import Db, Device, Json, Model
from orchestrator.errors import InputError
from orchestrator.text import split_commas
from orchestrator.values import Profile

if TYPE_CHECKING:
    from orchestrator.profiling.breakdown import Failure
    from orchestrator.store import Store

TOP = 30
Top = Annotated[int, typer.Option("--top", metavar="N", min=0, help="List N kernels; 0 lists all.")]
Trace = Annotated[
    Path | None, typer.Option("--trace", metavar="FILE", help="Also write a trace for ui.perfetto.dev.")
]
Ids = Annotated[list[str], typer.Argument(metavar="ID", help="Profile ids, or latest.")]

app = typer.Typer(help="List, show or delete stored profiles.", rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _alone(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_()


@app.command("list")
def list_(
    model: Model = None,
    device: Device = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=0, help="At most N profiles; 0 lists all.")
    ] = 20,
    db: Db = None,
    json: Json = False,
) -> None:
    """List profiles, newest first."""
    from orchestrator.formats.profile import PROFILE
    from orchestrator.formats.schema import write
    from orchestrator.history.refs import model_name
    from orchestrator.report.terminal.profiles import listing
    from orchestrator.store import Store

    with Store.open(db, create=False) as store:
        found = store.profiles.newest(model and model_name(store, model), device, limit)
    if json:
        output.print_json({"profiles": [write(PROFILE, each) for each in found]})
    elif found:
        output.show(listing(found))
    else:
        output.note(f"No profiles {'match' if model or device else 'yet'}. Make one with: orch profile MODEL")


@app.command()
def show(ids: Ids, top: Top = TOP, trace: Trace = None, db: Db = None, json: Json = False) -> None:
    """Show profiles side by side, or the difference between two."""
    from orchestrator.store import Store

    check_trace(trace)
    with Store.open(db, create=False) as store:
        found = [store.profiles.get(id) for id in _ids(store, ids)]
    present([found], (), top, trace, json)


@app.command()
def delete(ids: Ids, db: Db = None, json: Json = False) -> None:
    """Delete profiles for good."""
    from orchestrator.store import Store

    with Store.open(db, create=False) as store:
        numbers = list(dict.fromkeys(_ids(store, ids)))
        store.profiles.delete(numbers)
    if json:
        return output.print_json({"profiles": numbers})
    output.note(f"Deleted profile{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}.")


def check_trace(path: Path | None) -> None:
    """Refuse, before any work, a place that cannot or should not take a trace."""
    from orchestrator.files import spare_database

    if path and path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as: --trace {path / 'trace.json'}")
    if path:
        spare_database(path)


def present(
    groups: Sequence[Sequence[Profile]],
    failures: Sequence["Failure"],
    top: int,
    trace: Path | None,
    json: bool,
) -> None:
    """Print profiles, as JSON or as one table for each group."""
    from orchestrator.report.json.profiles import result_record
    from orchestrator.report.terminal.layout import Line
    from orchestrator.report.terminal.profiles import view

    profiles = [each for group in groups for each in group]
    if json:
        output.print_json(result_record(groups, failures))
    else:
        for place, group in enumerate(groups):
            if place:
                output.show(Line())
            output.show(view(group, top))
    for each in profiles:
        for warning in each.warnings:
            output.note(f"warning: profile {each.id}: {warning.message} [{warning.code}]")
    if trace and profiles:
        _write_trace(profiles, trace)


def _write_trace(profiles: Sequence[Profile], path: Path) -> None:
    from orchestrator.files import destination
    from orchestrator.report.export.trace import trace

    again = f"orch profiles show {' '.join(str(each.id) for each in profiles)} --trace FILE"
    with destination(path, f"name another file in: {again}") as file:
        json_text.dump(trace(profiles), file)
    output.note(f"Wrote {path}. Open it at https://ui.perfetto.dev")


def _ids(store: "Store", given: Sequence[str]) -> list[int]:
    ids = []
    for word in split_commas(given) or ("",):
        if re.fullmatch("[0-9]{1,30}", word):
            ids.append(int(word))
        elif word.lower() != "latest":
            raise InputError(f'"{word:.40}" does not name a profile; give an id from: orch profiles list')
        elif newest := store.profiles.newest(limit=1):
            ids.append(newest[0].id)
        else:
            raise InputError(f"there is no profile in {store.name}; make one with: orch profile MODEL")
    return ids
