"""`orch tune`: every workload on every device, and then a job that compares before with after."""

import dataclasses
import functools
import time
from concurrent.futures import Executor, ThreadPoolExecutor

from orch_worker.host import cores
from orch_worker.protocol import FaultError
from orchestrator.compiler.target import targets
from orchestrator.engine.entries import FOR_TUNING
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.errors import BuildError, InputError
from orchestrator.home import Place
from orchestrator.jobs import job
from orchestrator.request import MAX_TIME_S, Request
from orchestrator.tuning import tuner
from orchestrator.tuning.values import OutOfTimeError, Tuned, TuneOptions
from orchestrator.values import Reporter, Run

_COMPARISON_SHARE = 1 / 30  # of the budget, for each run of the comparison
_RUN_OVERHEAD_S = 1.5


def tune_models(
    request: Request, options: TuneOptions, command: str, config: Place, db: Place, report: Reporter
) -> tuple[list[Tuned], list[Run]]:
    """Tune all devices at once, and each one's workloads in turn. The budget is for all of it."""
    start = time.monotonic()
    with Session.open(request, config, db, report) as session:
        session.processes.parent("build", FOR_TUNING)  # they do their imports while the models load
        session.processes.parent("rpc")
        workloads = tunable(session.prepare(request))
        each_s = min(MAX_TIME_S, options.budget_s * _COMPARISON_SHARE / len(workloads))
        end = start + options.budget_s - 2 * len(workloads) * (each_s + _RUN_OVERHEAD_S)
        compilers = session.enter_context(ThreadPoolExecutor(len(cores.physical())))
        session.callback(session.processes.close)  # first, so that those threads end
        found: dict[str, list[Tuned]] = {name: [] for name in session.names}

        def on_device(name: str) -> None:
            for done, prepared in enumerate(workloads):
                share_s = (end - time.monotonic()) / (len(workloads) - done)
                found[name].append(_tune_one(session, compilers, name, prepared, options, share_s))

        session.on_each(session.names, on_device)
        results = [each for of_device in found.values() for each in of_device]
        names = [name for name, of_device in found.items() if not all(each.error for each in of_device)]
        if not names:
            return results, []
        comparison = dataclasses.replace(
            request, devices=tuple(names), schedules=("default", "auto"), max_time=each_s
        )
        return results, job.measure(session, job.enqueue(session, comparison, workloads, names, command))


def tunable(workloads: list[Prepared]) -> list[Prepared]:
    for each in workloads:
        if each.workload.precision == "bf16":
            raise InputError("bf16 uses the tuning records of fp16; tune with --precision fp16")
        if each.prebuilt:
            raise InputError(
                f"{each.workload.model.name} is already compiled; give the model that it came from"
            )
    return workloads


def _tune_one(
    session: Session, compilers: Executor, name: str, prepared: Prepared, options: TuneOptions, seconds: float
) -> Tuned:
    failed = functools.partial(Tuned, prepared.workload, name, None)
    try:
        _require_tunable(device := session.resolve(name))
        return tuner.tune(session, compilers, device, prepared, options, time.monotonic() + seconds)
    except OutOfTimeError:
        message = "the budget ended before the first trial; raise --budget, or wait for a free worker"
        return failed(error=message, error_code="queue_timeout")
    except FaultError as fault:
        return failed(error=fault.message, error_code=fault.code)
    except BuildError as error:
        return failed(error=str(error), error_code="build")


def _require_tunable(device: ResolvedDevice) -> None:
    name = device.name
    if len(device.workers) < len(device.listed):
        message = (
            f'a stock RPC server serves "{name}", and cannot run trials; serve it with: orch workers add'
        )
        raise FaultError("no_runtime", message)
    if not device.workers:
        raise FaultError("unreachable", f'"{name}" has no worker; see: orch doctor')
    if any(each.hardware.get("emulated") for each in device.workers):
        raise FaultError(
            "no_runtime", f'"{name}" is emulated, so its times mean nothing; tune on real hardware'
        )
    if (kind := targets.kind_of(device.target)) not in ("llvm", "cuda"):
        raise FaultError("no_runtime", f"only CPU and CUDA kernels can be tuned, not {kind}; leave it out")
