"""Whether the baselines `torch` and `torch-compile` take the time of a plain script. Needs transformers.

./run python benchmarks/torch_baselines.py [--device gpu] [MODEL...]
"""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import in_turns, torch_plain

MODELS = Path(__file__).with_name("torch_models.py")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "vit_small", "masked_llama"])
    parser.add_argument("--device", default="local", choices=["local", "gpu"])
    parser.add_argument("--runtimes", default="torch,torch-compile")
    parser.add_argument("--rounds", type=int, default=15)
    options, worst = parser.parse_args(), 0.0
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ORCH_HOME=folder, ORCH_CONFIG=os.devnull, ORCH_DB=f"{folder}/orch.db")
        for name in options.models:
            for runtime in options.runtimes.split(","):
                torch_plain.prepare(name, runtime != "torch", options.device == "gpu")
                rival = functools.partial(torch_plain.in_own_process, name, options.device == "gpu")
                where = {"devices": options.device, "runtimes": runtime, "threads": 1}
                ((run, ratio),) = in_turns.compared(f"{MODELS}:{name}", rival, options.rounds, **where)
                if not run.outcome.measurement.telemetry["exported_program"]:
                    sys.exit(f"{name} on {runtime}: {run.outcome.warnings}")
                worst = max(worst, abs(ratio.ratio - 1))
    return int(worst > 0.05)


if __name__ == "__main__":
    sys.exit(main())
