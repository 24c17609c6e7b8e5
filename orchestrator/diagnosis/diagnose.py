"""Tries parts of a run's model on its device, and writes the smallest that is wrong."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from orch_worker import sampling
from orch_worker.protocol import FaultError
from orch_worker.runtimes import RUNTIMES
from orch_worker.sampling import Array
from orchestrator.compiler.records import UNTUNED
from orchestrator.diagnosis.search import Finding, Mismatch, Part, locate
from orchestrator.engine.lease import LeaseLostError, OverdueError, Ticket
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import Session
from orchestrator.engine.trial_run import trial_run
from orchestrator.errors import BuildError, InputError, NoAnswerError
from orchestrator.home import Place
from orchestrator.models.graph import graphs
from orchestrator.models.graph.integers import is_quantized
from orchestrator.models.workload import write_arrays
from orchestrator.request import Request
from orchestrator.text import ONE_STEP, one_line, quoted
from orchestrator.values import Check, Reporter, Run, fleet_name, is_missing


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int | None, ...] | None  # None where only a run can tell


@dataclass(frozen=True)
class Divergence:
    tensor: str
    reason: str
    max_abs_error: float | None
    tolerance: float | None


@dataclass(frozen=True)
class Node:
    name: str
    operator: str
    place: int  # in the graph, from 0
    inputs: list[Tensor]
    outputs: list[Tensor]
    divergence: Divergence
    untried: int  # how many nodes before it could not be tried


@dataclass(frozen=True)
class Example:
    model: str
    inputs: str
    nodes: int
    command: str  # which shows the mismatch


@dataclass(frozen=True)
class Diagnosis:
    run: int
    output: Divergence
    node: Node
    example: Example


def diagnose(run: Run, request: Request, out: Path, config: Place, db: Place, report: Reporter) -> Diagnosis:
    """Diagnose a wrong run, given the request that measures it again."""
    with Session.open(request, config, db, report) as session:
        (prepared,) = session.prepare(request)
        if prepared.prebuilt or not RUNTIMES[run.cell.runtime].reads_onnx:
            raise InputError(f"run {run.id} ran no graph that orch can cut; submit its model on tvm")
        if prepared.files.graph.parts:
            raise InputError(f"run {run.id} has a model over the limit of 2 GB; export fewer of its layers")
        model, names = onnx.load(prepared.files.graph.path), (each.name for each in prepared.workload.inputs)
        whole = Part(model, dict(zip(names, sampling.unpack(prepared.files.feed.path), strict=True)))
        try:
            finding = locate(whole, trials := _OnDevice(session, run, request))
        except (FaultError, LeaseLostError, OverdueError) as error:
            raise NoAnswerError(f"cannot diagnose run {run.id}: {error}") from error
    if not finding:
        converted = f"the fault may lie in converting it to ONNX at opset {graphs.opset(model)}"
        cause = trials.obstacle or f"its graph agrees with ONNX Runtime's, so {converted}, or be mended"
        raise NoAnswerError(f"cannot diagnose run {run.id}: {cause}; see: orch rerun {run.id}")
    example = _written(finding.smallest.part, out, request)
    return Diagnosis(run.id, _divergence(finding.whole), _node(finding), example)


def check_diagnosable(run: Run, out: Path) -> None:
    if run.cell.workload.tokens:
        raise InputError(
            f"run {run.id} generated tokens; submit and diagnose one step of its model, {ONE_STEP}"
        )
    if run.outcome.status != "wrong":
        raise InputError(
            f"run {run.id} is {run.outcome.status}, not wrong; choose one from: orch history --status wrong"
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{quoted(out)} exists already; name a new folder with --out")


class _OnDevice:
    """Trials with a run's own device, runtime, schedule and precision."""

    def __init__(self, session: Session, run: Run, request: Request) -> None:
        self._session, self._cell, self._request = session, run.cell, request
        self._ticket = Ticket(f"diagnose {run.id}", request.priority, request.queue_timeout)
        self.obstacle: str | None = None  # why the last part could not be run
        session.start()
        self._device = session.resolve(fleet_name(run.cell), self._ticket)
        self._tuning = session.tuning(self._device) if run.cell.schedule else UNTUNED

    def check(self, part: Part) -> Check | None:
        try:
            prepared = self._prepared(part)
            outcome = trial_run(
                *(self._session, self._device, self._ticket, prepared),
                replace(self._cell, workload=prepared.workload),
                tuning=self._tuning,
                timeout_s=self._request.run_timeout_s,
                tolerance=self._request.tolerance,
            )
        except (InputError, BuildError) as error:
            self.obstacle = one_line(error)
            return None
        if is_missing(outcome.status, outcome.error_code):
            raise FaultError(str(outcome.error_code), str(outcome.error))
        self.obstacle = outcome.error or (outcome.check.reason if outcome.check.status == "skipped" else None)
        return None if outcome.status == "failed" or outcome.check.status == "skipped" else outcome.check

    def reference(self, part: Part) -> Sequence[Array] | None:
        try:
            outputs = self._session.builder.reference(self._prepared(part)).result().outputs
        except InputError:
            return None
        return sampling.unpack(outputs) if outputs else None

    def _prepared(self, part: Part) -> Prepared:
        model, inputs = _save(part, self._session.cache.scratch)
        name = f"{len(part.model.graph.node)} nodes of {self._cell.workload.model.name}"[:200]
        (as_it_is,) = self._session.prepare(Request((model,), name=name, inputs=inputs))
        return replace(as_it_is, workload=replace(as_it_is.workload, precision=self._cell.workload.precision))


def _save(part: Part, folder: Path) -> tuple[str, str]:
    onnx.save(part.model, model := folder / "model.onnx")
    write_arrays(inputs := folder / "inputs.npz", part.feed)
    return str(model), str(inputs)


def _written(part: Part, out: Path, request: Request) -> Example:
    out.mkdir(parents=True, exist_ok=True)
    model, inputs = _save(part, out)
    words, usual = ["orch", "submit", model, "--inputs", inputs, "--devices", *request.devices], Request()
    if request.precisions != ("int8",) and (request.precisions != ("fp32",) or is_quantized(part.model)):
        words += ["--precision", *request.precisions]  # int8 would quantize a float part
    for flag, name in (("runtimes", "runtimes"), ("schedule", "schedules"), ("threads", "threads")):
        if (given := getattr(request, name)) != getattr(usual, name):
            words += [f"--{flag}", str(given[0])]
    for flag, value in (("--tolerance", request.tolerance), ("--tuning-log", request.tuning_log)):
        words += [] if value is None else [flag, str(value)]
    return Example(model, inputs, len(part.model.graph.node), shlex.join(words))


def _divergence(mismatch: Mismatch) -> Divergence:
    return Divergence(
        mismatch.tensor, mismatch.reason, mismatch.check.max_abs_error, mismatch.check.tolerance
    )


def _node(finding: Finding) -> Node:
    node, shapes = finding.node, graphs.known_shapes(finding.smallest.part.model)
    inputs, outputs = (
        [Tensor(name, shapes.get(name)) for name in names if name] for names in (node.input, node.output)
    )
    divergence = _divergence(finding.first)
    return Node(node.name, node.op_type, finding.place, inputs, outputs, divergence, finding.untried)
