"""Why a profile may mislead. A function's name is the warning's stable code, and its text names the fix."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.measure.values import KernelTimes
from orchestrator.values import Profile, Run, RunWarning, sum_ms, whole_ms

MAX_GAP = 0.15  # between the sum of the kernels and the whole
_LEAST_GAP_MS = 0.05  # a call of the VM takes some microseconds of its own, however small the model
_MAX_OTHER_CPU_SHARE = 0.10
_MAX_CHANGE = 0.15
_ROUGH = {
    "stream": "kernels were launched one by one, so each time holds a wider gap than under a CUDA graph",
    "loop": "each kernel was timed alone in a loop, with hot caches and the cost of its launch",
}


@dataclass(frozen=True)
class Evidence:
    profile: Profile
    rounds: Sequence[KernelTimes]
    disturbance: str | None  # of a card
    run: Run | None


def emulated(found: Evidence) -> str | None:
    how = found.profile.worker.hardware.get("emulated")
    return how and f"the worker is emulated ({how}), so these times are no device's; profile on real hardware"


def unaccounted(found: Evidence) -> str | None:
    kernels, whole = sum_ms(found.profile), whole_ms(found.profile)
    if abs(kernels - whole) <= max(MAX_GAP * whole, _LEAST_GAP_MS):
        return None
    cause = "the rest goes to launches and the VM, or " if kernels < whole else ""
    return (
        f"the kernels add up to {kernels / whole:.0%} of the whole model; {cause}the device's speed varied, "
        "in which case quiet it or raise --max-time"
    )


def rough_method(found: Evidence) -> str | None:
    first = found.rounds[0]
    if not first.failures:
        return None
    return f"{_ROUGH[first.method]}; the better method failed ({first.failures[0]}); try a newer driver"


def busy_host(found: Evidence) -> str | None:
    share = statistics.median(each.other_cpu_share for each in found.rounds)
    if "gpu" in found.profile.worker.hardware or share <= _MAX_OTHER_CPU_SHARE:
        return None
    return f"other work took {share:.0%} of the worker's cores; stop it, and profile again"


def gpu_shared(found: Evidence) -> str | None:
    return found.disturbance and f"{found.disturbance}; stop it, and profile again"


def unlike_run(found: Evidence) -> str | None:
    run = found.run
    if not (run and run.outcome.measurement and run.cell.device == found.profile.cell.device):
        return None
    if run.outcome.measurement.load:  # its time includes the wait in a queue
        return None
    then, now = run.outcome.measurement.latency_ms.median, whole_ms(found.profile)
    if abs(now - then) <= max(_MAX_CHANGE * then, _LEAST_GAP_MS):
        return None
    return (
        f"the model now takes {now / then:.2f}x its time in run {run.id}, so this profile may not explain "
        f"that run; see its conditions with: orch show {run.id}"
    )


def wrong_outputs(found: Evidence) -> str | None:
    run = found.run
    if not run or run.outcome.status != "wrong":
        return None
    return f"this artifact gave wrong outputs; see: orch show {run.id}"


CATALOGUE = (emulated, unaccounted, rough_method, busy_host, gpu_shared, unlike_run, wrong_outputs)


def warnings_of(found: Evidence) -> tuple[RunWarning, ...]:
    return tuple(RunWarning(rule.__name__, message) for rule in CATALOGUE if (message := rule(found)))
