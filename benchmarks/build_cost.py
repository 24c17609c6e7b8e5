"""Time and peak memory of a cold build with our rules, against a stock TVM build of the same model.

    python benchmarks/build_cost.py [MODEL] [--repeats N]

Each build is a fresh process, from its first import to the linked library. The stock build is plain TVM:
from_onnx, tvm.compile and export_library. It cannot take a model over 2 GB, such as
benchmarks/torch_models.py:llama_3gb, whose goal is a peak under twice its size. Exits 1 if a goal is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orch_worker import probe
from orchestrator.compiler.target import targets

MAX_RATIO = 3.0
MAX_BYTES = 2e9

# In a process of its own too, since a child's peak memory starts from its parent's.
PREPARE = """
import os, shutil, sys
from pathlib import Path
from orch_worker.host.cache import Cache
from orchestrator import models
spec, folder = sys.argv[1], Path(sys.argv[2])
cache = Cache(folder / "cache")
_, files = models.prepare(*models.load_model(spec, cache), cache)
shutil.copy(files.graph.path, folder / "graph.onnx")
for part in files.graph.parts:
    os.link(part.path, folder / part.path.name)
cache.close()
"""

BUILDS = {
    "stock": """
import json, sys, onnx, tvm
from tvm.relax.frontend.onnx import from_onnx
graph, target, out = sys.argv[1:]
tvm.compile(from_onnx(onnx.load(graph)), tvm.target.Target(json.loads(target))).export_library(out)
""",
    "orch": """
import sys
from pathlib import Path
import orchestrator.compiler.tvm_alone
from orchestrator.compiler.build import build
from orchestrator.compiler.lower.weights import Weights
from orchestrator.values import Target
graph, target, out = sys.argv[1:]
build(Path(graph), Target(target), "default", Path(out), weights=Weights(Path(out).parent))
""",
}


def measure(name: str, *args: str) -> tuple[float, int]:
    """Seconds, and the peak resident bytes of the build's largest process."""
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-W", "ignore", "-c", BUILDS[name], *args])
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"the {name} build failed")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="resnet50", help="a built-in name or an ONNX file")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    target = targets.with_cpu_model(targets.from_hardware(cpu := probe.cpu_facts()), [cpu])

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-c", PREPARE, options.model, scratch], check=True)
        external = sum(file.stat().st_size for file in folder.glob("*.so"))
        samples: dict[str, list[tuple[float, int]]] = {
            name: [] for name in (["orch"] if external else BUILDS)
        }
        for _ in range(options.repeats):
            for name, runs in samples.items():
                (folder / name).mkdir(exist_ok=True)
                runs.append(measure(name, f"{folder}/graph.onnx", target.spec, f"{folder}/{name}/model.so"))
        sizes = {name: sum(file.stat().st_size for file in (folder / name).iterdir()) for name in samples}

    seconds = {name: statistics.median(spent for spent, _ in runs) for name, runs in samples.items()}
    peaks = {name: max(peak for _, peak in runs) for name, runs in samples.items()}
    print(f"{options.model} for {targets.describe(target)}, median of {options.repeats}")
    for name in samples:
        peak, size = peaks[name] / 1e9, sizes[name] / 1e6
        print(f"{name:6} {seconds[name]:5.1f} s  peak {peak:.2f} GB  artifact {size:.0f} MB")
    if external:
        print(
            f"the peak is {peaks['orch'] / external:.2f} times the model's {external / 1e9:.2f} GB (goal 2)"
        )
        return int(peaks["orch"] >= 2 * external)
    ratio = seconds["orch"] / seconds["stock"]
    met = ratio <= MAX_RATIO and peaks["orch"] < MAX_BYTES
    print(
        f"ratio {ratio:.2f}; goal of {MAX_RATIO:g}× and {MAX_BYTES / 1e9:g} GB {'met' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
