"""This machine's hardware and software."""

import contextlib
import importlib.metadata
import importlib.util
import platform
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from orch_worker import archives
from orch_worker.hardware import cuda, gpu, gpu_apis, machine, nvrtc
from orch_worker.host import cores
from orch_worker.protocol import REVISION, WorkerInfo
from orch_worker.runtimes import RUNTIMES
from orch_worker.spec import WorkerSpec


def worker_info(spec: WorkerSpec) -> WorkerInfo:
    """Describe a worker's hardware and software. Raises FaultError if its card is not there."""
    host, cpus = socket.gethostname(), spec.cores
    installed = {name: each for name, each in RUNTIMES.items() if importlib.util.find_spec(each.library)}
    hardware = {**cpu_facts(), "cores": list(cpus), "governor": _governor(cpus[0])}
    hardware["core_kinds"] = cores.kinds(cpus)
    software = {
        "os": platform.platform(),
        "libc": " ".join(platform.libc_ver()).strip(),
        "python": platform.python_version(),
        "cc": Path((archives.compiler() or [""])[0]).name,
        "gpu_apis": " ".join(gpu_apis.installed()),
        **{name: version(*each.distributions) for name, each in installed.items() if "-" not in name},
    }
    device = f"cpu:{_ranges(cpus)}"
    if spec.gpu is not None:
        card = gpu.Card(spec.gpu)
        device = card.uuid
        hardware |= card.hardware()
        software |= {"driver": card.driver, "cuda_runtime": cuda.runtime_version(), "nvrtc": nvrtc.version()}
        software["cpu_builds"] = " ".join(_cpu_builds(software))
    return WorkerInfo(
        f"{host}/{device}",
        host,
        spec.threads,
        _known(hardware),
        _known(software),
        list(installed),
        name=spec.name,
        revision=REVISION,
    )


def cpu_facts() -> dict[str, Any]:
    fields: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            key, _, value = line.partition(":")
            fields.setdefault(key.strip(), value.strip())
    # An Arm kernel names no CPU, or only its architecture, so the board's name says more.
    board = machine.read_start("/proc/device-tree/model").decode(errors="replace").strip("\0 \n")
    facts = {
        "arch": platform.machine(),
        "os": platform.system(),
        "cpu": board or fields.get("model name") or _sysctl("machdep.cpu.brand_string") or _arm_core(fields),
        "cpu_vendor": fields.get("vendor_id"),
        "cpu_flags": sorted((fields.get("flags") or fields.get("Features") or "").split()),
        "memory_bytes": psutil.virtual_memory().total,
    }
    return machine.marked(facts, machine.own_emulator())


def version(*distributions: str) -> str | None:
    for name in distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return None


def _cpu_builds(software: dict[str, Any]) -> list[str]:
    """The libraries that are installed in a build that cannot use a card."""
    built_for_cpus = {
        "onnxruntime": "onnxruntime" in software and not version("onnxruntime-gpu"),
        "torch": str(software.get("torch")).endswith("+cpu"),
    }
    return [name for name, is_so in built_for_cpus.items() if is_so]


def _arm_core(fields: dict[str, str]) -> str | None:
    maker, part = fields.get("CPU implementer"), fields.get("CPU part")
    return f"Arm core {part} by maker {maker}" if maker and part else None


def _sysctl(name: str) -> str | None:
    if platform.system() != "Darwin":
        return None
    return subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


def _governor(cpu: int) -> str | None:
    with contextlib.suppress(OSError):
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor").read_text().strip()
    return None


def _ranges(cpus: Sequence[int]) -> str:
    starts = [cpu for cpu in cpus if cpu - 1 not in cpus]
    ends = [cpu for cpu in cpus if cpu + 1 not in cpus]
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


def _known(facts: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in facts.items() if value not in (None, "")}
