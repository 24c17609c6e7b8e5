"""ONNX's own node tests, through orch's loader and build, on this CPU or card.

    ./run python benchmarks/onnx_nodes.py [PATTERN] [--verbose] [--target "cuda -arch=sm_90"]

It leaves out the tests for training, and those with an input of a type that orch does not accept.
Exits 1 if any gives wrong values, or if under 95% pass.
"""

import argparse
import copy
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node
from onnx.reference import ReferenceEvaluator

from orch_worker.host.cache import Cache
from orchestrator import models
from orchestrator.compiler import tvm_alone  # noqa: F401
from orchestrator.compiler.build import build
from orchestrator.compiler.target.targets import from_config
from orchestrator.errors import OrchError
from orchestrator.models.graph import graphs, noise
from orchestrator.models.graph.validate import GraphError, declared_inputs
from orchestrator.models.workload import write_arrays
from orchestrator.values import Blob

GOAL = 0.95
TRAINING = re.compile(r"training|adagrad|adam|momentum|gradient")


def cases(pattern: str = "") -> list[Any]:
    with warnings.catch_warnings(action="ignore"):
        found = node.collect_testcases()
    return [
        c for c in found if re.search(pattern, c.name) and not TRAINING.search(c.name) and _accepted(c.model)
    ]


def _accepted(model: onnx.ModelProto) -> bool:
    try:
        return bool(declared_inputs(model.graph))
    except GraphError:
        return False


def outcome(case: Any, target: str = "llvm") -> tuple[str, str]:
    """`passed`, `refused` or `wrong`, and why."""
    inputs, expected = ([_array(each) for each in side] for side in case.data_sets[0])
    try:
        results = _run(case.model, inputs, target)
    except OrchError as error:
        return "refused", str(error)
    if noise.random_operator(case.model):  # the test holds one draw, and orch makes a constant of another
        noise.fix(fixed := copy.deepcopy(case.model), graphs.known_shapes(fixed))
        feed = {each.name: value for each, value in zip(fixed.graph.input, inputs, strict=True)}
        expected = list(ReferenceEvaluator(fixed).run(None, feed))
    for result, wanted in zip(results, expected, strict=True):
        # orch computes and returns halves as float32, so they may differ by their own rounding.
        slack = 4e-3 if wanted.dtype.name in ("float16", "bfloat16") else 0
        result, wanted = result.astype(np.float64), wanted.astype(np.float64)
        if result.shape != wanted.shape:
            return "wrong", f"its shape is {result.shape}, not {wanted.shape}"
        if not np.allclose(result, wanted, case.rtol + slack, max(case.atol, 1e-6) + slack, equal_nan=True):
            return "wrong", f"it is off by {np.abs(result - wanted).max():.3g}"
    return "passed", ""


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _run(proto: onnx.ModelProto, inputs: list[Any], target: str) -> list[Any]:
    import tvm

    with tempfile.TemporaryDirectory() as name, Cache((folder := Path(name)) / "cache") as cache:
        onnx.save(proto, folder / "model.onnx")
        model, source = models.load_model(str(folder / "model.onnx"), cache)
        shapes = {each.name: np.shape(value) for each, value in zip(source.inputs, inputs, strict=True)}
        workload, _ = models.prepare(model, source, cache, shapes=shapes)
        # Not by --inputs, which refuses NaN and infinity.
        inputs = [np.asarray(value, spec.dtype) for value, spec in zip(inputs, workload.inputs, strict=True)]
        write_arrays(folder / "feed.npz", inputs)
        source = models.with_pinned_inputs(source, workload, feed := Blob.of(folder / "feed.npz"))
        source = models.with_observed_values(source, workload, feed, cache)
        graph = models.graph_of(source, cache, workload.inputs)
        build(graph.path, from_config(target), "default", folder / "model.so")
        device = tvm.cuda() if target.startswith("cuda") else tvm.cpu()
        main = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(folder / "model.so")), device)["main"]
        results = main(*(tvm.runtime.tensor(each, device) for each in inputs))
        return [each.numpy() for each in (results if len(proto.graph.output) > 1 else [results])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--verbose", action="store_true", help="Also list the refusals.")
    parser.add_argument("--target", default="llvm")
    options, counts = parser.parse_args(), Counter[str]()
    os.environ["TVM_NUM_THREADS"] = "1"
    child = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    for case in cases(options.pattern):
        try:
            status, why = child.submit(outcome, case, options.target).result()
        except Exception as error:
            status, why = "crashed", f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            if isinstance(error, BrokenProcessPool):
                child = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        counts[status] += 1
        if status in ("wrong", "crashed") or (why and options.verbose):
            print(f"{status} {case.name}: {why}", flush=True)
    passed, total = counts["passed"], counts.total()
    print(f"{passed} of {total} pass ({passed / total:.1%}): {dict(counts)}")
    return int(passed < GOAL * total or passed + counts["refused"] < total)


if __name__ == "__main__":
    sys.exit(main())
