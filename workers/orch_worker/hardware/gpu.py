"""An NVIDIA card, as NVML sees it. NVML is not CUDA, so a process may still fork after using it."""

import contextlib
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orch_worker.protocol import FaultError

_READ_EVERY_S = 0.1
_AVERAGED_S = 1.0  # NVML's longest period between samples of utilization
# NVML's other reasons, such as being idle or a clock that an administrator set, are no loss of speed.
_THROTTLE_REASONS = {0x4: "power_cap", 0x8: "hardware", 0x20: "thermal", 0x40: "thermal", 0x80: "power_brake"}
# What a MIG instance shares. Power is not among them, as the card's would count the other instances' work.
_OF_THE_WHOLE_CARD = (
    "CudaComputeCapability",
    "ClockInfo",
    "MaxClockInfo",
    "Temperature",
    "CurrentClocksThrottleReasons",
)


@dataclass(frozen=True)
class Reading:
    """None: this card does not report it."""

    at_s: float
    sm_mhz: int | None
    memory_mhz: int | None
    temperature_c: int | None
    power_w: float | None
    utilization: float | None
    used_bytes: int | None
    throttle: int
    processes: int | None


def _nvml() -> Any:
    try:
        import pynvml

        pynvml.nvmlInit()
    except ImportError:
        raise FaultError("no_gpu", "its host lacks nvidia-ml-py; run: orch workers up") from None
    except Exception as error:
        raise FaultError("no_gpu", f"its host has no working NVIDIA driver ({error}); install one") from None
    return pynvml


def names() -> list[str]:
    """The name of each card that this process may use."""
    return [card.name for card in given()]


def given() -> list["Card"]:
    """The cards and MIG instances that CUDA_VISIBLE_DEVICES leaves. Empty where there is no driver."""
    try:
        cards = _cards()
    except FaultError:
        return []
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [each for card in cards for each in card.instances() or [card]]
    found = []
    for word in map(str.strip, listed.split(",")):
        if word.isdecimal():  # of a card in MIG mode, CUDA then takes the first instance
            named = [(card.instances() or [card])[0] for card in cards[int(word) : int(word) + 1]]
        else:  # a UUID, or its start
            everything = (each for card in cards for each in (card, *card.instances()))
            named = [each for each in everything if len(word) > 4 and each.uuid.startswith(word)]
        if len(named) != 1:  # CUDA ignores the rest too
            break
        found += named
    return list({card.uuid: card for card in found}.values())


def require_given(which: int | str) -> None:
    """Raise FaultError unless there is such a card, and this process may use it."""
    card, listed = Card(which), os.environ.get("CUDA_VISIBLE_DEVICES")
    if card.in_mig_mode:
        fix = (
            f"name an instance, such as {each[0].uuid}"
            if (each := card.instances())
            else "create an instance"
        )
        raise FaultError("no_gpu", f"GPU {which} is in MIG mode; {fix}")
    if listed is None:
        return
    by_number = any(word.strip().isdecimal() for word in listed.split(","))
    if (
        by_number
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
        and len({each.name for each in _cards()}) > 1
    ):
        raise FaultError(
            "no_gpu",
            "CUDA may number this host's unlike cards differently from nvidia-smi; put UUIDs in "
            "CUDA_VISIBLE_DEVICES, or set CUDA_DEVICE_ORDER=PCI_BUS_ID",
        )
    if card.uuid not in {each.uuid for each in given()}:
        fix = "choose one that is, by its number in nvidia-smi -L, or unset that"
        raise FaultError("no_gpu", f"GPU {which} is not in CUDA_VISIBLE_DEVICES={listed}; {fix}")


def _cards() -> list["Card"]:
    return [Card(index) for index in range(_nvml().nvmlDeviceGetCount())]


class Card:
    """A card, or a MIG instance of one."""

    def __init__(self, which: int | str) -> None:
        self.which, self._nvml = which, (nvml := _nvml())
        find = nvml.nvmlDeviceGetHandleByIndex if isinstance(which, int) else nvml.nvmlDeviceGetHandleByUUID
        try:
            self._handle = find(which)
        except nvml.NVMLError:
            raise FaultError(
                "no_gpu", f"its host has no GPU {which}; choose one from nvidia-smi -L"
            ) from None
        self._whole: Any = None
        self.name: str = self._ask("Name")
        self.uuid: str = self._ask("UUID")
        self.driver: str = nvml.nvmlSystemGetDriverVersion()
        self.in_mig_mode = bool((self._ask("MigMode") or [0])[0])
        self._whole = self._ask("DeviceHandleFromMigDeviceHandle") if self.uuid.startswith("MIG-") else None

    def instances(self) -> list["Card"]:
        slots = range(self._ask("MaxMigDeviceCount") or 0) if self.in_mig_mode else ()
        handles = (self._ask("MigDeviceHandleByIndex", slot) for slot in slots)
        return [Card(self._nvml.nvmlDeviceGetUUID(each)) for each in handles if each is not None]

    def hardware(self) -> dict[str, Any]:
        memory, limit = self._ask("MemoryInfo"), self._ask("EnforcedPowerLimit")
        return {
            "gpu": self.name,
            "gpu_uuid": self.uuid,
            "compute_capability": "{}.{}".format(*self._ask("CudaComputeCapability")),
            "gpu_memory_bytes": memory and memory.total,
            "gpu_cores": self._cores(),
            "gpu_max_clock_mhz": self._ask("MaxClockInfo", self._nvml.NVML_CLOCK_SM),
            "gpu_power_limit_w": limit and limit / 1000,
        }

    def read(self) -> Reading:
        rates, memory = self._ask("UtilizationRates"), self._ask("MemoryInfo")
        power = self._ask("PowerUsage") if self._whole is None else None
        processes = self._ask("ComputeRunningProcesses")
        return Reading(
            time.monotonic(),
            self._ask("ClockInfo", self._nvml.NVML_CLOCK_SM),
            self._ask("ClockInfo", self._nvml.NVML_CLOCK_MEM),
            self._ask("Temperature", self._nvml.NVML_TEMPERATURE_GPU),
            power and power / 1000,
            rates and rates.gpu / 100,
            memory and memory.used,
            self._ask("CurrentClocksThrottleReasons") or 0,
            None if processes is None else len(processes),
        )

    def graphics_share(self, since_s: float) -> float:
        """The share of the card that has gone to drawing since this Unix time."""
        drawing = {each.pid for each in self._ask("GraphicsRunningProcesses") or ()}
        samples = self._ask("ProcessUtilization", int(since_s * 1e6)) if drawing else None
        latest = {each.pid: each.smUtil for each in sorted(samples or (), key=lambda each: each.timeStamp)}
        return min(1.0, sum(share for pid, share in latest.items() if pid in drawing) / 100)

    def bus_bits(self) -> int | None:
        """The width of its memory. A MIG instance has an unknown part of it."""
        return self._ask("MemoryBusWidth") if self._whole is None else None

    def _cores(self) -> int | None:
        if self._whole is None:
            cores: int | None = self._ask("NumGpuCores")
            return cores
        slices = self._ask("Attributes")
        return slices and slices.multiprocessorCount * (
            64 if self._ask("CudaComputeCapability")[0] == 8 else 128
        )

    def _ask(self, what: str, *arguments: int) -> Any:
        handle = self._whole if what in _OF_THE_WHOLE_CARD and self._whole is not None else self._handle
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{what}")(handle, *arguments)
        except self._nvml.NVMLError:
            return None


class Monitor:
    """Reads a card through a round. Make it before this process first uses CUDA."""

    def __init__(self, card: Card) -> None:
        self._card, self.before, self._since_s = card, card.read(), time.time() - _AVERAGED_S
        self.bus_bits = card.bus_bits()
        self.readings: dict[str, list[Reading]] = {}

    def graphics_share(self) -> float:
        return self._card.graphics_share(self._since_s)

    @contextlib.contextmanager
    def watching(self, phase: str) -> Iterator[None]:
        readings, over = self.readings.setdefault(phase, []), threading.Event()

        def watch() -> None:
            while not over.wait(_READ_EVERY_S):
                readings.append(self._card.read())

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
            readings.append(self._card.read())
        finally:
            over.set()
            thread.join()


def telemetry(
    before: Reading, sampled: Sequence[Reading], steady: Sequence[Reading], inferences_per_s: float | None
) -> dict[str, Any]:
    """NVML averages power and utilization over up to a second, so they come from a steady load's end."""
    everything, settled = [*sampled, *steady], steady[len(steady) * 3 // 5 :]
    peak, processes = _of(max, everything, "used_bytes"), _of(max, everything, "processes")
    power_w = _of(statistics.mean, settled, "power_w")
    facts = {
        "gpu_clock_mhz": _of(statistics.median, sampled, "sm_mhz"),
        "gpu_memory_clock_mhz": _of(statistics.median, sampled, "memory_mhz"),
        "gpu_temperature_c": _of(max, everything, "temperature_c"),
        "gpu_peak_memory_bytes": None if peak is None else max(0, peak - (before.used_bytes or 0)),
        "throttle_reasons": _reasons(sampled),
        # Counted, not named: in a container NVML's process ids are not ours.
        "other_gpu_processes": None if processes is None else max(before.processes or 0, processes - 1),
        "gpu_utilization": _of(statistics.mean, settled, "utilization"),
        "power_w": power_w,
    }
    if steady:
        facts["steady_throttle_reasons"] = _reasons(steady)
        facts["steady_gpu_clock_mhz"] = _of(statistics.median, settled, "sm_mhz")
    if power_w and inferences_per_s:
        facts["energy_per_inference_j"] = power_w / inferences_per_s
        facts["inferences_per_second_per_watt"] = inferences_per_s / power_w
    return {name: value for name, value in facts.items() if value is not None}


def _of(summary: Callable[[list[Any]], Any], readings: Sequence[Reading], field: str) -> Any:
    values = [getattr(each, field) for each in readings if getattr(each, field) is not None]
    return summary(values) if values else None


def _reasons(readings: Sequence[Reading]) -> list[str]:
    return sorted(
        {name for each in readings for bit, name in _THROTTLE_REASONS.items() if each.throttle & bit}
    )
