"""A workload, with all that its runs are built from and held against."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from orch_worker.runtimes import RUNTIMES
from orchestrator.compiler import key
from orchestrator.deploy.prebuilt import Prebuilt
from orchestrator.models.inputs.labels import Labels
from orchestrator.models.source import Native, Source
from orchestrator.request import ModelEntry
from orchestrator.values import PREBUILT, Batches, Blob, RunWarning, Workload, WorkloadFiles


@dataclass(frozen=True)
class Prepared:
    workload: Workload
    files: WorkloadFiles
    reference_graph: Blob  # as the user wrote it, so that a harmful opset upgrade shows as a mismatch
    prebuilt: Prebuilt | None = None  # then `files.graph` is a library, to be measured as it is
    entry: ModelEntry | None = None  # what gives this workload again
    labels: Labels | None = None
    warnings: tuple[RunWarning, ...] = ()  # for each of its runs
    native: Native | None = None  # for a converted model; it gives the reference, and not `reference_graph`
    old: bool = False  # the job is submitted --against it
    device: str | None = None  # the only one that it is for
    schedule: str = PREBUILT  # of `prebuilt`, which is known for a stored run's
    source: Source | None = None  # of `files.graph`, unless it is prebuilt
    original: "Prepared | None" = None  # the float or old model, to which its runs have a fidelity
    samples: Batches | None = None  # for that fidelity, and for an accuracy
    sample_hashes: Mapping[str, str] = field(default_factory=dict)  # of what each flag for samples gave
    dynamic_graph: Blob | None = None  # of a language model, whose `files.graph` has static phases

    def plan_key(self) -> str:
        return _plan_key(self.files.graph, self.workload.precision)

    def graph_for(self, runtime: str) -> Blob:
        return (RUNTIMES[runtime].decoders == "dynamic" and self.dynamic_graph) or self.files.graph

    def runs_on(self, runtime: str) -> bool:
        if self.workload.tokens:
            return bool(RUNTIMES[runtime].decoders)
        return RUNTIMES[runtime].reads_onnx or self.is_native_to(runtime)

    def is_native_to(self, runtime: str) -> bool:
        return self.native is not None and self.native.format == RUNTIMES[runtime].format


@functools.cache
def _plan_key(graph: Blob, precision: str) -> str:
    return key.plan_key(graph.path, precision)
