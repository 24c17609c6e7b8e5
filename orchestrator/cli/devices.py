"""`orch devices` and `orch doctor`."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import parsing
from orchestrator.cli.options import Config, Json
from orchestrator.cli.output import note, print_json, show
from orchestrator.errors import NoAnswerError
from orchestrator.text import split_commas

if TYPE_CHECKING:
    from rich.console import RenderableType

    from orchestrator.fleet.status import DeviceStatus, WorkerStatus


def devices(
    watch: Annotated[bool, typer.Option("--watch", help="Show it again every second, until Ctrl-C.")] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Show each device, and what is free, busy, queued or down."""
    from orchestrator.fleet.fleet import Fleet
    from orchestrator.fleet.status import device_status

    with contextlib.closing(Fleet(config)) as fleet:
        shown = None
        while True:
            found = device_status(fleet)
            if (found, fleet.trouble) != shown:
                shown = (found, fleet.trouble)
                if watch and sys.stdout.isatty():
                    print("\x1b[H\x1b[J", end="")  # clear the screen
                if json:
                    print_json({"devices": [dataclasses.asdict(device) for device in found]})
                else:
                    show(_table(found))
                if watch and fleet.trouble:
                    note(fleet.trouble)
            if not watch:
                break
            time.sleep(1)
            fleet.refresh()
    if fleet.trouble:
        raise NoAnswerError(fleet.trouble)


def doctor(
    devices: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="Only these. [default: all]", autocompletion=parsing.complete_devices
        ),
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Test each link from SSH to a real kernel, and name the fix. Exits 1 if one fails."""
    from orchestrator.doctor.checks import examine
    from orchestrator.report.terminal.layout import Line

    findings = []
    for finding in examine(config, split_commas(devices)):
        findings.append(finding)
        if not json:
            show(
                Line(
                    f"{'ok  ' if finding.ok else 'FAIL'} {finding.step:7} {finding.subject}: {finding.detail}"
                )
            )
    healthy = all(finding.ok for finding in findings)
    if json:
        print_json({"ok": healthy, "checks": [dataclasses.asdict(finding) for finding in findings]})
    raise typer.Exit(0 if healthy else 1)


def _table(found: Sequence["DeviceStatus"]) -> "RenderableType":
    from rich.console import Group

    from orchestrator.report.terminal.layout import Grid, Line

    counts = ("total", "free", "busy", "queued", "down")
    rows = [
        {
            "device": device.name,
            **{name: str(getattr(device, name)) for name in counts},
            "hardware": "; ".join(dict.fromkeys(_hardware(each) for each in device.workers if each.hardware))
            or "unknown",
        }
        for device in found
    ]
    remarks = [Line(remark) for device in found for remark in _remarks(device)]
    return Group(Grid(rows, right=counts), *remarks)


def _remarks(device: "DeviceStatus") -> Iterator[str]:
    for worker in device.workers:
        if worker.holder:
            yield f"{worker.name} is held by {worker.holder}"
        elif worker.state in ("down", "stopped", "drained", "starting"):
            yield f"{worker.name} is {worker.state}" + (f": {worker.error}" if worker.error else "")
    if device.queue:
        yield f"waiting for {device.name}: {', '.join(device.queue)}"


def _hardware(worker: "WorkerStatus") -> str:
    if "gpu" in worker.hardware:
        return str(worker.hardware["gpu"])
    name = worker.hardware.get("cpu") or worker.hardware.get("arch")
    return f"{name}, {worker.threads} thread{'s' if worker.threads != 1 else ''}"
