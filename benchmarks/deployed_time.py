"""The C++ program of `orch build --out` against `orch submit`, on one of this machine's devices.

    ./run python benchmarks/deployed_time.py [MODEL...] [--device local]

The two take turns, and the ratio is the median over the turns. The folder is also submitted, as a third
way to the same number. Exits 1 if the program is more than 10% from `orch submit`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

GOAL = 0.10


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr[-4000:]}")
    return done.stdout


def orch(*arguments: object) -> Any:
    return json.loads(output_of(sys.executable, "-m", "orchestrator", *arguments, "--json"))


def submitted(model: str, flags: list[object]) -> Any:
    (run,) = orch("submit", model, *flags)["runs"]
    if run["check"]["status"] != "passed":
        sys.exit(f"{model} was not checked: {run['check']['reason']}")
    return run


def code_of(run: Any, db: object) -> object:
    """The libraries themselves differ, since a worker gets large weights apart from its library."""
    return json.loads(run["artifact"]["target"]), orch("show", run["id"], "--db", db)["kernel_details"]


def deployed(folder: Path, run: Any, rounds: int) -> float:
    card = run["worker"]["hardware"].get("gpu_uuid")
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": card} if card else None
    result = json.loads(output_of(folder / "time_model", "--json", "--rounds", rounds, env=env))
    if (result["check"], result["threads"]) != ("passed", run["worker"]["threads"]):
        sys.exit(f"the program gave {result}, and the worker has {run['worker']['threads']} threads")
    return float(result["median_ms"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v2"])
    parser.add_argument("--device", default="local", help="such as gpu, or a device of ORCH_CONFIG")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--max-time", type=float, default=3, help="of each submit")
    parser.add_argument("--rounds", type=int, default=7, help="of each run of the program")
    arguments = parser.parse_args()
    missed = False
    print(f"{'model':14}{'threads':>8}{'submit ms':>11}{'C++ ms':>10}  ratio (turns)      {'folder ms':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        place = ["--devices", arguments.device, "--precision", arguments.precision]
        measuring = [*place, "--max-time", arguments.max_time, "--db", Path(scratch, "orch.db")]
        for model in arguments.models:
            (built,) = orch("build", model, *place, "--db", measuring[-1], "--out", scratch)["artifacts"]
            folder, runs, theirs = Path(built["folder"]), [], []
            output_of("sh", folder / "build.sh")
            for _ in range(arguments.turns):
                runs.append(run := submitted(model, measuring))
                theirs.append(deployed(folder, run, arguments.rounds))
            of_folder = submitted(str(folder), measuring)
            written = code_of(of_folder, measuring[-1])
            if any(code_of(each, measuring[-1]) != written for each in runs):
                sys.exit(f"{model}: orch submit measured other kernels than orch build wrote")
            ours = [each["latency_ms"]["median"] for each in runs]
            again = of_folder["latency_ms"]["median"]
            ratios = [b / a for a, b in zip(ours, theirs, strict=True)]
            missed |= abs(statistics.median(ratios) - 1) > GOAL
            spread = f"{statistics.median(ratios):.3f} ({min(ratios):.2f}-{max(ratios):.2f})"
            times = f"{statistics.median(ours):11.4g}{statistics.median(theirs):10.4g}"
            print(
                f"{built['model']:14}{run['worker']['threads']:8}{times}  {spread:19}{again:10.4g}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
