"""A workload at each of a request's precisions, with the samples that show what each one costs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orch_worker.host.cache import Cache
from orchestrator import models
from orchestrator.engine.dataset import class_indices
from orchestrator.engine.prepared import Prepared
from orchestrator.errors import InputError
from orchestrator.models import int8
from orchestrator.models.inputs import samples
from orchestrator.models.inputs.samples import Sample
from orchestrator.models.source import Source
from orchestrator.request import Request
from orchestrator.text import quoted
from orchestrator.values import HALVES, Batches, RunWarning, fingerprint

_MAX_CALIBRATION, _MAX_DATASET = 256, 1000
_SEEDED, _SEEDED_HELD_OUT = range(1, 9), range(9, 25)
_HELD_OUT = 4  # one calibration sample in this many
_MAX_OUTPUT_VALUES = 2**26  # of all the samples that a device runs
_UNCALIBRATED = RunWarning(
    "uncalibrated",
    "the model was calibrated on random inputs, so its speed holds and its accuracy means nothing; "
    "give real samples with --calibration",
)
_MISLABELLED = RunWarning(
    "quantized",
    "the model is quantized, and a runtime may still compute it in integers; use --precision int8",
)


def at_precisions(base: Prepared, request: Request, cache: Cache) -> list[Prepared]:
    """`base` is the model as it was loaded, in fp32."""
    source, workload = base.source, base.workload
    assert source
    precisions = request.precisions_of("int8" if source.quantized else "fp32")
    for_int8 = "int8" in precisions or bool(request.calibration)  # the others are judged on the same samples
    calibrates = for_int8 and not source.quantized and int8.needs_calibration(source)
    given, guessed = _calibration(base, source, request.calibration)
    held_out = given[min(_HELD_OUT, len(given)) - 1 :: _HELD_OUT]
    calibration = [each for each in given if calibrates and each not in held_out]
    generated = not (held_out or (base.entry and base.entry.inputs))
    if calibrates and generated and workload.batch < len(_SEEDED_HELD_OUT):
        held_out = samples.seeded(source, workload, _SEEDED_HELD_OUT)
    batches, hashes = None, {"--calibration": _hash_of(given)} if given else {}
    if request.dataset:
        batches, hashes["--dataset"], guessed = _dataset(
            base, source, Path(request.dataset), calibration, cache
        )
    elif held_out:
        batches = samples.stored(_fitting(held_out, base, source), source, workload, cache)
    warnings = tuple(dict.fromkeys((*base.warnings, *guessed)))
    base = replace(base, samples=batches, sample_hashes=hashes, warnings=warnings)

    def at(precision: str) -> Prepared:
        reduced = precision != "fp32" and not source.quantized
        own = replace(
            base, workload=replace(workload, precision=precision), original=base if reduced else None
        )
        if precision != "int8":
            return replace(own, warnings=own.warnings + about_file(source, precision))
        if source.quantized:
            return _with_source(own, int8.as_in_its_file(source, workload, cache), cache)
        if "litert" in request.runtimes and base.is_native_to("litert"):
            raise InputError(
                f"litert runs a file as it is, and {source.name} is not int8; give an int8 .tflite file, "
                "or drop litert from --runtimes"
            )
        if calibrates and not calibration:
            own = replace(own, warnings=(*own.warnings, _UNCALIBRATED))
        used = calibration or (samples.seeded(source, workload, _SEEDED) if calibrates else [])
        return _with_source(own, int8.quantized(source, workload, cache, used), cache)

    return [at(each) for each in precisions]


def held_against(new: Prepared, old: Sequence[Prepared]) -> Prepared:
    """Give a workload the old model as its original, if it has none and both take the same inputs."""
    alike = (each for each in old if each.workload.inputs_hash == new.workload.inputs_hash and each.source)
    found = next((each.original or each for each in alike), None)
    return new if new.original or not found else replace(new, original=replace(found, samples=new.samples))


def _calibration(
    base: Prepared, source: Source, path: str | None
) -> tuple[list[Sample], tuple[RunWarning, ...]]:
    """The samples of --calibration, and what was guessed about them."""
    if not path:
        return [], ()
    given, guessed = samples.given("--calibration", Path(path), source, base.workload, _MAX_CALIBRATION)
    if len(given) < 2:
        raise InputError(f"--calibration {quoted(path)} has one sample; give at least 2, and better 100")
    return given, guessed


def _dataset(
    base: Prepared, source: Source, folder: Path, calibration: Sequence[Sample], cache: Cache
) -> tuple[Batches, str, tuple[RunWarning, ...]]:
    """The samples of --dataset that do not calibrate, a hash of all, and what was guessed about them."""
    index_of = class_indices(folder, base, source)
    given, guessed = samples.given("--dataset", folder, source, base.workload, _MAX_DATASET)
    used = {each.key for each in calibration}
    if not (left := [each for each in given if each.folder and each.key not in used]):
        raise InputError(
            f"the class folders of --dataset {quoted(folder)} have no image that does not calibrate; add some"
        )
    left = _fitting(left, base, source)
    classes = tuple(index_of[str(each.folder)] for each in left)
    batches = replace(samples.stored(left, source, base.workload, cache), classes=classes)
    return batches, _hash_of(given), guessed


def _hash_of(given: Sequence[Sample]) -> str:
    return fingerprint([(each.key, each.folder) for each in given])


def _fitting(chosen: Sequence[Sample], base: Prepared, source: Source) -> list[Sample]:
    """As many samples as have outputs of a bearable size."""
    size = sum(map(math.prod, models.output_shapes(source, base.workload) or ())) or 1
    return samples.spread(chosen, max(1, _MAX_OUTPUT_VALUES // size) * base.workload.batch)


def _with_source(prepared: Prepared, source: Source, cache: Cache) -> Prepared:
    graph = models.graph_of(source, cache, prepared.workload.inputs)
    return replace(
        prepared,
        files=replace(prepared.files, graph=graph),
        reference_graph=models.original_graph(source, cache, prepared.workload) or graph,
        warnings=tuple(each for each in prepared.warnings if each.code != "computed_in_float"),
        native=source.native,
        source=source,
    )


def about_file(source: Source, precision: str) -> tuple[RunWarning, ...]:
    """A warning, if a float precision is not the file's own."""
    if precision == "int8":
        return ()
    if source.widened and precision not in HALVES:
        own = "bf16" if source.widened == "bfloat16" else "fp16"
        message = f"this {source.widened} model was widened to float32; on a GPU, add --precision {own}"
        return (RunWarning("computed_in_float", message),)
    dequantized = any(each.code == "computed_in_float" for each in source.warnings)
    return (_MISLABELLED,) if source.quantized and not dequantized else ()
