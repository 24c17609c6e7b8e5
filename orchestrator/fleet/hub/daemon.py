"""The hub's main loop: keep the tracker up, and a link to each host that the config names."""

import contextlib
import json
import logging
import os
import socket
import time
from pathlib import Path
from typing import TYPE_CHECKING

from orch_worker.host.admission import EVERYONE
from orch_worker.host.child import Child, ChildError, Link, Unimported
from orch_worker.host.forker import RUNTIME_ONLY, Forker
from orch_worker.tracker_client import Address
from orchestrator import tomlfile
from orchestrator.errors import InputError, OrchError
from orchestrator.fleet import config as fleet_config
from orchestrator.fleet import directory, roster
from orchestrator.fleet.config import Config, TrackerConfig
from orchestrator.fleet.hub import files
from orchestrator.fleet.hub.link import HostLink

if TYPE_CHECKING:
    from orchestrator.fleet import tracker
else:
    tracker = Unimported("orchestrator.fleet.tracker")

log = logging.getLogger(__name__)

_TICK_S = 0.2
_LAST_GOOD = "config.json"


def run(_: Link, config_file: Path, lock: Path, held: os.stat_result) -> None:
    """Serve until the keeper's lock is gone, as when the home is deleted: no command could stop it then."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", force=True)
    logging.getLogger("paramiko").setLevel(logging.CRITICAL)
    hub = _Hub(config_file)
    while lock.exists() and os.path.samestat(lock.stat(), held):
        hub.tick()
        time.sleep(_TICK_S)


def _load(config_file: Path) -> Config:
    """Read the config, and keep a copy for a hub that restarts while the file is faulty."""
    text = tomlfile.read_text(config_file) if config_file.exists() else fleet_config.NEW_FILE
    config = tomlfile.parse(text, Config, config_file)
    with contextlib.suppress(OSError):
        files.write(_LAST_GOOD, {str(config_file): text})
    return config


def _load_or_last_good(config_file: Path) -> Config:
    try:
        return _load(config_file)
    except InputError:
        with contextlib.suppress(OSError, ValueError, KeyError):
            text = json.loads(files.path(_LAST_GOOD).read_text())[str(config_file)]
            return tomlfile.parse(text, Config, config_file)
        raise


class _Hub:
    def __init__(self, config_file: Path) -> None:
        self._file, self._allow_file = config_file, files.path("allow.json")
        self._config = _load_or_last_good(config_file)
        self._settings = self._config.tracker or TrackerConfig.model_validate({})
        self._listener, self._address = _listen(self._settings)
        self._links: dict[tuple[str | None, int], HostLink] = {}
        self._forker = (
            Forker.launch(["orch_worker.tvm_runtime", tracker.__name__], RUNTIME_ONLY)
            if self._listener
            else None
        )
        self._tracker: Child | None = None
        self._tracker_pid: int | None = None
        self._started, self._applied = time.time(), ""
        self._error: str | None = None
        self._written: files.HubStatus | None = None
        log.info("serving %s at %s:%d", self._file, *self._address)

    def tick(self) -> None:
        if (stamp := files.stamp(self._file)) != self._applied:
            self._apply()
            self._applied = stamp
        self._keep_tracker()
        if (status := self._status()) != self._written:
            with contextlib.suppress(OSError):  # a full disk is no reason to drop the fleet
                files.write("status.json", status)
                self._written = status

    def _keep_tracker(self) -> None:
        if self._forker is None or self._listener is None:
            return
        if self._tracker:
            try:
                self._tracker.events(0)
                if not self._tracker.done:
                    return
            except ChildError as error:
                log.warning("the tracker ended (%s); starting it again", error)
            self._tracker.close()
        fds = [self._listener.fileno()]
        self._tracker = self._forker.start(
            tracker.serve, files.path("status.json"), str(self._allow_file), fds=fds
        )
        (self._tracker_pid,) = self._tracker.events(None)

    def _apply(self) -> None:
        try:
            self._config, self._error = _load(self._file), None
        except OrchError as error:
            log.warning("keeping the previous config: %s", error)
            self._error = str(error)
        try:
            files.write(self._allow_file.name, [EVERYONE] if self._settings.lan else self._config.allow)
        except OSError as error:
            log.warning("admitting nobody else, as the list cannot be written: %s", error)
            self._allow_file.unlink(missing_ok=True)
        wishes = files.read_wishes()
        by_link: dict[tuple[str | None, int], list[roster.Member]] = {}
        for member in roster.members(self._config.devices):
            host = member.config.ssh
            by_link.setdefault((host, wishes.reconnects.get(host or "", 0)), []).append(member)
        for key in self._links.keys() - by_link.keys():
            self._links.pop(key).close()
        for key, members in by_link.items():
            if key not in self._links:
                self._links[key] = HostLink(key[0], self._address, self._settings.lan, str(self._allow_file))
            wanted = [
                each.wanted(wishes.modes.get(each.name, "up"), wishes.generations.get(each.name, 0))
                for each in members
            ]
            self._links[key].order(wanted, self._config.cache.limit_bytes)

    def _status(self) -> files.HubStatus:
        workers = [status for link in self._links.values() for status in link.status()]
        devices = {
            name: {"target": each.target, "price": each.price, "price_per_hour": each.price_per_hour}
            for name, each in self._config.devices.items()
        }
        return files.HubStatus(
            str(self._file),
            self._address,
            self._started,
            self._applied,
            self._tracker_pid,
            workers,
            devices,
            self._error,
            files.code_hash(),
            self._settings.lan,
        )


def _listen(settings: TrackerConfig) -> tuple[socket.socket | None, Address]:
    """Open the tracker's socket in the hub, so that clients wait, not fail, while the tracker restarts.

    There is no socket when the config names a tracker that is already there.
    """
    stated = "port" in settings.model_fields_set
    previous = files.read_status()
    ports = [settings.port] if stated else [*([previous.address[1]] if previous else []), settings.port, 0]
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    for port in ports:
        try:
            listener = socket.create_server((settings.host, port), family=family, backlog=1024)
            return listener, (settings.host, listener.getsockname()[1])
        except OSError as error:
            cause = error
    with contextlib.suppress(OSError):
        if directory.read((settings.host, settings.port)).hub is None:
            return None, (settings.host, settings.port)
    raise InputError(
        f"cannot listen on {settings.host}:{settings.port} ({cause.strerror}); change it under [tracker]"
    )
