"""The outputs that every run of a workload must reproduce. This runs in a child process."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from orch_worker import decoders, sampling
from orch_worker.host import locks
from orch_worker.host.child import ChildError, Link, one_line
from orch_worker.protocol import FaultError
from orch_worker.runtimes.ort_decoder import BoundDecoder
from orch_worker.scenarios.generate import Generation
from orchestrator.measure.check import Rounding, in_one_order, rounding_of
from orchestrator.models.convert import process
from orchestrator.models.source import Native, Stamp

_RUNS, _RUNS_FOR_FEW, FEW_VALUES = 3, 8, 256  # a small output needs more runs to show its spread
_NOT_THE_INPUTS = r"NOT_IMPLEMENTED|bad_alloc|Failed to allocate"
_OTHER_INPUTS = "give others with --shape or --inputs"
_FEWER_TOKENS = "if they pass the model's context, ask for fewer --prompt-tokens or --new-tokens"


def compute(link: Link, graph: Path, feed: Path, out: Path, many: bool = False) -> None:
    """Write the outputs to `out`: with `many`, those of each batch along the feed's first axis.

    Raises FaultError if the model can run, but not on these inputs.
    """
    run, inputs = started(link, graph), sampling.unpack(feed)
    try:
        batches = zip(*inputs, strict=True) if many else [inputs]
        outputs = [output for batch in batches for output in run(batch)]
    except (errors.InvalidArgument, errors.Fail, errors.RuntimeException, RuntimeError) as error:
        if re.search(_NOT_THE_INPUTS, str(error)):
            raise
        innermost = re.sub(r"(returned while running ).*\1", r"\1", str(error))  # of nodes within branches
        reason = re.sub(
            r"\S+\.(cc|h|cpp):\d+ .*\) (?=\S+ .* was false)|^.*? returned while running ",
            "",
            one_line(type(error)(innermost)),
        )
        fix = _FEWER_TOKENS if type(error) is RuntimeError else _OTHER_INPUTS  # as a bound decoder raises
        raise FaultError("inputs", f"ONNX Runtime refuses these inputs: {reason}; {fix}") from None
    out.write_bytes(sampling.pack(outputs))


def rounding(link: Link, nudged: Path, feed: Path, ranked: Sequence[bool] = ()) -> list[Rounding]:
    """How far rounding moves each output, from several runs of a nudged graph."""
    run = functools.partial(started(link, nudged), sampling.unpack(feed))
    samples = [run()]
    runs = _RUNS_FOR_FEW if min(each.size for each in samples[0]) < FEW_VALUES else _RUNS
    samples += [run() for _ in range(runs - 1)]
    return [rounding_of(each) for each in zip(*in_one_order(samples, ranked), strict=True)]


def started(link: Link, graph: Path) -> Callable[[Sequence[sampling.Array]], list[sampling.Array]]:
    """What runs a graph as it was written, once a core is free."""
    locks.occupy_one_core()
    link.tell("started")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    # The graph as it was written, so that ONNX Runtime's own optimizations are checked too.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
    except errors.Fail as error:
        if "ValidateOpsetForDomain" in str(error):
            raise ChildError("its opset is too new; export it with an older one") from None
        raise
    if session.get_modelmeta().graph_name == decoders.GROWING:
        return lambda inputs: [Generation(BoundDecoder(session, inputs, "cpu", {}), *inputs).run()]
    names = [declared.name for declared in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def natively(link: Link, native: Native, *action: str) -> None:
    """Run or save the original model in its own framework. A reference from there checks the conversion."""
    locks.occupy_one_core()
    link.tell("started")
    try:
        process.ask((*native.command, *action))
    except process.ScriptError as error:
        raise ChildError(f"it {error}") from None
    finally:
        if changed := [each.path for each in native.stamps if Stamp.of(each.path) != each]:
            raise ChildError(f"{changed[0]} has changed since the job was submitted")
