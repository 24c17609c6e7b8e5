"""Values with every field filled, for tests of what stores, compares and shows them."""

from dataclasses import replace

from orchestrator import stats
from orchestrator.values import (
    Artifact,
    Cell,
    Check,
    Kernel,
    Latency,
    Measurement,
    Model,
    Outcome,
    Phases,
    Round,
    RunWarning,
    Target,
    TensorSpec,
    Worker,
    Workload,
)

PHASES = Phases(load=120.5, first_run=31.25, copy_in=0.125, copy_out=0.0075, end_to_end=10.75)
FAILED = Outcome("failed", error="the kernel crashed", error_code="crash", attempts=1)


def cell(model="resnet50", device="p4", runtime="tvm", *, batch=1, weights="w1", graph=None, schedule="auto"):
    source = Model(model, f"/models/{model}.onnx", graph or f"graph-{model}", weights, 25_557_032)
    inputs = (TensorSpec("input.1", (batch, 3, 224, 224), "float32"),)
    workload = Workload(source, batch, "fp32", inputs, "inputs")
    return Cell(workload, device, runtime, schedule if runtime == "tvm" else None)


def outcome(ms=10.0, *, worker="gpu-a/0", baseline=False, **changes):
    """An `ok` outcome whose median is `ms`."""
    samples = [tuple(ms * (1 + r / 1000) * (1 + s / 300) for s in range(-3, 4)) for r in (0, 2, -1, 1, -2)]
    figures = vars(stats.describe(samples)).copy()
    counts = figures.pop("samples"), figures.pop("outliers")
    kernels = (
        Kernel("fused_conv2d_relu", "ruled", ("Conv", "Relu"), "1x3x224x224", 2, 2**33),
        Kernel("fused_dense", "tuned", ("Gemm",), "1x2048", 1, 4_096_000),
        Kernel("take", "unscheduled", ("Gather",), "1x128", 1, 0),
    )
    artifact = Artifact("a" * 64, "b" * 64, 2**32, Target('{"kind": "llvm"}'), kernels, 12.5, False)
    telemetry = {"peak_memory_bytes": 2**28}
    whole = Outcome(
        "ok",
        measurement=Measurement(
            Latency(**figures), PHASES, stats.round_medians(samples), *counts, "precise", telemetry
        ),
        rounds=tuple(Round(each, 2, PHASES, n * 0.5, telemetry) for n, each in enumerate(samples)),
        check=Check("passed", 2e-05, 1e-03, "onnxruntime 1.32.0"),
        artifact=None if baseline else artifact,
        uploaded_bytes=0 if baseline else 2**32,
        worker=Worker(worker, "gpu-a", 2, {"cpu": "Xeon", "cores": [0, 1]}, {"tvm": "0.27.0"}),
        queue_seconds=0.25,
        attempts=1,
    )
    return replace(whole, **changes)


def wrong(ms=1.0):
    check = Check("failed", 3.5, 1e-03, "onnxruntime 1.32.0", "output 0 differs by 3.5")
    return outcome(ms, status="wrong", check=check, warnings=(RunWarning("noisy", "raise --max-time"),))


def start(store, *cells, tags=None):
    return store.create_job(
        cells, tags=tags or {}, user="ci", command="orch submit x", request={"batch": [1]}
    )


def submit(store, *results, tags=None):
    """Store a whole job of (cell, outcome) pairs, and return its runs."""
    job = start(store, *(cell for cell, _ in results), tags=tags)
    queued = store.runs_of(job.id)
    runs = [store.finish_run(run.id, result) for run, (_, result) in zip(queued, results, strict=True)]
    store.finish_job(job.id, "done")
    return runs
