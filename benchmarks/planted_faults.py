"""How many faults the check catches, when each is planted in one layer of a deep int8 model.

    ./run python benchmarks/planted_faults.py [MODEL...] [--faults 25] [--device local]

Each faulty model is built and run on a worker, and checked against the right one. Exits 1 if a right model
fails, or over one fault in 100 passes. MiniLM is downloaded from Hugging Face.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

sys.path.insert(0, str(Path(__file__).parents[1]))

from orch_worker.sampling import Array, unpack
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.session import Session
from orchestrator.measure.check import IN_A_LAYER
from orchestrator.request import Request
from orchestrator.values import ignore
from tests.measure import planted

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"


def outputs_of(graph: Path, prepared: Prepared) -> list[Array]:
    names = (each.name for each in prepared.workload.inputs)
    feed = dict(zip(names, unpack(prepared.files.feed.path), strict=True))
    return list(onnxruntime.InferenceSession(graph).run(None, feed))


def trials(model: str, name: str, faults: int, seed: int) -> Counter[str]:
    shapes = {"input_ids": (1, 128)} if model == MINILM else {}
    request = Request((model,), devices=(name,), precisions=("int8",), shapes=shapes).checked()
    counts, rng = Counter[str](), np.random.default_rng(seed)
    with Session.open(request, None, None, ignore) as session, tempfile.TemporaryDirectory() as folder:
        (prepared,) = session.prepare(request)
        session.start()
        device = session.resolve(name)
        if (right := planted.check_of(session, device, prepared)).status != "passed":
            sys.exit(f"{model} does not pass: {right.reason}")
        expected = outputs_of(prepared.files.graph.path, prepared)
        while counts.total() < faults:
            fault, faulty = planted.with_fault(prepared.files.graph.path, rng)
            onnx.save(faulty, path := Path(folder, "faulty.onnx"))
            if all(map(np.array_equal, outputs_of(path, prepared), expected)):  # as in a channel of zeros
                print(f"{model}: {fault.kind} of {fault.node}: no change", flush=True)
                continue
            check = planted.check_of(session, device, prepared, path)
            by_layers = (check.reason or "").endswith(IN_A_LAYER)
            verdict = "missed" if check.status != "failed" else "by layers" if by_layers else "by outputs"
            print(f"{model}: {fault.kind} of {fault.node}: {verdict}: {check.reason}", flush=True)
            counts[verdict] += 1
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["resnet18", "resnet50", "mobilenet_v2", MINILM])
    parser.add_argument("--faults", type=int, default=25, help="for each model")
    parser.add_argument("--device", default="local")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    counts = sum((trials(each, args.device, args.faults, args.seed) for each in args.models), Counter[str]())
    print(", ".join(f"{verdict}: {counts[verdict]}" for verdict in ("by outputs", "by layers", "missed")))
    return int(counts["missed"] > counts.total() / 100)


if __name__ == "__main__":
    sys.exit(main())
