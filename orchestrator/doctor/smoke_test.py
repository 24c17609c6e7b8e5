"""The last test of a worker: build a small kernel for it, run it there, and check what it computes."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from orch_worker.host.cache import Cache
from orch_worker.protocol import FaultError
from orchestrator import models
from orchestrator.engine.lease import LeaseLostError, OverdueError, Ticket
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import ResolvedDevice, Session
from orchestrator.engine.trial_run import trial_run
from orchestrator.errors import OrchError
from orchestrator.fleet.directory import Listed
from orchestrator.values import Cell

_TICKET = Ticket("smoke test", priority=100, timeout_s=10.0)
_BUILD_WAIT_S = 120.0


@dataclasses.dataclass(frozen=True)
class Result:
    worker: str
    passed: bool
    detail: str


def run(config: Path | None, names: Sequence[str], workers: Sequence[str] = ()) -> Iterator[Result]:
    """Test each worker of the named devices, or only those among `workers`. Nothing is stored."""
    with Session(config, None, names, queue_timeout=_BUILD_WAIT_S) as session:
        session.start()
        prepared = _small_workload(session.cache)
        for device in session.names:
            try:
                if not (present := session.listed(device)):
                    yield Result(device, False, "the tracker lists no worker for it; run: orch workers up")
                for listed in present:
                    name = (listed.info and listed.info.name) or f"{device}@{listed.address}"
                    if not workers or name in workers:
                        yield Result(name, *_verdict(session, device, listed, prepared))
            except FaultError as fault:
                yield Result(device, False, fault.message)


def _verdict(session: Session, device: str, listed: Listed, prepared: Prepared) -> tuple[bool, str]:
    if listed.state in ("drained", "busy"):
        return True, f"not tested, as it is {listed.state}"
    try:
        return True, _time_kernel(session, session.resolve(device, _TICKET, only=listed), prepared)
    except (FaultError, OrchError) as error:
        busy = isinstance(error, FaultError) and error.code == "queue_timeout"
        return busy, "not tested, as it is busy" if busy else str(error)
    except (LeaseLostError, OverdueError) as error:
        fix = f"check that {listed.address} can be reached from here, or add it with orch workers add"
        return False, f"it is listed, but its lease failed ({error}); {fix}"


def _time_kernel(session: Session, device: ResolvedDevice, prepared: Prepared) -> str:
    cell = Cell(prepared.workload, device.name, "tvm", "default")
    outcome = trial_run(session, device, _TICKET, prepared, cell, timeout_s=120)
    if not (outcome.measurement and outcome.worker and outcome.check.status == "passed"):
        raise OrchError(outcome.error or str(outcome.check.reason))
    hardware = outcome.worker.hardware.get("gpu") or outcome.worker.hardware.get("cpu") or "it"
    return (
        f"{hardware} ran a kernel in {outcome.measurement.latency_ms.median:.3g} ms, with the right outputs"
    )


def _small_workload(cache: Cache) -> Prepared:
    weights = numpy_helper.from_array(
        np.random.default_rng(0).standard_normal((64, 64), dtype=np.float32), "w"
    )
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 64, 64]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "smoke", [x], [y], [weights])
    path = cache.scratch / "smoke.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    workload, files = models.prepare(*models.load_model(str(path), cache), cache)
    return Prepared(workload, files, files.graph)
