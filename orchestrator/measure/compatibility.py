"""Whether a worker can run a task, decided before anything is uploaded."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from orch_worker import protocol
from orch_worker.hardware import gpu_apis, nvrtc
from orch_worker.probe import version
from orch_worker.protocol import FaultError, WorkerInfo
from orch_worker.runtimes import RUNTIMES
from orchestrator.compiler.target import targets
from orchestrator.compiler.target.triples import arch_of, system_of
from orchestrator.errors import OrchError
from orchestrator.values import Target

_OLDEST_DRIVER = {"12": 525, "13": 580}  # for each major version of CUDA
_OLDEST_CARD_OF_CUDA_13 = (7, 5)
_FIRST_WITH_TF32 = (8, 0)
_GPU_FACTS = {"cuda": ("gpu", "compute_capability"), **{api: (f"{api}_device",) for api in gpu_apis.NAMES}}


def target_of(device: str, stated: Target | None, workers: Sequence[WorkerInfo]) -> Target:
    """The target for a device, from its config and its workers."""
    try:
        found = {_target(stated, worker.hardware) for worker in workers} or {_target(stated, {})}
    except OrchError as error:
        raise FaultError("no_target", f'"{device}": {error}') from error
    if len(found) > 1:
        raise FaultError("mixed_hardware", f'the workers of "{device}" differ; make a device of each kind')
    if (target := found.pop()) is None:
        raise FaultError(
            "no_target", f'"{device}" cannot tell its hardware; set target under [devices.{device}]'
        )
    return target


def require_one_kind(device: str, workers: Sequence[WorkerInfo]) -> None:
    """Any worker may get any run, so unequal workers would make unequal numbers under one name."""

    def kind(hardware: Mapping[str, Any], threads: int | None) -> str:
        cpu = hardware.get("cpu", hardware.get("arch"))
        return str(hardware.get("gpu") or f"{hardware.get('core_kinds', threads)} x {cpu}")

    kinds = {kind(each.hardware, each.threads) for each in workers}
    if len(kinds) > 1:
        message = f'the workers of "{device}" differ ({"; ".join(sorted(kinds))}); make a device of each kind'
        raise FaultError("mixed_hardware", message)


def as_used(worker: WorkerInfo, target: Target | None, stock: bool) -> WorkerInfo:
    """A worker's facts without the GPUs that the run does not use: a stock server owns a whole machine."""
    if not stock or target is None:
        return worker
    unused = {fact for kind, facts in _GPU_FACTS.items() if kind != targets.kind_of(target) for fact in facts}
    hardware = {key: value for key, value in worker.hardware.items() if key not in unused}
    return dataclasses.replace(worker, hardware=hardware)


def on_threads(worker: WorkerInfo, threads: int | None) -> WorkerInfo:
    """A worker's facts with only the cores that --threads leaves to a run."""
    if not threads:
        return worker
    hardware = {**worker.hardware, "cores": worker.hardware.get("cores", [])[:threads]}
    return dataclasses.replace(worker, threads=threads, hardware=hardware)


def lack_of(runtime: str, where: str, stock: bool = False) -> str:
    fix = f"install it beside orch, or for an SSH host repeat orch workers add with --runtimes {runtime}"
    why = "a stock RPC server runs no baselines; use an orch worker" if stock else fix
    return f"{where} has no {runtime}: {why}"


def require_fit(
    worker: WorkerInfo, runtime: str, target: Target | None, stock: bool, precision: str = "fp32"
) -> None:
    if worker.protocol != protocol.VERSION:
        raise FaultError(
            "version",
            f"{worker.id} speaks protocol {worker.protocol} and this orch speaks {protocol.VERSION}; "
            "install the same orch on both",
        )
    if runtime not in worker.runtimes:
        raise FaultError("no_runtime", lack_of(runtime, worker.id, stock))
    require_precision(worker.id, worker.hardware, runtime, precision)
    if precision in ("bf16", "tf32", "int8") and runtime != "tvm" and not worker.revision:
        raise FaultError("version", f"{worker.id} is too old for {precision}; run: orch workers up")
    if RUNTIMES[runtime].cpu_only and "gpu" in worker.hardware:
        raise FaultError(
            "unsupported", f"{runtime} runs on a CPU, and {worker.id} is a GPU; name a CPU device"
        )
    if target is not None:
        _require_same_tvm(worker)
        _require_target(worker, target, stock)
        _require_software(worker, target, stock)


def require_precision(who: str, hardware: Mapping[str, Any], runtime: str, precision: str) -> None:
    card = hardware.get("gpu")
    if precision in ("fp16", "bf16", "tf32") and not card:
        raise FaultError("wrong_target", f"{precision} needs a GPU, and {who} has none; use --precision fp32")
    capability = hardware.get("compute_capability")
    if precision in ("bf16", "tf32") and capability and _numbers(capability) < _FIRST_WITH_TF32:
        message = f"{precision} needs an Ampere card or later, not a {card}; use --precision fp32"
        raise FaultError("wrong_target", message)
    if not runs_in(precision, runtime, bool(card)):
        where, fix = "GPU" if card else "CPU", "drop it from --runtimes, or use --precision fp32"
        message = f"orch cannot run {runtime} in {precision} on a {where}; {fix}"
        raise FaultError("unsupported", message)


def runs_in(precision: str, runtime: str, on_card: bool) -> bool:
    if precision == "bf16":  # ONNX Runtime has no converter for it
        return runtime.startswith(("tvm", "torch"))
    return precision != "int8" or ("gpu" if on_card else "cpu") in RUNTIMES[runtime].int8_on


def may_overflow(worker: WorkerInfo) -> bool:
    """Whether the baselines' fast 8-bit kernels add pairs of products in 16 bits there."""
    flags = set(worker.hardware.get("cpu_flags", ()))
    return "avx2" in flags and flags.isdisjoint(("avx_vnni", "avx512_vnni"))


def card_for(target: Target) -> dict[str, str]:
    """The facts that a target tells of its card. Empty for a CPU's."""
    if not targets.is_cuda(target):
        return {}
    arch = re.search(r"(?:sm|compute)_(\d+)(\d)", target.spec)
    card = {"gpu": f"card for {targets.describe(target)}"}
    return card | ({"compute_capability": f"{arch[1]}.{arch[2]}"} if arch else {})


def require_threads(worker: WorkerInfo, threads: int, stock: bool) -> None:
    if stock:
        raise FaultError(
            "unsupported", "a stock RPC server fixes its threads; use an orch worker for --threads"
        )
    if not worker.revision:
        raise FaultError("version", f"{worker.id} is too old for --threads; run: orch workers up")
    if threads > (worker.threads or 0):
        message = f"{worker.id} has {worker.threads} of the {threads} threads; give --threads at most that"
        raise FaultError("unsupported", message)


def usable_runtimes(worker: WorkerInfo) -> list[str]:
    """What `--runtimes all` means on a worker."""
    card = _numbers(worker.hardware["compute_capability"]) if "gpu" in worker.hardware else None
    return [
        name
        for name, each in RUNTIMES.items()
        if name in worker.runtimes
        and each.library not in worker.software.get("cpu_builds", "").split()
        and (not each.cpu_only and card >= each.oldest_card if card else not each.for_cards)
    ]


def _target(stated: Target | None, hardware: Mapping[str, Any]) -> Target | None:
    if stated:
        return targets.completed(stated, hardware)
    if "triple" in hardware and not hardware.keys() & {"gpu", "emulated"}:  # LLVM's word, from a stock server
        return targets.from_config({"kind": "llvm", "mtriple": hardware["triple"], "mcpu": hardware["cpu"]})
    # An x86 CPU's vector width cannot be guessed, and the narrowest would give a time several times too high.
    if hardware.get("arch") == "x86_64" and not hardware.keys() & {"cpu_flags", "gpu", "emulated"}:
        return None
    return targets.from_hardware(hardware) if "arch" in hardware else None


def _require_same_tvm(worker: WorkerInfo) -> None:
    ours, theirs = version("apache-tvm"), worker.software.get("tvm")
    if ours and theirs and ours.split(".")[:2] != theirs.split(".")[:2]:
        message = f"{worker.id} has TVM {theirs} and the controller has {ours}; run: orch workers up"
        raise FaultError("version", message)


def _require_target(worker: WorkerInfo, target: Target, stock: bool) -> None:
    def misfit(built: str, actual: str) -> FaultError:
        fix = "correct the device's target, or remove it"
        return FaultError("wrong_target", f"the target is {built} and {worker.id} is {actual}; {fix}")

    spec, card = json.loads(target.spec), worker.hardware.get("gpu")
    triple, actual, system = targets.stated_triple(target), *map(worker.hardware.get, ("arch", "os"))
    if triple and actual and arch_of(triple) != arch_of(actual):
        raise misfit(arch_of(triple), actual)
    # A library that names no C library, as one that a user exported may, can suit Linux or Android.
    if system and system_of(triple) not in (None, system) and not triple.endswith("-linux"):
        raise misfit(f"for {system_of(triple)}", system)
    if targets.is_cuda(target) != bool(card):
        raise misfit(targets.describe(target), f"the GPU {card}" if card else "a worker with no GPU")
    if not card:
        return
    capability = _numbers(worker.hardware["compute_capability"])
    if arch := re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", spec.get("arch", "")):
        wanted = (int(arch[2]), int(arch[3]))
        # A cubin runs on later cards of its own generation, and PTX on any later card.
        # Code for an architecture that ends in "a" runs on that one alone.
        other = wanted != capability if arch[4] == "a" else arch[1] == "sm" and wanted[0] != capability[0]
        if wanted > capability or other:
            raise misfit(arch[0], "{}, which is sm_{}{}".format(card, *capability))
    if not stock:
        _require_cuda(worker, capability)


def _require_software(worker: WorkerInfo, target: Target, stock: bool) -> None:
    kind = targets.kind_of(target)
    if kind in ("metal", "rocm"):
        message = f"orch cannot run {kind} targets; use one of llvm, cuda, {', '.join(gpu_apis.NAMES)}"
        raise FaultError("wrong_target", message)
    if name := gpu_apis.NAMES.get(kind):
        if kind not in worker.software.get("gpu_apis", "").split():
            raise FaultError(
                "no_gpu",
                f"the TVM runtime of {worker.id} has no {name}, and no wheel has it; "
                f"run an RPC server there that is built with USE_{kind.upper()}=ON, or use an llvm target",
            )
        if stock and f"{kind}_device" not in worker.hardware:
            raise FaultError("no_gpu", f"{worker.id} finds no {name} device; install the GPU's {name} driver")
    if targets.is_archive(target) and (
        worker.hardware.get("os") == "Android" or not (stock or "cc" in worker.software)
    ):
        raise FaultError(
            "no_runtime",
            f"{worker.id} has no C compiler to link a .tar with; "
            'install gcc there, or drop format = "tar" from the target',
        )


def _require_cuda(worker: WorkerInfo, capability: tuple[int, ...]) -> None:
    runtime, driver = worker.software.get("cuda_runtime"), worker.software.get("driver", "0")
    install = "install the extra cuda beside orch, or for an SSH host run: orch workers up"
    if runtime is None:
        raise FaultError("no_gpu", f"{worker.id} has no CUDA runtime; {install}")
    if runtime == "13" and (
        capability < _OLDEST_CARD_OF_CUDA_13 or _numbers(driver)[0] < _OLDEST_DRIVER["13"]
    ):
        raise FaultError(
            "no_gpu", f"{worker.id} has only CUDA 13, and its card or driver needs 12; {install}"
        )
    compiler = nvrtc.version() or worker.software.get("nvrtc")
    if compiler is None:
        raise FaultError("no_gpu", f"neither the controller nor {worker.id} has NVRTC; {install}")
    needed = _OLDEST_DRIVER[compiler.split(".")[0]]
    if _numbers(driver)[0] < needed:
        message = f"{worker.id} has driver {driver}, too old for CUDA {compiler}; install R{needed} or newer"
        raise FaultError("no_gpu", message)


def _numbers(dotted: str) -> tuple[int, ...]:
    return tuple(int(part) for part in dotted.split("."))
