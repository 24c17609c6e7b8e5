"""Compiles candidates into a library, in a build's child process on a core of its own."""

import math
import pickle
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from orch_worker.host import locks
from orch_worker.host.child import Link
from orchestrator.compiler.build import backend_of
from orchestrator.compiler.graph.specs import PackedMatMul
from orchestrator.compiler.lower.export import write_library
from orchestrator.compiler.records import Choice, Trial
from orchestrator.compiler.schedules import candidates, loop_nests, scratch, traces
from orchestrator.compiler.schedules.backend import PrimFunc, Rule
from orchestrator.compiler.search import evolution
from orchestrator.compiler.search.values import Compiled, CompileSetup, TuningTask
from orchestrator.compiler.target.resolve import resolve
from orchestrator.errors import BuildError
from orchestrator.values import Blob


def compile_all(
    link: Link, setup: CompileSetup, subject: TuningTask, choices: Sequence[Choice | None]
) -> list[Compiled]:
    """Compile the choices (None is the default) into one library, so one bad candidate fails them all."""
    _begin(link, setup)
    functions = {f"trial{number}": _function(setup, subject, choice) for number, choice in enumerate(choices)}
    module = tvm.IRModule({name: each.with_attr("global_symbol", name) for name, each in functions.items()})
    path = _new_file(setup)
    # Rivals must launch alike, whatever shares their library. They do as most models of this precision.
    write_library(module, setup.target, path, overlap=setup.precision != "fp32")
    library, weights = Blob.of(path), len(subject.spec.inputs) if subject.spec and subject.weights else None
    return [Compiled(library, name, candidates.buffers(f) or (), weights) for name, f in functions.items()]


def pack_all(
    link: Link, setup: CompileSetup, subject: TuningTask, choices: Sequence[Choice | None]
) -> list[Blob]:
    """Write the same random weights for each candidate, packed as it reads them."""
    _begin(link, setup)
    spec, packed = subject.spec, []
    assert spec and subject.weights
    depth = max(1, spec.flops // (2 * math.prod(spec.out.shape)))
    weights = np.random.default_rng(0).standard_normal(subject.weights, np.float32) / np.float32(depth**0.5)
    if spec.integer:
        weights = np.random.default_rng(0).integers(-64, 65, subject.weights).astype(np.float32)
    elif isinstance(spec.core, PackedMatMul):  # finite, whether a word is read as a float or as two halves
        weights = (weights.view(np.int32) & ~0x4000).view(np.float32)
    for choice in choices:
        rule, params = _rule(setup, subject, choice)
        assert rule.pack
        rule.pack(spec, params, weights).tofile(path := _new_file(setup))
        packed.append(Blob.of(path))
    return packed


def ask(
    link: Link, setup: CompileSetup, subject: TuningTask, history: Sequence[Trial], count: int
) -> list[Choice]:
    """MetaSchedule's next candidates, given its trials so far."""
    _begin(link, setup)
    function = loop_nests.function(subject.spec) if subject.spec else pickle.loads(subject.plain or b"")
    searcher = evolution.Searcher(function, resolve(setup.target), setup.threads, seed=len(history))
    for trial in history:
        searcher.tell(trial.choice, trial.ms / 1000 if trial.ms and trial.status != "wrong" else None)
    return searcher.ask(count)


def _begin(link: Link, setup: CompileSetup) -> None:
    locks.occupy_one_core()
    link.tell("started")
    tempfile.tempdir = str(setup.folder)  # which is cleared even if this process is killed


def _new_file(setup: CompileSetup) -> Path:
    return setup.folder / f"{uuid.uuid4().hex}.so"


def _function(setup: CompileSetup, subject: TuningTask, choice: Choice | None) -> PrimFunc:
    if subject.spec:
        rule, params = _rule(setup, subject, choice)
        return scratch.self_contained(rule.emit(subject.spec, params))
    assert subject.plain and subject.default
    with resolve(setup.target):
        function = (
            traces.apply(pickle.loads(subject.plain), choice) if choice else pickle.loads(subject.default)
        )
    if function is None:
        raise BuildError("the trace does not apply")
    return function


def _rule(setup: CompileSetup, subject: TuningTask, choice: Choice | None) -> tuple[Rule, Any]:
    assert subject.spec
    target = resolve(setup.target)
    backend = backend_of(target)
    machine = backend.machine(target, setup.precision)
    if choice is None:
        return backend.select(subject.spec, machine)
    with target:
        found = candidates.resolved(backend, machine, subject.spec, choice)
    if found is None:
        raise BuildError("it is not a candidate of any rule")
    return found
