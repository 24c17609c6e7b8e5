"""The devices of one command, and the tracker on which each is found."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orch_worker.forker import Forker
from orch_worker.tracker_client import Address
from orchestrator.compiler import targets
from orchestrator.errors import InputError, NoAnswerError, suggestion
from orchestrator.fleet import config as fleet_config
from orchestrator.fleet import directory
from orchestrator.fleet.config import DeviceConfig
from orchestrator.fleet.private import PrivateFleet
from orchestrator.values import Target

LOCAL = "local"
_START_TIMEOUT_S = 60


@dataclass(frozen=True)
class Device:
    name: str
    tracker: Address
    target: Target | None  # when the config states it
    workers: int  # how many to expect


class Fleet:
    def __init__(self, config_path: Path | str | None) -> None:
        self.config_file = fleet_config.locate(config_path)
        self.config = fleet_config.load(config_path)
        self.configured = {**self.config.devices}
        self.listed: dict[str, directory.Entry] = {}
        self.trouble: str | None = None  # why the shared tracker cannot be reached
        self._shared: Address | None = None
        self._private: PrivateFleet | None = None
        if self.config.tracker or any(not device.workers for device in self.configured.values()):
            self._consult_tracker()
        if LOCAL not in self.listed:
            self.configured.setdefault(LOCAL, DeviceConfig.model_validate({"workers": [{}]}))

    def names(self) -> list[str]:
        return list({**self.configured, **self.listed})

    def is_private(self, name: str) -> bool:
        return name in self.configured and bool(self.configured[name].workers) and name not in self.listed

    def select(self, wanted: Sequence[str]) -> list[Device]:
        """The named devices. None, or `all`, means those of the config and the tracker, or else `local`."""
        everything = list({**self.config.devices, **self.listed}) or [LOCAL]
        typed = [
            each for name in wanted or ["all"] for each in (everything if name.lower() == "all" else [name])
        ]
        names = list(dict.fromkeys(self._spelled(name) for name in typed))
        if unknown := [name for name in names if name not in self.names()]:
            raise self._no_such_device(unknown)
        if private := [name for name in names if self.is_private(name)]:
            self._private = PrivateFleet(self.configured, private, self.config.cache)
        return [self._device(name) for name in names]

    def start(self, forker: Forker, devices: Sequence[Device]) -> None:
        """Start the selected devices that are private, and wait until all their workers are listed."""
        if self._private is None:
            return
        self._private.start(forker)
        deadline = time.monotonic() + _START_TIMEOUT_S
        for device in (device for device in devices if self.is_private(device.name)):
            while (
                len(directory.read(device.tracker).get(device.name, directory.Entry()).workers)
                < device.workers
            ):
                if time.monotonic() > deadline:
                    raise NoAnswerError(
                        f'the worker of "{device.name}" did not start; see the log in ORCH_HOME'
                    )
                time.sleep(0.02)

    def absence(self, device: Device) -> str | None:
        """Why a selected device has no worker, if it has none."""
        if device.workers:
            return None
        return self.trouble or f'no worker serves "{device.name}" on the tracker; start one with that key'

    def close(self) -> None:
        if self._private:
            self._private.close()

    def _consult_tracker(self) -> None:
        tracker = self.config.tracker or fleet_config.TrackerConfig.model_validate({})
        self._shared = (tracker.host, tracker.port)
        try:
            self.listed = directory.read(self._shared)
        except OSError as error:
            self.trouble = (
                f"no tracker answers at {tracker.host}:{tracker.port} ({error.strerror or error}); "
                f"start it, or correct [tracker] in {self.config_file}"
            )

    def _spelled(self, typed: str) -> str:
        alike = [name for name in self.names() if name.lower() == typed.lower()]
        return alike[0] if len(alike) == 1 else typed

    def _device(self, name: str) -> Device:
        stated = self.configured[name].target if name in self.configured else None
        target = None if stated is None else targets.from_config(stated)
        if self._private and self.is_private(name):
            return Device(name, self._private.address, target, len(self.configured[name].workers))
        assert self._shared
        return Device(name, self._shared, target, len(self.listed.get(name, directory.Entry()).workers))

    def _no_such_device(self, unknown: Sequence[str]) -> Exception:
        quoted = " or ".join(f'"{name}"' for name in unknown)
        if self.trouble:
            return NoAnswerError(f"cannot look for the device {quoted}: {self.trouble}")
        return InputError(
            f"no device {quoted}{suggestion(unknown[0], self.names())}; there is {', '.join(self.names())}. "
            f"Add one as [devices.{unknown[0]}] in {self.config_file}"
        )
