"""A tracker and workers on loopback that serve one command and end with it."""

import socket
from collections.abc import Mapping, Sequence

from orch_worker import cores
from orch_worker.child import Child
from orch_worker.forker import Forker
from orch_worker.spec import WorkerSpec
from orch_worker.tracker_client import Address
from orchestrator.errors import InputError
from orchestrator.fleet.config import CacheConfig, DeviceConfig
from orchestrator.home import home


def core_shares(devices: Mapping[str, DeviceConfig]) -> list[tuple[str, list[int], int]]:
    """The device, cores and threads of each worker on this machine."""
    workers = [(name, worker) for name, device in devices.items() for worker in device.workers]
    shares = cores.share_out([(worker.threads, worker.cores) for _, worker in workers], cores.physical())
    return [
        (name, share, worker.threads or len(share))
        for (name, worker), share in zip(workers, shares, strict=True)
    ]


def check_share(device: str, share: Sequence[int], threads: int) -> None:
    if missing := sorted(set(share) - set(cores.usable())):
        raise InputError(
            f'device "{device}": this machine has no core {missing[0]}; choose from {cores.usable()}'
        )
    if threads > len(share):
        raise InputError(
            f'device "{device}" wants {threads} threads, and this machine has {len(share)} cores; '
            "lower threads, or name hyper-threads with cores = [...]"
        )


class PrivateFleet:
    def __init__(
        self, devices: Mapping[str, DeviceConfig], wanted: Sequence[str], cache: CacheConfig
    ) -> None:
        # Shared out among all configured devices, so that each gets the same cores whichever are used.
        self._shares = [share for share in core_shares(devices) if share[0] in wanted]
        for share in self._shares:
            check_share(*share)
        self._cache = cache
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.address: Address = self._listener.getsockname()
        self._children: list[Child] = []

    def start(self, forker: Forker) -> None:
        self._children.append(forker.start("orchestrator.fleet.tracker:serve", fds=[self._listener.fileno()]))
        for device, share, threads in self._shares:
            folder = str(home() / "worker-cache")
            spec = WorkerSpec(device, self.address, tuple(share), threads, folder, self._cache.limit_bytes)
            self._children.append(forker.start("orch_worker.worker:run", spec))

    def close(self) -> None:
        for child in reversed(self._children):
            child.close()
        self._listener.close()
