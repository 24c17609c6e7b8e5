"""Reference outputs, and the programs that baselines run: from the cache, or computed in a child process."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

from orch_worker import sampling
from orch_worker.host.cache import Cache
from orch_worker.host.child import Child, ChildError
from orch_worker.probe import version
from orch_worker.protocol import FaultError
from orchestrator import models
from orchestrator.compiler.taps import Tap
from orchestrator.engine import entries
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.processes import Processes
from orchestrator.errors import BuildError
from orchestrator.measure.check import TOLERANCE, Rounding, bounds_of
from orchestrator.measure.values import Reference
from orchestrator.models import decoders, memo
from orchestrator.models.workload import pinned_text
from orchestrator.text import workload_label
from orchestrator.values import INTEGER, Artifact, Blob, Check, Progress, fingerprint

Awaiter = Callable[[Child, Progress], Any]  # waits for a child to get a core, and then for its result


def name_of(prepared: Prepared) -> str:
    """The reference's name in the cache. Workloads with one name share one computation."""
    graph, feed = prepared.reference_graph, prepared.files.feed
    model = prepared.native.key if prepared.native else graph.sha256
    return fingerprint(model, feed.sha256, _maker(prepared)) + ".reference.npz"


def obtain(prepared: Prepared, cache: Cache, processes: Processes, result_of: Awaiter) -> Reference:
    """The reference outputs, or why there are none. Raises FaultError if the model refuses its inputs."""
    name, maker = name_of(prepared), _maker(prepared)
    source = None if prepared.workload.tokens else prepared.source
    if source and (operator := models.random_operator(source, prepared.workload)):
        return Reference(
            None,
            f"the model's {operator} gives other values in each run",
            "export it with its noise as an input",
        )
    if not cache.get(name):
        try:
            with cache.write(name) as draft, _start(prepared, processes, draft) as child:
                result_of(child, Progress(f"reference for {workload_label(prepared.workload)}", "done"))
        except ChildError as error:
            return Reference(
                None, f"{maker} cannot run this model ({error})", "check its operators, and the memory"
            )
        except FaultError as fault:
            if fault.code != "inputs" or not (fix := _about_fixed(prepared)):
                raise
            raise FaultError("inputs", f"{fault.message.rpartition('; ')[0]}; {fix}") from None
    ranked = models.ranked_outputs(prepared.source) if prepared.source else ()
    return Reference(cache.path(name), maker, ranked=tuple(ranked))


def explain_failed_build(
    error: BuildError, prepared: Prepared, cache: Cache, processes: Processes, result_of: Awaiter
) -> None:
    """Raise a truer error if the reference fails too: its refusal of the inputs, or one with other advice."""
    try:
        reference = obtain(prepared, cache, processes, result_of)
    except FaultError as fault:
        if fault.code == "inputs":
            raise
        return
    cause, _, advice = str(error).rpartition("; ")
    if "--runtimes onnxruntime" in advice and reference.description.startswith(
        f"onnxruntime {_onnxruntime()} cannot"
    ):
        raise BuildError(f"{cause}; {reference.description}; {_about_fixed(prepared) or reference.fix}")


def _about_fixed(prepared: Prepared) -> str | None:
    """The values of the inputs that set a shape or pick a branch, and how to give others."""
    pinned = prepared.source.pinned if prepared.source else {}
    if fixed := {each.name: pinned[each.name] for each in prepared.workload.inputs if each.name in pinned}:
        return (
            f"orch used {pinned_text(fixed)}, which sets a shape or a branch; "
            "give other values with --inputs, as an .npz of all the inputs, or other sizes with --shape"
        )
    return None


def allowing_for_rounding(
    plain: Reference, prepared: Prepared, cache: Cache, processes: Processes, result_of: Awaiter
) -> Reference:
    """The reference, with bounds that allow for how far rounding alone moves this model's outputs."""
    if not (plain.outputs and prepared.source):
        return plain
    workload, feed = prepared.workload, prepared.files.feed
    if workload.tokens:
        nudged = decoders.as_written(prepared.source, cache, nudged=True)
    else:
        nudged = models.nudged_graph(prepared.source, cache, workload)
    ranked = plain.ranked
    key = memo.key_of("rounding by column", nudged.sha256, feed.sha256, _onnxruntime())
    if (found := memo.recall(cache, key)) is None:
        try:
            with processes.parent("reference").start(
                entries.ROUNDING, nudged.path, feed.path, ranked
            ) as child:
                found = result_of(child, Progress(f"rounding of {workload_label(workload)}", "done"))
        except ChildError:  # only the model's own framework can run it
            return plain
        memo.record(cache, key, found := [astuple(each) for each in found])
    expected, tolerance = sampling.unpack(plain.outputs), TOLERANCE[workload.precision]
    steps = models.output_steps(prepared.source)
    bounds = (
        bounds_of(each, tolerance, Rounding(*moves).in_steps_of(step), ranks)
        for each, moves, step, ranks in zip(expected, found, steps, ranked, strict=False)
    )
    return replace(plain, bounds=tuple(bounds)) if len(found) == len(expected) else plain


def taps(
    prepared: Prepared, artifact: Artifact, cache: Cache, processes: Processes, result_of: Awaiter
) -> list[Tap]:
    """The model's quantized tensors that can be read from this artifact, and given to the reference."""
    workload, source = prepared.workload, prepared.source
    if not (source and any(each.name.startswith(INTEGER) for each in artifact.kernels)):
        return []
    arguments = prepared.files.graph.path, artifact, workload.precision
    with processes.parent("build").start(entries.FIND_TAPS, *arguments) as child:
        found: list[Tap] = result_of(child, Progress(f"layers of {workload_label(workload)}", "done"))
    known = models.forcible_tensors(source, cache, workload, {tap.tensor: tap.shift for tap in found})
    return [tap for tap in found if tap.tensor in known]


def layer_mismatch(
    prepared: Prepared,
    taps: Sequence[Tap],
    results: Path,
    cache: Cache,
    processes: Processes,
    result_of: Awaiter,
) -> Check | None:
    """The first of the tensors in `results` that is wrong, given those before it."""
    workload, source = prepared.workload, prepared.source
    assert source
    forced = models.forced_graph(source, cache, workload, {t.tensor: (t.dtype, t.shift) for t in taps})
    outputs = enumerate(zip(models.output_steps(source), models.ranked_outputs(source), strict=True))
    steps = {place: step for place, (step, ranked) in outputs if not ranked}
    arguments = forced.path, prepared.files.feed.path, results, taps, steps
    with processes.parent("reference").start(entries.LAYER_MISMATCH, *arguments) as child:
        found: Check | None = result_of(child, Progress(f"layers of {workload_label(workload)}", "done"))
    return found and replace(found, reference=f"onnxruntime {_onnxruntime()}")


def on_samples(prepared: Prepared, cache: Cache, processes: Processes, result_of: Awaiter) -> Path | None:
    """The model's outputs on its samples, by ONNX Runtime. None if it has none, or that cannot run it."""
    if not prepared.samples:
        return None
    graph, samples = prepared.reference_graph, prepared.samples.file

    def write(out: Path) -> None:
        with processes.parent("reference").start(
            entries.REFERENCE, graph.path, samples.path, out, True
        ) as child:
            result_of(child, Progress(f"samples for {workload_label(prepared.workload)}", "done"))

    key = memo.key_of("outputs", graph.sha256, samples.sha256, _onnxruntime())
    try:
        return memo.cached_blob(cache, key, ".reference.npz", write).path
    except ChildError:
        return None
    except FaultError as fault:
        if fault.code != "inputs":
            raise
        cause = fault.message.rpartition("; ")[0]
        raise FaultError("inputs", f"{cause}; give other samples to --calibration or --dataset") from None


def program(prepared: Prepared, cache: Cache, processes: Processes, result_of: Awaiter) -> Blob | str:
    """The model as its framework saves it, at the workload's shapes and precision; or why there is none."""
    native, workload = prepared.native, prepared.workload
    assert native
    precision = workload.precision

    def write(out: Path) -> None:
        action = ("save", str(prepared.files.feed.path), str(out), precision)
        with processes.parent("reference").start(entries.NATIVELY, native, *action) as child:
            result_of(child, Progress(f"{native.format} of {workload_label(workload)}", "done"))

    key = memo.key_of("program", native.key, [each.shape for each in workload.inputs], precision)
    try:
        return memo.cached_blob(cache, key, f".{native.format}", write)
    except ChildError as error:
        return str(error)


def _start(prepared: Prepared, processes: Processes, out: Path) -> Child:
    parent, feed = processes.parent("reference"), prepared.files.feed.path
    if prepared.native:
        action = "follow" if prepared.workload.tokens else "run"
        return parent.start(entries.NATIVELY, prepared.native, action, str(feed), str(out))
    return parent.start(entries.REFERENCE, prepared.reference_graph.path, feed, out, False)


def _maker(prepared: Prepared) -> str:
    if prepared.native:
        return prepared.native.framework
    return f"onnxruntime {_onnxruntime()}"


def _onnxruntime() -> str | None:
    return version("onnxruntime", "onnxruntime-gpu")
