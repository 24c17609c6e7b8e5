"""What a tracker says of its devices."""

from dataclasses import dataclass
from typing import Any

from orch_worker import protocol
from orch_worker.protocol import WorkerInfo
from orch_worker.tracker_client import Address, TrackerClient


@dataclass(frozen=True)
class Listed:
    """A worker on the tracker. A stock server says nothing of itself."""

    address: str
    info: WorkerInfo | None
    state: str | None
    holder: str | None


@dataclass(frozen=True)
class Entry:
    workers: tuple[Listed, ...] = ()
    free: int = 0
    queued: int = 0


def read(tracker: Address) -> dict[str, Entry]:
    """Every device that has a worker there. Raises OSError."""
    with TrackerClient(tracker, timeout_s=4) as client:
        return parse(client.summary())


def parse(summary: dict[str, Any]) -> dict[str, Entry]:
    workers: dict[str, list[Listed]] = {}
    for server in summary["server_info"]:
        info = protocol.build(WorkerInfo, server["orch"]) if "orch" in server else None
        listed = Listed(":".join(map(str, server["addr"])), info, server.get("state"), server.get("holder"))
        workers.setdefault(server["key"].partition(":")[2], []).append(listed)
    queues = {name: summary["queue_info"].get(name, {}) for name in workers}
    return {
        name: Entry(
            tuple(sorted(listed, key=lambda each: each.address)),
            queues[name].get("free", 0),
            queues[name].get("pending", 0),
        )
        for name, listed in sorted(workers.items())
    }
