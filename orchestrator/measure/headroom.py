"""A device's limits, and a run's share of them: measured on a CPU, and from the driver's facts on a card."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.measure.values import PeakRate, ReadyRun
from orchestrator.measure.warnings import MAX_OTHER_CPU_SHARE
from orchestrator.values import Artifact, Peak, Workload, most_saving

FEWEST_FLOPS = 10**8  # of a run for which a CPU's peak is worth the time that it takes to measure

# By compute capability: how many times the fp32 rate the tensor cores reach in fp16, with float32 sums.
_HALF_RATES = {"7.0": 8, "7.2": 8, "7.5": 8, "8.0": 16, "8.6": 4, "8.9": 4, "9.0": 16}
_OF_HALF_RATE = {"fp16": 1, "bf16": 1, "tf32": 0.5, "int8": 2}
_DP4A = ("6.1", "7.0")  # four products an instruction, and no integer tensor cores


def undisturbed(rates: Sequence[PeakRate]) -> list[float]:
    return [each.gflops for each in rates if each.other_cpu_share <= MAX_OTHER_CPU_SHARE]


def of_cpu(rates: Sequence[PeakRate], threads: int | None) -> Peak:
    """A CPU's peak: the best of the undisturbed rates. A disturbed one would make every share too high."""
    if not rates:
        return Peak(None, "unknown", "the loop that measures it could not be built or run")
    if not (sound := undisturbed(rates)):
        return Peak(None, "unknown", "other work disturbed the loop that measures it")
    return Peak(
        max(sound), "measured", f"an fp32 multiply-add loop on {threads} thread{'s' * (threads != 1)}"
    )


def of_card(hardware: Mapping[str, Any], precision: str) -> Peak:
    cores, mhz = hardware.get("gpu_cores"), hardware.get("gpu_max_clock_mhz")
    if not (cores and mhz):
        return Peak(None, "unknown", "the driver does not report the card's cores and clock")
    if not (times := _times_fp32(hardware, precision)):
        return Peak(None, "unknown", f"orch does not know this card's rate in {precision}")
    basis = f"2 fp32 flops x {cores} cores x {mhz} MHz, as NVML reports"
    basis += f", x {times:g} for {precision}" * (times != 1)
    return Peak(2 * cores * mhz * times / 1000, "derived", basis)


def _times_fp32(hardware: Mapping[str, Any], precision: str) -> float | None:
    capability, name = hardware["compute_capability"], hardware.get("gpu", "")
    if precision == "int8" and capability in _DP4A:
        return 4
    if precision == "fp32" or float(capability) < 7:  # those store halves, and compute in float32
        return 1
    if capability not in _HALF_RATES or "GTX" in name:  # a GTX of Turing has no tensor cores
        return None
    halved = "GeForce" in name and precision != "int8"  # float32 sums run at half the rate there
    return _HALF_RATES[capability] * _OF_HALF_RATE[precision] / (1 + halved)


def flops_of(artifact: Artifact) -> int:
    """Of one inference. A method that saves operations is credited with the least that it can do."""
    return round(sum(each.calls * each.flops / most_saving(each) for each in artifact.kernels))


def has_shares(workload: Workload) -> bool:
    """Whether a sample is the time of one inference, which a share of a limit needs."""
    return not (workload.tokens or workload.traffic)


def shares(
    ready: ReadyRun, hardware: Mapping[str, Any], cpu_gflops: float | None, seen: Mapping[str, Any], ms: float
) -> dict[str, float]:
    """The telemetry `of_compute_limit` and `of_bandwidth_limit`, as far as they are known and possible."""
    artifact, workload, found = ready.artifact, ready.cell.workload, {}
    if not artifact or not has_shares(workload):
        return {}
    gflops = of_card(hardware, workload.precision).gflops if "gpu" in hardware else cpu_gflops
    if gflops and (flops := flops_of(artifact)):
        found["of_compute_limit"] = flops / ms / 1e6 / gflops
    mhz, bits = seen.get("gpu_memory_clock_mhz"), seen.get("gpu_memory_bus_bits")
    # Of a table that is looked up, only some rows are read.
    if mhz and bits and not any("Gather" in each.operators for each in artifact.kernels):
        per_ms = 2 * mhz * 1000 * bits / 8
        found["of_bandwidth_limit"] = (ready.model.total_size + ready.feed.size) / ms / per_ms
    return {name: share for name, share in found.items() if share <= 1}
