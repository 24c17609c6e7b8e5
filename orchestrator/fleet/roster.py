"""The workers that a config asks for, each under a name that survives edits to the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orch_worker.protocol import Wanted
from orchestrator import tomlfile
from orchestrator.fleet.config import Config, DeviceConfig, WorkerConfig


@dataclass(frozen=True)
class Member:
    name: str  # such as p4@gpu-a/gpu0
    device: str
    config: WorkerConfig

    def wanted(self, mode: str = "up", generation: int = 0, advertised_port: int | None = None) -> Wanted:
        config = self.config
        return Wanted(
            self.name,
            self.device,
            config.threads,
            config.cores,
            config.gpu,
            mode,
            generation,
            advertised_port,
        )


def members(devices: Mapping[str, DeviceConfig]) -> list[Member]:
    found, seen = [], Counter[str]()
    for device, settings in devices.items():
        for worker in settings.workers:
            name = f"{device}@{worker.ssh or 'local'}" + ("" if worker.gpu is None else f"/gpu{worker.gpu}")
            seen[name] += 1
            found.append(Member(name if seen[name] == 1 else f"{name}#{seen[name]}", device, worker))
    return found


def from_flags(device: str, workers: Sequence[Mapping[str, Any]]) -> list[Member]:
    """The workers that `orch workers add` was asked for, checked as the config's are."""
    tables = [{key: value for key, value in worker.items() if value is not None} for worker in workers]
    unique = [table for index, table in enumerate(tables) if table not in tables[:index]]
    return members(
        tomlfile.validate(
            {"devices": {device: {"workers": unique}}}, Config, "cannot add this worker"
        ).devices
    )
