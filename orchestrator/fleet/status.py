"""What each device is doing now."""

from dataclasses import dataclass
from typing import Any

from orch_worker import probe
from orchestrator.fleet import directory, private
from orchestrator.fleet.fleet import Fleet


@dataclass(frozen=True)
class WorkerStatus:
    id: str
    state: str  # free, busy, waiting (for its cores), on demand, or unknown for a stock server
    holder: str | None
    threads: int | None
    hardware: dict[str, Any]


@dataclass(frozen=True)
class DeviceStatus:
    name: str
    total: int
    free: int
    busy: int
    queued: int
    down: int
    workers: tuple[WorkerStatus, ...]


def device_status(fleet: Fleet) -> list[DeviceStatus]:
    shares = private.core_shares(fleet.configured)
    found = []
    for name in fleet.names():
        if fleet.is_private(name):
            infos = [probe.worker_info(cores, threads) for device, cores, threads in shares if device == name]
            workers = tuple(
                WorkerStatus(info.id, "on demand", None, info.threads, info.hardware) for info in infos
            )
            found.append(DeviceStatus(name, len(workers), len(workers), 0, 0, 0, workers))
            continue
        entry = fleet.listed.get(name, directory.Entry())
        workers = tuple(_worker(listed) for listed in entry.workers)
        busy = max(0, len(workers) - entry.free)
        found.append(DeviceStatus(name, len(workers), entry.free, busy, entry.queued, 0, workers))
    return found


def _worker(listed: directory.Listed) -> WorkerStatus:
    if listed.info is None:
        return WorkerStatus(f"stock@{listed.address}", "unknown", None, None, {})
    info = listed.info
    return WorkerStatus(info.id, listed.state or "unknown", listed.holder, info.threads, info.hardware)
