"""`orch tuning`: the records that tunes have left."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator import api
from orchestrator.cli.options import Config, Db, Json
from orchestrator.cli.output import note, print_json, show
from orchestrator.cli.request import Given, Models, with_options
from orchestrator.errors import InputError
from orchestrator.request import WORKLOAD_OPTIONS, Request

if TYPE_CHECKING:
    from orchestrator.compiler.records import TuningRecord
    from orchestrator.store import Store

app = typer.Typer(help="See, share and delete the records of orch tune.", rich_markup_mode=None)

TunedIn = Annotated[str | None, typer.Option("--model", metavar="NAME", help="The model that was tuned.")]
Kind = Annotated[
    str | None, typer.Option("--hardware", metavar="TEXT", help="Part of the hardware's name, or its id.")
]
Key = Annotated[str | None, typer.Option("--kernel", metavar="KEY", help="A kernel's key, or its start.")]


@app.command("list")
def list_(
    model: TunedIn = None, hardware: Kind = None, kernel: Key = None, db: Db = None, json: Json = False
) -> None:
    """List the records, by kind of hardware."""
    from orchestrator.formats import tuning
    from orchestrator.report.terminal import tuning as view
    from orchestrator.store import Store

    with Store.open(db, create=False) as store:
        records = _chosen(store, model, hardware, kernel)
    if json:
        print_json({"records": [{"hardware_id": r.hardware.id, **tuning.RECORD.write(r)} for r in records]})
    elif records:
        show(view.record_table(records))
    else:
        note("There are no such tuning records. Make some with: orch tune MODEL")


@app.command()
@with_options("devices", *WORKLOAD_OPTIONS, "tuning_log")
def coverage(
    models: Models,
    given: Given,
    config: Config = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Name the kernels of a model that no record covers."""
    from orchestrator.cli.progress import ProgressView
    from orchestrator.report.json.tuning import coverage_record
    from orchestrator.report.terminal import tuning as view
    from orchestrator.tuning import inspecting

    request = Request(tuple(models), **given).checked()
    with ProgressView() as progress, api.explaining_full_disk():
        found = inspecting.inspect(request, config, db, progress)
    if json:
        print_json({"coverage": [coverage_record(each) for each in found]})
    else:
        show(view.coverage_summary(found))
    for summary in dict.fromkeys(each.log for each in found if each.log):
        note(summary)
    if any(kernel.is_missing for each in found for kernel in each.kernels):
        note("To tune just those, give the same arguments to: orch tune --only-missing")


@app.command()
def export(
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="The file to write. [default: print it]"),
    ] = None,
    model: TunedIn = None,
    hardware: Kind = None,
    kernel: Key = None,
    db: Db = None,
    json: Annotated[bool, typer.Option("--json", help="The file is always JSON.")] = False,
) -> None:
    """Write records to a file for orch tuning import."""
    from orchestrator.files import destination
    from orchestrator.formats import tuning
    from orchestrator.store import Store

    out = None if out == Path("-") else out
    with Store.open(db, create=False) as store:
        records = _some(_chosen(store, model, hardware, kernel))
    with destination(out) as file:
        file.write(tuning.text_of(records))
    if out:
        note(f"Wrote {_counted(len(records))} to {out}.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From orch tuning export.")],
    db: Db = None,
    json: Json = False,
) -> None:
    """Merge exported records. Of two for one kernel, the one that gains more stays."""
    from orchestrator.formats import tuning
    from orchestrator.store import Store
    from orchestrator.tuning.transfer import merge

    records = tuning.read(file)
    with Store.open(db) as store:
        done = merge(store.tuning, records)
    if json:
        return print_json(dataclasses.asdict(done))
    print(f"Added {_counted(done.added)}, replaced {done.replaced}, and skipped {done.skipped}.")


@app.command()
def delete(
    model: TunedIn = None, hardware: Kind = None, kernel: Key = None, db: Db = None, json: Json = False
) -> None:
    """Delete records and their trials. Those kernels get their defaults again."""
    from orchestrator.store import Store

    if not (model or hardware or kernel):
        raise InputError("say which records to delete, with --model, --hardware or --kernel")
    with Store.open(db, create=False) as store:
        records = _some(_chosen(store, model, hardware, kernel))
        store.tuning.forget(records)
    if json:
        return print_json({"deleted": len(records)})
    print(f"Deleted {_counted(len(records))}.")


@app.command()
def merge(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH", help="MetaSchedule databases.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write it in.")],
    json: Json = False,
) -> None:
    """Merge MetaSchedule databases into one. Stock TVM reads it too."""
    from orchestrator.formats import metaschedule

    log = metaschedule.merge([str(path) for path in paths], out)
    counts = {"records": sum(log.trials.values()), "bad_lines": log.bad_lines}
    if json:
        return print_json(counts)
    print(f"Merged {_counted(counts['records'])}; bad lines skipped: {log.bad_lines}.")


def _chosen(
    store: "Store", model: str | None, hardware: str | None, kernel: str | None
) -> list["TuningRecord"]:
    def on_hardware(record: "TuningRecord", text: str) -> bool:
        # A short word such as "a100" could also begin an id.
        return text in str(record.hardware).lower() or (
            len(text) >= 8 and record.hardware.id.startswith(text)
        )

    return [
        record
        for record in store.tuning.records()
        if not model or record.model.lower() in (model.lower(), Path(model).stem.lower())
        if not hardware or on_hardware(record, hardware.lower())
        if not kernel or record.kernel.startswith(kernel.lower())
    ]


def _some(records: list["TuningRecord"]) -> list["TuningRecord"]:
    if not records:
        raise InputError("there are no such tuning records; see: orch tuning list")
    return records


def _counted(count: int) -> str:
    return f"{count} record{'s' * (count != 1)}"
