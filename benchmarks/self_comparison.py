"""How often an artifact is called faster or slower than itself, and whether the gate sees a real slowdown.

./run python benchmarks/self_comparison.py
"""

import argparse
import contextlib
import itertools
import os
import statistics
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import helper

sys.path.insert(0, str(Path(__file__).parents[1]))

import orchestrator
from orchestrator import Run
from orchestrator.history.gate import judge
from orchestrator.history.pairing import median_ms, no_repeats, pair
from orchestrator.history.refs import Selection
from tests.support import free_port, orch, save_model

LAYERS, MORE_LAYERS = 10, 12
GATE_EVERY = 10


def chain(layers: int) -> str:
    """Equal layers that share their weights, so that a fifth more of them is a fifth more time."""
    weights = (np.random.default_rng(0).standard_normal((256, 256)) / 11).astype("float32")
    nodes = []
    for n in range(layers):
        nodes += [helper.make_node("MatMul", [f"x{n}", "w"], [f"h{n}"])]
        nodes += [helper.make_node("Relu", [f"h{n}"], [f"x{n + 1}"])]
    shape = [1, 64, 256]
    return save_model(f"chain{layers}.onnx", nodes, {"x0": shape}, {f"x{layers}": shape}, {"w": weights})


def submit(model: str, db: str) -> Run:
    (run,) = orchestrator.submit(model, name="chain", max_time=0.5, db=db)
    return orchestrator.get_run(run.id, db=db)


def gate_on_a_fresh_runner(baseline: Run, model: str) -> tuple[int, float]:
    """The exit status, and the ratio that was measured."""
    file, db = f"baseline{baseline.id}.json", f"runner{baseline.id}.db"
    run = submit(model, db)
    orch("export", f"job:{baseline.job}", "--out", file, "--db", "history.db")
    done = orch("gate", run.job, "--baseline", file, "--threshold", "5%", "--db", db, status=None)
    return done.returncode, median_ms(run) / median_ms(baseline)


def one_process_is_fooled(a: Run, b: Run) -> bool:
    """Whether the mean ± deviation of each run's first process fail to overlap."""
    x, y = a.outcome.rounds[0].samples_ms, b.outcome.rounds[0].samples_ms
    return abs(statistics.fmean(x) - statistics.fmean(y)) > statistics.stdev(x) + statistics.stdev(y)


def print_verdicts(label: str, verdicts: Iterable[str]) -> int:
    counts = Counter(verdicts)
    false = counts["faster"] + counts["slower"]
    others = f"{counts['inconclusive']:3} inconclusive, {counts['same']:3} same"
    print(f"  {label:26} {false:3} faster or slower, {others}")
    return false


def measure(comparisons: int) -> bool:
    model, slower = chain(LAYERS), chain(MORE_LAYERS)
    runs, at_the_time, gates = [submit(model, "history.db")], [], []
    for number in range(comparisons):
        runs.append(submit(model, "history.db"))
        at_the_time.append(orchestrator.compare(runs[-2].id, runs[-1].id, db="history.db").verdict)
        if number % GATE_EVERY == 0:
            gates.append(gate_on_a_fresh_runner(runs[-1], slower))
    assert len({run.outcome.artifact.sha256 for run in runs}) == 1
    pairs, times = list(itertools.pairwise(runs)), sorted(map(median_ms, runs))
    print(f"{len(runs)} submits: medians from {times[0]:.3f} to {times[-1]:.3f} ms, ", end="")
    print(f"deviation {statistics.stdev(np.log(times).tolist()):.1%}")
    print(
        f"{comparisons} comparisons, each of a submit with the one before (goal: at most 5% faster or slower)"
    )
    false = print_verdicts("with the history so far", at_the_time)
    afterwards = (orchestrator.compare(a.id, b.id, db="history.db").verdict for a, b in pairs)
    print_verdicts("with the whole history", afterwards)
    print_verdicts("with no history", (pair(a, b).comparison.verdict for a, b in pairs))
    fooled = sum(one_process_is_fooled(a, b) for a, b in pairs)
    print(f"  {'one process, mean ± dev.':26} {fooled:3} faster or slower")
    alone = [[Selection("job", "", (run,)) for run in (b, a)] for a, b in pairs]
    unchanged = Counter(judge(*sides, 0.05, no_repeats).exit_status for sides in alone)
    print(f"gate with no history, nothing changed: exit statuses {dict(sorted(unchanged.items()))}")
    print("gate with no history, a fifth more work (goal: exit 3):")
    print("  " + ", ".join(f"{ratio:.2f}x exit {status}" for status, ratio in gates))
    return false <= 0.05 * comparisons and statistics.mode(status for status, _ in gates) == 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--comparisons", type=int, default=100)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="work in this folder, and keep the runs")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "run .* was disturbed")  # such pairs count like any other
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / "history.db").exists():
            parser.error(f"{folder} holds earlier runs; name another folder")
        os.environ["ORCH_HOME"] = str(folder / "home")
        for name in ("ORCH_CONFIG", "ORCH_DB"):
            os.environ.pop(name, None)
        with contextlib.chdir(folder):
            fleet = f"[tracker]\nport = {free_port()}\n[devices.core]\nworkers = [{{ threads = 1 }}]\n"
            Path("orch.toml").write_text(fleet)
            orch("tracker", "start")
            try:
                return int(not measure(options.comparisons))
            finally:
                orch("tracker", "stop")


if __name__ == "__main__":
    sys.exit(main())
