"""The files through which commands and the hub talk. Commands write what is wanted; the hub, what is."""

import contextlib
import dataclasses
import fcntl
import functools
import hashlib
import json
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orch_worker import protocol
from orch_worker.tracker_client import Address
from orchestrator.files import replacing
from orchestrator.home import home


@dataclass(frozen=True)
class MemberStatus:
    name: str
    device: str
    state: str  # starting, up, draining, drained, stopped (on purpose) or down
    error: str | None = None
    pid: int | None = None
    restarts: int = 0


@dataclass(frozen=True)
class HubStatus:
    config: str
    address: Address
    started: float
    applied: str  # the `stamp` of what the hub has acted on
    tracker_pid: int | None  # None when the hub joined a tracker that was there
    workers: list[MemberStatus]
    devices: dict[str, dict[str, Any]]  # each one's target and prices, for teammates
    error: str | None = None  # why the config's latest edit was not taken
    code: str = ""  # the `code_hash` when it started
    lan: bool = False  # as the config said when it started

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "HubStatus":
        workers = [protocol.build(MemberStatus, each) for each in fields["workers"]]
        return protocol.build(cls, {**fields, "address": tuple(fields["address"]), "workers": workers})


@dataclass(frozen=True)
class Wishes:
    """What `orch workers` has asked for. It outlasts the hub, so a drained worker stays drained."""

    modes: dict[str, str] = field(default_factory=dict)  # by worker; "up" when absent
    generations: dict[str, int] = field(default_factory=dict)  # by worker; a new one restarts it
    reconnects: dict[str, int] = field(default_factory=dict)  # by host; a new one makes a new link


def path(name: str) -> Path:
    folder = home() / "hub"
    folder.mkdir(exist_ok=True)
    return folder / name


def log_name(host: str | None) -> str:
    return "host-" + urllib.parse.quote(host, safe="@")[:150] if host else "workers"


def stamp(config: Path) -> str:
    """A text that changes whenever the config file or wishes.json does."""
    parts = []
    for file in (config, path("wishes.json")):
        with contextlib.suppress(OSError):
            status = file.stat()
            parts.append((status.st_ino, status.st_mtime_ns, status.st_size))
    return str(parts)


@functools.cache
def code_hash() -> str:
    """A hash of the code that a hub and its workers run."""
    folders = Path(protocol.__file__).parent, Path(__file__).parents[1]
    sources = (file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()


def read_status() -> HubStatus | None:
    """The hub's status as it was last written, even by a hub that has ended."""
    with contextlib.suppress(OSError, ValueError):
        return HubStatus.from_json(json.loads(path("status.json").read_text()))
    return None


def read_wishes() -> Wishes:
    with contextlib.suppress(OSError, ValueError):
        return protocol.build(Wishes, json.loads(path("wishes.json").read_text()))
    return Wishes()


@contextlib.contextmanager
def editing_wishes() -> Iterator[Wishes]:
    with path("wishes.lock").open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        wishes = read_wishes()
        yield wishes
        write("wishes.json", wishes)


def write(name: str, value: object) -> None:
    with replacing(path(name)) as draft:
        draft.write_text(json.dumps(value, default=dataclasses.asdict))
