"""Compiles the candidates for one workload on one device, in child processes on every free core."""

import contextlib
import dataclasses
import math
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from orch_worker.host.child import ChildError, Link
from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.specs import Map, Spec
from orchestrator.compiler.records import Choice, Options, Trial, Tuning
from orchestrator.compiler.search.values import Compiled, CompileSetup, DesignSpace, TuningTask
from orchestrator.engine import entries
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.processes import Processes, StoppedError
from orchestrator.engine.session import Args, Result
from orchestrator.errors import BuildError
from orchestrator.measure.values import CandidateBatch
from orchestrator.tuning.values import OutOfTimeError
from orchestrator.values import Target

_TICK_S = 0.2
_COMPILE_S = 90.0  # for one batch
_BALLAST = Access.dense((1 << 20,))

Deadline = Callable[[], float]  # on the monotonic clock


def extract_tasks(
    processes: Processes, prepared: Prepared, target: Target, tuning: Tuning, until: Deadline
) -> list[DesignSpace]:
    arguments = (prepared.files.graph.path, target, prepared.workload.precision, tuning)
    return _call(processes, until, math.inf, entries.EXTRACT_TASKS, *arguments)


class CandidateBuilder:
    """Compiles candidates, each once.

    Threads may share one. Its methods raise BuildError, and OutOfTimeError past their deadline.
    """

    def __init__(self, processes: Processes, setup: CompileSetup) -> None:
        self._processes, self._setup = processes, setup
        self._compiled: dict[tuple[str, Choice | None], Compiled] = {}
        self._turn = threading.Lock()

    def ballast(self, until: Deadline) -> Compiled:
        copy = TuningTask("ballast", Spec(Map(), (_BALLAST,), _BALLAST))
        return self._compile(copy, [None], until)[None]

    def switches(self, graph: Path, options: Options) -> Options:
        arguments = graph, self._setup.target, self._setup.precision, options
        return _call(self._processes, lambda: math.inf, math.inf, entries.FIND_SWITCHES, *arguments)

    def propose(
        self, subject: TuningTask, history: Sequence[Trial], count: int, until: Deadline
    ) -> list[Choice]:
        return self._child(until, entries.PROPOSE_CANDIDATES, subject, history, count)

    def batch(self, subject: TuningTask, choices: Sequence[Choice], until: Deadline) -> CandidateBatch:
        """Compile a batch, leaving out candidates that fail. If the default fails, that is a BuildError."""
        try:
            compiled = self._compile(subject, [None, *choices], until)
        except BuildError:
            compiled = self._compile(subject, [None], until)
            for choice in choices:
                with contextlib.suppress(BuildError):
                    compiled |= self._compile(subject, [choice], until)
        return CandidateBatch(
            subject.key, compiled[None], {each: compiled[each] for each in choices if each in compiled}
        )

    def with_weights(self, subject: TuningTask, batch: CandidateBatch, until: Deadline) -> CandidateBatch:
        """The batch with real weights, so that its outputs can be checked. The caller deletes those files."""
        if not subject.weights:
            return batch
        packed = self._child(until, entries.PACK_WEIGHTS, subject, [None, *batch.candidates])
        default, *others = (
            dataclasses.replace(compiled, packed=blob)
            for compiled, blob in zip([batch.default, *batch.candidates.values()], packed, strict=True)
        )
        return CandidateBatch(batch.kernel, default, dict(zip(batch.candidates, others, strict=True)))

    def _compile(
        self, subject: TuningTask, choices: Sequence[Choice | None], until: Deadline
    ) -> dict[Choice | None, Compiled]:
        with self._turn:
            missing = [choice for choice in choices if (subject.key, choice) not in self._compiled]
        made = self._child(until, entries.COMPILE_CANDIDATES, subject, missing) if missing else []
        with self._turn:
            self._compiled |= {
                (subject.key, choice): each for choice, each in zip(missing, made, strict=True)
            }
            return {choice: self._compiled[subject.key, choice] for choice in choices}

    def _child(
        self, until: Deadline, entry: Callable[[Link, CompileSetup, *Args], Result], *args: *Args
    ) -> Result:
        return _call(self._processes, until, _COMPILE_S, entry, self._setup, *args)


def _call(
    processes: Processes,
    until: Deadline,
    limit_s: float,
    entry: Callable[[Link, *Args], Result],
    *args: *Args,
) -> Result:
    """Call an entry in a child. `limit_s` counts from when the child has a core that no measurement holds."""
    give_up = math.inf
    if time.monotonic() > until():
        raise OutOfTimeError
    try:
        with processes.parent("build").start(entry, *args) as child:
            while not child.done:
                if time.monotonic() > until():
                    raise OutOfTimeError
                if time.monotonic() > give_up:
                    raise BuildError(f"compiling took over {limit_s:g} s")
                if child.events(_TICK_S):
                    give_up = time.monotonic() + limit_s
            return cast(Result, child.value)
    except ChildError as error:
        if processes.stopping.is_set():
            raise StoppedError from None
        raise BuildError(f"compiling failed: {error}") from error
