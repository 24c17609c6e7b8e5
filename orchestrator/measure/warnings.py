"""The catalogue of warnings. A function's name is the warning's stable code, and its text names the fix."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orch_worker.protocol import WorkerInfo
from orchestrator import stats, text
from orchestrator.measure.check import TOLERANCE
from orchestrator.measure.fidelity import is_ruined
from orchestrator.measure.values import Limits, ReadyRun
from orchestrator.values import INTEGER, Check, Kernel, Measurement, Round, RunWarning, servable_per_s

_MAX_OUTLIER_SHARE = 0.10
MAX_OTHER_CPU_SHARE = 0.10
_MAX_SUSTAINED_SLOWDOWN = 0.03
_MAX_LAG_SHARE = 0.25
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_RECALIBRATE = "check that --calibration is prepared as real inputs are, and give those with --inputs"


@dataclass(frozen=True)
class Evidence:
    ready: ReadyRun
    worker: WorkerInfo
    measurement: Measurement
    rounds: Sequence[Round]
    check: Check
    fresh_processes: bool
    limits: Limits


def emulated(run: Evidence) -> str | None:
    how = run.worker.hardware.get("emulated")
    if not how:
        return None
    return f"the worker is emulated ({how}), so this time is no device's speed; measure on real hardware"


def noisy(run: Evidence) -> str | None:
    if run.measurement.stopped != "budget" or far_cores(run):
        return None
    latency = run.measurement.latency_ms
    width = max(latency.ci_high - latency.median, latency.median - latency.ci_low) / latency.median
    return (
        f"the median is only known to ±{width:.1%} after {len(run.rounds)} rounds; "
        f"quiet the device, or raise --max-time from {run.limits.max_time_s:g}"
    )


def far_cores(run: Evidence) -> str | None:
    if "gpu" in run.worker.hardware or (run.worker.threads or 1) < 2:
        return None
    undisturbed = [
        each.samples_ms
        for each in run.rounds
        if each.telemetry.get("other_cpu_share", 1) <= MAX_OTHER_CPU_SHARE
    ]
    if not (levels := undisturbed and stats.two_levels(stats.round_medians(undisturbed))):
        return None
    return (
        f"rounds took either {levels[0]:.4g} or {levels[1]:.4g} ms with no other work on the cores, as when "
        "a guest's cores move between chiplets; pin it to cores that share a cache, or use --threads 1"
    )


def drift(run: Evidence) -> str | None:
    change = stats.drift(run.measurement.round_medians_ms)
    if change is None:
        return None
    return f"latency moved by {change:+.0%} from the first round to the last; check cooling and other load"


def warming(run: Evidence) -> str | None:
    change = stats.warming([each.samples_ms for each in run.rounds])
    if change is None:
        return None
    return f"latency moved by {change:+.0%} within each round; fix the device's clock speed"


def outliers(run: Evidence) -> str | None:
    flagged, samples = run.measurement.outliers, run.measurement.samples
    if flagged <= _MAX_OUTLIER_SHARE * samples:
        return None
    return (
        f"{flagged} of {samples} samples are outliers, which move the mean and percentiles; quiet the device"
    )


def busy_host(run: Evidence) -> str | None:
    share = run.measurement.telemetry.get("other_cpu_share", 0)
    if share <= MAX_OTHER_CPU_SHARE:
        return None
    return f"other work took {share:.0%} of the worker's cores; stop it, or give the worker other cores"


def averaged(run: Evidence) -> str | None:
    calls = max(each.calls_per_sample for each in run.rounds)
    if calls == 1:
        return None
    return f"each sample is the mean of up to {calls} very short calls, so tails are hidden; raise --batch"


def unscheduled(run: Evidence) -> str | None:
    artifact = run.ready.artifact
    return about_unscheduled(artifact.kernels, run.ready.cell.schedule) if artifact else None


def about_unscheduled(kernels: Sequence[Kernel], schedule: str | None) -> str | None:
    plain = [kernel for kernel in kernels if kernel.origin == "unscheduled"]
    if not plain:
        return None
    count = f"{len(plain)} of {len(kernels)} kernels are unscheduled loops"
    if schedule == "stock":
        return f"{count}, far below what the device can do; drop --schedule stock"
    operators = ", ".join(sorted({operator for kernel in plain for operator in kernel.operators})[:6])
    return f"{count} ({operators}) and may be slow; compare with orch submit --runtimes tvm,onnxruntime"


def float_kernels(run: Evidence) -> str | None:
    if run.ready.cell.workload.precision != "int8" or not run.ready.artifact:
        return None
    if run.ready.cell.schedule == "stock":
        return "TVM's own pipeline has no integer kernels, so this says little of int8; drop --schedule stock"
    products = [
        kernel
        for kernel in run.ready.artifact.kernels
        if _PRODUCTS.intersection(kernel.operators) and not kernel.name.startswith(("elementwise", "concat"))
    ]
    if not (floats := [kernel for kernel in products if not kernel.name.startswith(INTEGER)]):
        return None
    left, total = (sum(kernel.calls for kernel in each) for each in (floats, products))
    work, whole = (sum(kernel.calls * kernel.flops for kernel in each) for each in (floats, products))
    share = f", with {work / whole:.0%} of the work" if all(kernel.flops for kernel in floats) else ""
    return f"{left} of {total} products and convolutions stay in float{share}; see them with orch profile"


def unchecked(run: Evidence) -> str | None:
    if run.check.status == "passed" and run.check.reason and run.limits.tolerance is None:
        return f"only some outputs were checked: {run.check.reason}; {run.ready.reference.fix}"
    if run.check.status != "skipped":
        return None
    return f"the outputs were not checked: {run.check.reason}; {run.ready.reference.fix}"


def tolerance(run: Evidence) -> str | None:
    given, own = run.limits.tolerance, TOLERANCE[run.ready.cell.workload.precision]
    if given is None or given <= own or run.check.status != "passed":
        return None
    return f"the check allowed {given:g} in place of {own:g}, which may hide a fault; drop --tolerance"


def low_fidelity(run: Evidence) -> str | None:
    found, precision = run.measurement.fidelity, run.ready.cell.workload.precision
    if not (found and is_ruined(found)) or precision == "fp32":
        return None
    fix = _RECALIBRATE if precision == "int8" else "use --precision fp32"
    return f"{precision} has ruined the outputs ({text.fidelity(found)}); {fix}"


def no_fidelity(run: Evidence) -> str | None:
    if run.measurement.fidelity or not any(run.ready.yardstick.ranked):
        return None
    return (
        "rows that a TopK or a suppression has ordered give no fidelity; export the model without that step"
    )


def overflow(run: Evidence) -> str | None:
    if not run.ready.overflowed:
        return None
    return (
        f"ONNX Runtime's default 8-bit kernels overflow on this CPU ({run.ready.overflowed}), so this is the "
        "time of its exact ones, under session.x64quantprecision; for both speed and right outputs, "
        "quantize the weights to 7 bits"
    )


def shared_process(run: Evidence) -> str | None:
    if run.fresh_processes:
        return None
    return "a stock server ran all rounds in one process, so the interval may be narrow; use an orch worker"


def throttled(run: Evidence) -> str | None:
    reasons = run.measurement.telemetry.get("throttle_reasons", ())
    if not set(reasons) - {"power_cap"}:  # a card such as the P4 is at its limit by design
        return None
    return f"the GPU lowered its clocks ({', '.join(reasons)}); improve its cooling, or raise its power limit"


def gpu_shared(run: Evidence) -> str | None:
    others = run.measurement.telemetry.get("other_gpu_processes")
    if (drawing := run.measurement.telemetry.get("gpu_graphics_share", 0)) > MAX_OTHER_CPU_SHARE:
        return f"graphics took {drawing:.0%} of the GPU; close what draws on it, or use --require-idle"
    if not others:
        return None
    return f"{others} other process{'es' if others > 1 else ''} used the GPU; wait for it with --require-idle"


def slow_fp16(run: Evidence) -> str | None:
    major = int(run.worker.hardware.get("compute_capability", "7").split(".")[0])
    if run.ready.cell.workload.precision != "fp16" or major >= 7:
        return None
    return f"{run.worker.hardware['gpu']} has no tensor cores, and fp16 is slow on it; use --precision fp32"


def slows_under_load(run: Evidence) -> str | None:
    telemetry = run.measurement.telemetry
    if telemetry.get("sustain_slowdown", 0) <= _MAX_SUSTAINED_SLOWDOWN:
        return None
    return (
        f"latency rose by {telemetry['sustain_slowdown']:.0%} in {telemetry['sustain_seconds']:g} s of load; "
        "improve the cooling, or plan on the slower figure"
    )


def overloaded(run: Evidence) -> str | None:
    if not (load := run.measurement.load) or load.utilization < 1:
        return None
    return (
        f"only {text.number(servable_per_s(load))} requests a second could be served, "
        "so the queue only grows; lower --rate, or search for a rate with --max-latency alone"
    )


def few_samples(run: Evidence) -> str | None:
    if not (load := run.measurement.load) or load.p99_ms or overloaded(run):
        return None
    fewest = stats.fewest_samples(0.99)
    seconds = math.ceil(1.2 * fewest / load.rate_per_s)
    return f"a p99 needs {fewest} requests, and there were {load.requests}; raise --max-time to {seconds}"


def over_latency(run: Evidence) -> str | None:
    load, traffic = run.measurement.load, run.ready.cell.workload.traffic
    if not (load and load.p99_ms and traffic and (limit := traffic.max_latency_ms)) or load.holds(limit):
        return None
    if load.p99_ms <= limit:
        return f"the p99 may be over {limit:g} ms, as its interval is; raise --max-time, or lower --rate"
    return f"the p99 is over {limit:g} ms; drop --rate to search for a rate that holds it"


def late_sender(run: Evidence) -> str | None:
    lag = run.measurement.telemetry.get("send_lag_ms", 0)
    if lag <= _MAX_LAG_SHARE * run.measurement.latency_ms.median:
        return None
    return (
        f"requests were sent {lag:.2g} ms late at the median, which counts in their latency; "
        "take that as an upper bound, as the model is too quick for the sender or leaves it no core"
    )


# These judge the samples of a steady device, and those under load vary by design.
_BACK_TO_BACK = (far_cores, noisy, drift, warming, outliers)
CATALOGUE: tuple[Callable[[Evidence], str | None], ...] = (
    emulated,
    unchecked,
    tolerance,
    low_fidelity,
    no_fidelity,
    overflow,
    unscheduled,
    float_kernels,
    slow_fp16,
    gpu_shared,
    throttled,
    slows_under_load,
    busy_host,
    overloaded,
    few_samples,
    over_latency,
    late_sender,
    *_BACK_TO_BACK,
    averaged,
    shared_process,
)


def warnings_for(run: Evidence) -> tuple[RunWarning, ...]:
    rules = (rule for rule in CATALOGUE if not (run.measurement.load and rule in _BACK_TO_BACK))
    return tuple(RunWarning(rule.__name__, message) for rule in rules if (message := rule(run)))
