"""Runs a model once on its inputs, to learn the values for which it must be compiled."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from orch_worker import sampling
from orch_worker.host import locks
from orch_worker.host.cache import Cache
from orchestrator.models import memo
from orchestrator.models.graph import skeleton, static, unbounded
from orchestrator.models.source import Source
from orchestrator.models.workload import OPSET, pinned_at
from orchestrator.text import listed, one_line
from orchestrator.values import Blob, RunWarning, Workload


def with_observed_values(source: Source, workload: Workload, feed: Blob, cache: Cache) -> Source:
    """The source with those values fixed. If ONNX Runtime cannot run it, the reference will say why."""
    specs = workload.inputs
    free = [spec.name for spec in specs if spec.name not in source.pinned]
    if not unbounded.expose(skeleton.read(source.skeleton), free):
        return source
    found = unbounded.expose(light := static.static_skeleton(source, specs, OPSET), free)

    def write(out: Path) -> None:
        with tempfile.TemporaryDirectory(dir=cache.scratch) as folder:
            graph = Path(folder, "model.onnx")
            skeleton.join(light, len(specs), source.skeleton, source.weights.path, graph, external=False)
            subprocess.run(
                [sys.executable, "-m", __name__, graph, feed.path, out], capture_output=True, check=True
            )

    try:
        arrays = memo.cached_blob(cache, memo.key_of("observed", source.key, feed.sha256), ".npz", write)
    except subprocess.CalledProcessError:
        return source
    values = dict(zip(found, sampling.unpack(arrays.path), strict=True))
    shown = listed((f"{found[name]} at {one_line(value.tolist(), 40)}" for name, value in values.items()), 3)
    message = (
        f"TVM compiles the model with {shown}, as these inputs give; "
        "each run still computes and checks that, so build it with the --inputs that you mean to run"
    )
    warnings = (*source.warnings, RunWarning("fixed_values", message))
    return replace(pinned_at(source, {**source.pinned, **values}), warnings=warnings)


def _run(graph: str, feed: str, out: str) -> None:
    import onnxruntime

    locks.occupy_one_core()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    inputs = zip((each.name for each in session.get_inputs()), sampling.unpack(Path(feed)), strict=True)
    Path(out).write_bytes(sampling.pack(session.run(None, dict(inputs))))


if __name__ == "__main__":
    _run(*sys.argv[1:])
