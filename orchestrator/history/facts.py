"""What a run did and under which conditions, and how two runs differ in that."""

from dataclasses import dataclass
from typing import Any

from orchestrator import text
from orchestrator.values import Run, RunWarning, Workload, is_old

Place = tuple[str, str, str | None]  # a device, a runtime and a schedule

DISTURBANCES = ("throttled", "gpu_shared", "busy_host")  # warnings which say that a time is too high

# What a baseline may have been allowed: each fact of its telemetry, and the words for true and false.
_ALLOWANCES = {
    "exported_program": ("the model's own program", "read from ONNX"),
    "compiled": ("compiled", "not compiled"),
    "cuda_graph": ("CUDA graph", "no CUDA graph"),
    "tf32": ("TF32", "no TF32"),
}
_SAME_CLOCK = 1.03
_WORK = ("graph", "batch", "precision", "inputs", "cold cache", "load")


@dataclass(frozen=True)
class Difference:
    what: str
    a: Any
    b: Any


def work(run: Run) -> tuple[object, ...]:
    """A key that is equal for runs that did the same computation. Retraining does not change it."""
    workload = run.cell.workload
    how = is_cold(run), workload.traffic
    return workload.model.graph_hash, workload.batch, workload.precision, _inputs(workload), *how


def is_emulated(run: Run) -> bool:
    return bool(run.outcome.worker and run.outcome.worker.hardware.get("emulated"))


def device_label(run: Run) -> str:
    return f"{run.cell.device} (emulated)" if is_emulated(run) else run.cell.device


def place(run: Run) -> Place:
    """A run's device, runtime and schedule. An emulator is kept apart from the board that it is named for."""
    return device_label(run), run.cell.runtime, run.cell.schedule


def cell_of(run: Run) -> tuple[object, ...]:
    """A key that is equal where a later run supersedes an earlier one."""
    return run.cell.workload.model.name, work(run), place(run)


def series_of(run: Run) -> tuple[object, ...]:
    """A key like `cell_of`'s, which follows a model's name through a change of graph."""
    _graph, *sizes = work(run)
    return run.cell.workload.model.name, *sizes, place(run)


def is_cold(run: Run) -> bool:
    return bool(_seen(run, "cold_cache"))


def allowances(run: Run) -> list[str]:
    """What a baseline was allowed, since a ratio to it means little without that."""
    return [words[not seen] for fact, words in _ALLOWANCES.items() if (seen := _seen(run, fact)) is not None]


def disturbances(run: Run) -> list[str]:
    # A stored run may be marked `throttled` for its power limit alone.
    excused = "throttled" if _seen(run, "throttle_reasons") == ["power_cap"] else None
    return [each.code for each in run.outcome.warnings if each.code in DISTURBANCES and each.code != excused]


def unequal_clocks(a: Run, b: Run) -> str | None:
    """How a power limit held one card to different clocks in two runs of the same work, if it did."""
    clocks = [_seen(run, "gpu_clock_mhz") for run in (a, b)]
    capped = any("power_cap" in (_seen(run, "throttle_reasons") or ()) for run in (a, b))
    if not (capped and all(clocks) and place(a) == place(b)) or max(clocks) <= _SAME_CLOCK * min(clocks):
        return None
    return (
        f"at its power limit, the card ran at {clocks[0]:.0f} MHz in run {a.id} and {clocks[1]:.0f} MHz in "
        f"run {b.id}; measure them together, with orch submit --against"
    )


def unequal_work(a: Run, b: Run) -> list[str]:
    return [name for name, of_a, of_b in zip(_WORK, work(a), work(b), strict=True) if of_a != of_b]


def unasked_differences(a: Run, b: Run) -> list[str]:
    """How the work of two runs differs, but for the changes that --against is there to measure."""
    asked = ("graph", "precision") if is_old(a) != is_old(b) else ()
    return [name for name in unequal_work(a, b) if name not in asked]


def differences(a: Run, b: Run) -> tuple[Difference, ...]:
    of_a, of_b = _facts(a), _facts(b)
    names = [name for name in of_a | of_b if of_a.get(name) != of_b.get(name)]
    if a.cell.runtime != b.cell.runtime:  # of course a baseline has no schedule, artifact or kernels
        names = [name for name in names if "." in name or None not in (of_a.get(name), of_b.get(name))]
    return tuple(Difference(name, of_a.get(name), of_b.get(name)) for name in names)


def unfairness(a: Run, b: Run, paired: bool = False) -> list[RunWarning]:
    """Why the ratio of two runs says less about their devices or their code than it seems to."""
    # Pairing cancels a neighbour only if it slows both alike. Some thread pools suffer a thousandfold.
    pools = {(run.cell.runtime, run.outcome.worker and run.outcome.worker.threads) for run in (a, b)}
    excused = paired and (len(pools) == 1 or all(threads == 1 for _, threads in pools))
    reasons = [
        f"run {run.id} was disturbed ({', '.join(codes)}); measure it again on a cool, idle device"
        for run in ((a,) if a == b else (a, b))
        if (codes := disturbances(run)) and not excused
    ]
    reasons += filter(None, [] if paired else [unequal_clocks(a, b)])
    if a.cell.workload.inputs_hash != b.cell.workload.inputs_hash and not unasked_differences(a, b):
        reasons.append(
            f"runs {a.id} and {b.id} had different input values, on which a model's time may depend; "
            "submit both with the same --inputs"
        )
    reasons += [
        f"run {run.id} was emulated, so its time is no device's speed; measure it on real hardware"
        for run in ((a,) if a == b else (a, b))
        if is_emulated(run)
    ]
    # On one device, the gain from a schedule is the very thing being asked.
    if a.cell.device != b.cell.device and a.outcome.artifact and b.outcome.artifact:
        for one, other in ((a, b), (b, a)):
            if _kernels(one, "tuned") and not _kernels(other, "tuned"):
                reasons.append(
                    f"run {one.id} on {one.cell.device} is tuned, and run {other.id} on {other.cell.device} "
                    "is not; tune both, or submit both with --schedule default"
                )
            elif one.cell.schedule == "stock" != other.cell.schedule and not _kernels(other, "tuned"):
                reasons.append(
                    f"run {one.id} on {one.cell.device} has stock kernels, and run {other.id} on "
                    f"{other.cell.device} has not; submit both with one --schedule"
                )
    return [RunWarning("unfair", reason) for reason in reasons]


def _seen(run: Run, name: str) -> Any:
    return run.outcome.measurement.telemetry.get(name) if run.outcome.measurement else None


def _inputs(workload: Workload) -> tuple[str, ...]:
    return tuple(f"{'x'.join(map(str, spec.shape)) or 'scalar'} {spec.dtype}" for spec in workload.inputs)


def _kernels(run: Run, origin: str) -> int:
    return sum(each.origin == origin for each in run.outcome.artifact.kernels) if run.outcome.artifact else 0


def _facts(run: Run) -> dict[str, Any]:
    workload, artifact, worker = run.cell.workload, run.outcome.artifact, run.outcome.worker
    facts: dict[str, Any] = {
        "model": workload.model.name,
        "graph": workload.model.graph_hash,
        "weights": workload.model.weights_hash,
        "batch": workload.batch,
        "precision": workload.precision,
        "inputs": list(_inputs(workload)),
        "input values": workload.inputs_hash,
        "cold cache": is_cold(run),
        "load": text.traffic(workload) or None,
        "device": run.cell.device,
        "runtime": run.cell.runtime,
        "schedule": run.cell.schedule,
        "disturbed by": disturbances(run),
        "allowed": allowances(run) or None,
    }
    if artifact:
        facts |= {"artifact": artifact.key, "target": artifact.target.spec}
        facts |= {f"{origin} kernels": _kernels(run, origin) for origin in ("tuned", "ruled", "unscheduled")}
    if worker:
        facts |= {"worker": worker.id, "threads": worker.threads}
        facts |= {f"hardware.{name}": value for name, value in worker.hardware.items()}
        facts |= {f"software.{name}": value for name, value in worker.software.items()}
    return facts | {f"tag.{key}": value for key, value in run.tags.items()}
