"""`orch devices`."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from orchestrator.cli.options import Config, Json
from orchestrator.cli.output import print_json, show
from orchestrator.errors import NoAnswerError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from orchestrator.fleet.status import DeviceStatus, WorkerStatus


def devices(config: Config = None, json: Json = False) -> None:
    """Show each device's hardware, and what is free, busy, queued or down."""
    from orchestrator.fleet.fleet import Fleet
    from orchestrator.fleet.status import device_status

    fleet = Fleet(config)
    found = device_status(fleet)
    if json:
        print_json({"devices": [dataclasses.asdict(device) for device in found]})
    else:
        show(_table(found))
    if fleet.trouble:
        raise NoAnswerError(fleet.trouble)


def _table(found: Sequence["DeviceStatus"]) -> "RenderableType":
    from rich.console import Group

    from orchestrator.report.layout import Grid, Line

    counts = ("total", "free", "busy", "queued", "down")
    rows = [
        {
            "device": device.name,
            **{name: str(getattr(device, name)) for name in counts},
            "hardware": "; ".join(dict.fromkeys(map(_hardware, device.workers))) or "unknown",
        }
        for device in found
    ]
    holders = [
        Line(f"{device.name}: {worker.id} is held by {worker.holder}")
        for device in found
        for worker in device.workers
        if worker.holder
    ]
    return Group(Grid(rows, right=counts), *holders)


def _hardware(worker: "WorkerStatus") -> str:
    if not worker.hardware:
        return "unknown"
    name = worker.hardware.get("cpu") or worker.hardware.get("arch")
    return f"{name}, {worker.threads} thread{'s' if worker.threads != 1 else ''}"
