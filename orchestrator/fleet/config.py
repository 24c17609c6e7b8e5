"""The fleet file, `orch.toml`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator, model_validator

from orch_worker.host.admission import CAN_TELL, EVERYONE
from orch_worker.host.cache import DEFAULT_LIMIT_BYTES
from orch_worker.protocol import DEVICE_NAME
from orch_worker.runtimes import RUNTIMES
from orchestrator import tomlfile
from orchestrator.compiler.target import targets
from orchestrator.errors import InputError
from orchestrator.fleet.ssh import parse_destination
from orchestrator.home import home
from orchestrator.tomlfile import Table

FILE_NAME = "orch.toml"
DEFAULT_PORT = 9190
NEW_FILE = "[tracker]\nallow = []\n"  # which admits its owner alone


def device_name(name: str) -> str:
    if name.lower() == "all":
        raise ValueError('"all" means every device; choose another name')
    if not DEVICE_NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a device; use up to 64 letters, digits and . _ + -")
    return name


def _destination(text: str) -> str:
    try:
        parse_destination(text)
    except InputError as error:
        raise ValueError(str(error)) from error
    return text


Destination = Annotated[str, AfterValidator(_destination)]


class TrackerConfig(Table):
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(DEFAULT_PORT, ge=1, le=65535)
    ssh: Destination | None = None
    lan: bool = False
    allow: list[Annotated[str, Field(min_length=1)]] | None = None

    @property
    def on_loopback(self) -> bool:
        return self.host in ("localhost", "::1") or self.host.startswith("127.")

    @model_validator(mode="after")
    def _a_reachable_address(self) -> "TrackerConfig":
        if self.lan and (self.on_loopback or self.host in ("0.0.0.0", "::")):
            raise ValueError("lan = true needs the hub's own address on that network; set it as host")
        return self


class CacheConfig(Table):
    limit_gb: float = Field(DEFAULT_LIMIT_BYTES / 1e9, gt=0)

    @property
    def limit_bytes(self) -> int:
        return int(self.limit_gb * 1e9)


class WorkerConfig(Table):
    ssh: Destination | None = None
    gpu: int | str | None = None
    python: str | None = Field(None, min_length=1)
    runtimes: list[str] = Field(default_factory=list)
    threads: int | None = Field(None, ge=1)
    cores: list[Annotated[int, Field(ge=0)]] | None = Field(None, min_length=1)

    @field_validator("gpu", mode="before")
    @classmethod
    def _a_card(cls, value: Any) -> Any:
        if not re.fullmatch(r"\d{1,3}|(GPU|MIG)-[0-9a-fA-F-]+", str(value)):
            raise ValueError(f"should be the index or the UUID that nvidia-smi -L shows, not {value!r:.60}")
        return int(value) if str(value).isdigit() else value

    @field_validator("runtimes")
    @classmethod
    def _known_runtimes(cls, names: list[str]) -> list[str]:
        if unknown := [name for name in names if name.lower() not in RUNTIMES]:
            raise ValueError(f'there is no runtime "{unknown[0]}"; choose from {", ".join(RUNTIMES)}')
        return [name.lower() for name in names]

    @model_validator(mode="after")
    def _a_core_for_each_thread(self) -> "WorkerConfig":
        if self.cores and len(set(self.cores)) < len(self.cores):
            raise ValueError("cores names a core twice; list each once")
        if self.cores and self.threads and self.threads > len(self.cores):
            raise ValueError(f"{self.threads} threads need {self.threads} cores; list more, or drop threads")
        return self


class DeviceConfig(Table):
    target: Any = None
    price: float | None = Field(None, gt=0)
    price_per_hour: float | None = Field(None, gt=0, allow_inf_nan=False)
    workers: list[WorkerConfig] = Field([], max_length=256)

    @field_validator("target")
    @classmethod
    def _a_target(cls, value: Any) -> Any:
        if not isinstance(value, str | dict):
            raise ValueError('should be a TVM tag or a table, such as { kind = "llvm", mcpu = "skylake" }')
        try:
            targets.from_config(value)
        except InputError as error:
            raise ValueError(str(error)) from error
        return value


class Config(Table):
    tracker: TrackerConfig | None = None
    cache: CacheConfig = Field(default_factory=lambda: CacheConfig.model_validate({}))
    devices: dict[str, DeviceConfig] = Field(default_factory=dict)

    @property
    def names_a_tracker(self) -> bool:
        return bool(self.tracker and self.tracker.model_fields_set - {"allow"})

    @property
    def allow(self) -> list[str]:
        """The other accounts that a hub admits. With no such key, as in the first release, that is all."""
        tracker = self.tracker
        return [EVERYONE] if tracker is None or tracker.lan or tracker.allow is None else tracker.allow

    @field_validator("devices")
    @classmethod
    def _device_names(cls, devices: dict[str, DeviceConfig]) -> dict[str, DeviceConfig]:
        for name in devices:
            device_name(name)
        return devices


def locate(path: Path | str | None) -> Path:
    """The fleet file: `path`, `ORCH_CONFIG`, `./orch.toml` if it exists, or the home's."""
    named = path or os.environ.get("ORCH_CONFIG")
    if named:
        return Path(named).expanduser().resolve()
    return (Path(FILE_NAME) if Path(FILE_NAME).exists() else home() / FILE_NAME).resolve()


def load(path: Path | str | None) -> Config:
    file = locate(path)
    if not (path or os.environ.get("ORCH_CONFIG") or file.exists()):
        return Config()
    return tomlfile.parse(tomlfile.read_text(file), Config, file)


def exposure(file: Path, *, on_lan: bool = False) -> str | None:
    """Who can run code on the workers of this file's hub without having been let in."""
    try:
        tracker = (load(file) if file.exists() else tomlfile.parse(NEW_FILE, Config, file)).tracker
    except InputError:  # which the hub reports
        return None
    if on_lan or (tracker and tracker.lan):
        fix = "to use SSH, remove it and run: orch tracker start"
        return f"with lan = true, anyone on the network can run code on the workers; {fix}"
    anyone = "any account on this machine can run code on the workers"
    if not CAN_TELL:
        return f"{anyone}, as this system does not say who connects; on a shared machine, use Linux"
    if tracker is None or tracker.allow is None:
        return f"{anyone}, as {file} has no [tracker] allow; name who may with: orch tracker allow $USER"
    return None
