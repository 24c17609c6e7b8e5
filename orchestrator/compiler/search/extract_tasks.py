"""The kernels and options of a model that tuning can work on. This runs in a build's child process."""

import contextlib
import dataclasses
import io
import pickle
import warnings
from pathlib import Path
from typing import Any

from orch_worker.host import locks
from orch_worker.host.child import Link
from orchestrator.compiler import build
from orchestrator.compiler.errors import explained
from orchestrator.compiler.graph.load import load
from orchestrator.compiler.graph.plan import Convert, Launch
from orchestrator.compiler.key import kernel_key
from orchestrator.compiler.lower import metaschedule
from orchestrator.compiler.lower.assemble import assemble
from orchestrator.compiler.records import Choice, Options, Tuning
from orchestrator.compiler.schedules import BACKENDS, candidates, loop_nests, traces
from orchestrator.compiler.schedules.backend import Option
from orchestrator.compiler.search.values import DesignSpace, TuningTask
from orchestrator.compiler.target.resolve import resolve
from orchestrator.values import Target

_MAX_PER_RULE = 1500  # candidates further down a rule's ranking are never worth a trial


def run(link: Link, graph: Path, target: Target, precision: str, tuning: Tuning) -> list[DesignSpace]:
    """The design space of each tunable kernel.

    With a log that covers anything, the kernels are those of TVM's own pipeline that it misses.
    """
    locks.occupy_one_core()
    link.tell("started")
    with (
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
        explained("TVM cannot compile the model"),
    ):
        resolved, log = resolve(target), tuning.log
        if log and (tasks := metaschedule.tasks(build.read_whole(graph), resolved, precision, log, {})):
            return [_generic(task.kernel.key, task.plain, task.present) for task in tasks if not task.in_log]
        return _ruled(graph, resolved, precision, tuning.options) if resolved.kind.name in BACKENDS else []


def switches(link: Link, path: Path, target: Target, precision: str, options: Options) -> Options:
    """The options that make a difference to this model, each with its usual setting."""
    locks.occupy_one_core()
    link.tell("started")
    backend, found = build.backend_of(resolved := resolve(target)), {}
    with warnings.catch_warnings(action="ignore"), explained("TVM cannot compile the model"):
        graph = load(build.read(path))
        for each in build.passes(backend, backend.machine(resolved, precision)):
            if not isinstance(each, Option):
                each(graph)
                continue
            each.run(tried := graph.copy())
            if [node.outputs for node in tried.nodes] != [node.outputs for node in graph.nodes]:
                found[each.name] = each.usual
            graph = tried if each.is_on(options) else graph
    return found


def _ruled(path: Path, target: Any, precision: str, options: Options) -> list[DesignSpace]:
    backend = build.backend_of(target)
    machine, spaces = backend.machine(target, precision), {}
    graph, plan = build.planned(build.read(path), backend, machine, options)
    for step in backend.adapt(plan, machine).steps:
        if isinstance(step, Launch) and (key := kernel_key(step.spec, precision)) not in spaces:
            subject = TuningTask(
                key, step.spec, graph.constants[step.weights].shape if step.weights else None
            )
            rule, params = backend.select(step.spec, machine)
            by_rule = [each[:_MAX_PER_RULE] for each in candidates.by_rule(backend, machine, step.spec)]
            meta = precision == "fp32" and loop_nests.function(step.spec) is not None
            spaces[key] = DesignSpace(subject, Choice.of(rule.name, params), by_rule, meta)

    def noting(function: Any) -> Any:
        scheduled = backend.schedule_generic(function)
        key = traces.key_of(function)
        spaces[key] = _generic(key, function, scheduled[0])
        return scheduled

    if any(isinstance(step, Convert) for step in plan.steps):  # only TVM's converter knows their kernels
        assemble(graph, plan, dataclasses.replace(backend, schedule_generic=noting), target, precision, {})
    return list(spaces.values())


def _generic(key: str, function: Any, default: Any) -> DesignSpace:
    subject = TuningTask(key, plain=pickle.dumps(function), default=pickle.dumps(default))
    return DesignSpace(subject, None, [], candidates.buffers(function) is not None)
