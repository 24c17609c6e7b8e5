"""Tunes one workload on one device: profile, search, confirm."""

import contextlib
import dataclasses
import functools
import math
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, wait
from pathlib import Path

from orch_worker.host import cores
from orchestrator.compiler.search.values import CompileSetup
from orchestrator.engine import entries
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.measure.values import Sweep
from orchestrator.text import number, workload_label
from orchestrator.tuning import coverage, plans
from orchestrator.tuning.builder import CandidateBuilder, extract_tasks
from orchestrator.tuning.runner import Runner
from orchestrator.tuning.scheduler import TaskScheduler
from orchestrator.tuning.search import KernelSearch
from orchestrator.tuning.state import SearchState
from orchestrator.tuning.validation import Validator
from orchestrator.tuning.values import OutOfTimeError, Switch, Tuned, TuneOptions
from orchestrator.values import Progress

_MAX_FOOTPRINT = 128 << 20  # more than any last-level cache that we know
_PASSES, _BATCH_S = 7, 0.25
_FEWEST_BATCHES, _MOST_BATCHES = 4, 32  # in a lease
_CACHED_BUILD_SHARE = 0.1  # of the budget
_PLAN_SHARE = 0.4  # of the time that is left, at most
_AB_TEST_S = (1.0, 6.0)
_FINAL_S = 0.3  # to give one kernel's finalists real weights, and check them
_AB_TEST_INFERENCES = 36  # in the fewest turns that a worker gives an A/B test


def tune(
    session: Session,
    compilers: Executor,
    device: ResolvedDevice,
    prepared: Prepared,
    options: TuneOptions,
    end: float,
    switching: bool = True,
) -> Tuned:
    """Search, and build the best artifact by `end`. Raises OutOfTimeError if no trial could start.

    Options are switched first, since they decide which kernels there are.
    """
    workload, start, hardware = prepared.workload, time.monotonic(), device.hardware
    assert hardware
    subject = f"{workload_label(workload)} on {device.name}"
    purpose = f"tuning {workload.model.name[:40]}"
    runner = Runner(session, device, purpose, lambda why: session.report(Progress(subject, "queue", why)))
    with contextlib.ExitStack() as stack:
        stack.callback(session.report, Progress(subject, "done"))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=session.cache.scratch)))
        target = device.target_at(workload.precision)
        setup = CompileSetup(target, workload.precision, device.workers[0].threads or 1, folder)
        candidates = CandidateBuilder(session.processes, setup)
        recorded = session.tuning(device).of_model(prepared.plan_key)
        build = functools.partial(session.builder.artifact, prepared, target, apart=device.maps_weights)
        building = build("auto", recorded)
        session.builder.reference(prepared)
        spaces = extract_tasks(session.processes, prepared, target, recorded, lambda: end)
        ballast, (artifact, library) = candidates.ballast(lambda: end), building.result()
        covered = coverage.of(artifact.kernels, spaces, session.store.tuning.records(hardware))
        wanted = [each for each in covered if each.space and (each.is_missing or not options.only_missing)]
        if not wanted:
            return Tuned(workload, device.name, hardware)

        untuned = build("default")  # for the comparison
        session.report(Progress(subject, "profile"))
        profiled = runner.clock()
        times = runner.run(
            entries.TIME_KERNELS, target, workload.precision, library, prepared.files.feed, until=end
        )
        profile_s, by_name = runner.clock() - profiled, times.by_name()
        spent = {each.kernel.key: by_name.get(each.kernel.name, 0.0) for each in covered}
        searches = _searches(wanted, spent)
        state = SearchState(
            session.store.tuning, hardware, workload.model.name, searches, options.trials or math.inf
        )
        footprint = min(library.total_size, _MAX_FOOTPRINT)
        sweep = Sweep(workload.precision, times.method, footprint, ballast, _PASSES, _BATCH_S)
        ab_test_s = ab_test_seconds(end - start, times.whole_ms / 1000)
        build_s = artifact.build_seconds
        if artifact.cached:  # it may have been built while the machine was far busier
            build_s = min(build_s, _CACHED_BUILD_SHARE * (end - start))
        validator = Validator(
            prepared,
            recorded.of_kernels(spent),
            state,
            functools.partial(build, "auto"),
            session.builder.reference(prepared),
            functools.partial(session.builder.reference_with_rounding, prepared),
            candidates,
            compilers,
            runner,
            sweep,
            ab_test_s,
            build_s,
        )

        switches: tuple[Switch, ...] = ()
        if switching and not options.only_missing:
            session.report(Progress(subject, "tune", "fusions and layouts"))
            until = time.monotonic() + _PLAN_SHARE * (end - time.monotonic())
            switches = tuple(plans.search(validator, session.store.tuning, hardware, until))
        if gains := [each.ratio for each in switches if each.kept and each.ratio]:  # so the kernels are new
            found = Tuned(workload, device.name, hardware)
            with contextlib.suppress(OutOfTimeError):
                found = tune(session, compilers, device, prepared, options, end, switching=False)
            rest = found.after_ms / found.before_ms if found.after_ms and found.before_ms else 1.0
            after_ms = times.whole_ms * math.prod(gains) * rest
            return dataclasses.replace(found, before_ms=times.whole_ms, after_ms=after_ms, switches=switches)

        def show(stage: str) -> None:
            best, left = times.whole_ms * validator.ratio, max(0, round(end - time.monotonic()))
            detail = f"{number(times.whole_ms)} -> {number(best, times.whole_ms)} ms"
            detail += f", {len(state.changes)} of {len(searches)} kernels faster"
            detail += f", {len(state.tried)} trials, {left} s left"
            session.report(Progress(subject, stage, detail))

        count, batches = _threads(device)
        # Too much is better than too little: spare time goes back to the search.
        confirm_s = build_s + ab_test_s + profile_s * 2 + len(searches) * (_FINAL_S + profile_s / 10)
        scheduler = TaskScheduler(validator, batches, end, confirm_s, show)
        show("tune")
        scheduler.run(count, session.processes)
        if not (state.tried or state.resumed or switches) and scheduler.ran_out:
            raise OutOfTimeError
        state.finish({key: spent[key] / each.kernel.calls for key, each in state.searches.items()})
        wait([untuned, build("auto", validator.tuning)])
        found = state.outcome(workload, device.name, times.whole_ms, times.whole_ms * validator.ratio)
        return dataclasses.replace(found, switches=switches)


def ab_test_seconds(budget_s: float, inference_s: float) -> float:
    """The time to set aside for an A/B test. A slow model's cannot be short."""
    return max(min(max(budget_s / 40, _AB_TEST_S[0]), _AB_TEST_S[1]), _AB_TEST_INFERENCES * inference_s)


def _searches(wanted: Sequence[coverage.Covered], spent: Mapping[str, float]) -> list[KernelSearch]:
    total = sum(spent[each.kernel.key] for each in wanted) or 1.0
    return [
        KernelSearch(
            each.kernel, each.space, spent[each.kernel.key] / total, each.record, each.state == "tuned"
        )
        for each in wanted
        if each.space
    ]


def _threads(device: ResolvedDevice) -> tuple[int, int]:
    """How many threads search, and the batches in each of their rounds.

    There is one for each worker, and one more to compile meanwhile if the workers leave a core here free.
    """
    here = (worker for worker in device.workers if worker.host == socket.gethostname())
    held = {core for worker in here for core in worker.hardware.get("cores", ())}
    count = max(device.capacity, 1) + bool(set(cores.physical()) - held)
    return count, min(max(2 * len(cores.physical()) // count, _FEWEST_BATCHES), _MOST_BATCHES)
