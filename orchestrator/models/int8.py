"""A workload's model in int8: as its file has it, or else quantized once and kept in the cache."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from orch_worker.host.cache import Cache
from orchestrator.errors import InputError
from orchestrator.models import load
from orchestrator.models.convert.conversion import Conversion, recipe
from orchestrator.models.convert.environments import Extra
from orchestrator.models.graph import graphs, skeleton
from orchestrator.models.inputs import samples
from orchestrator.models.inputs.samples import Sample
from orchestrator.models.source import Source
from orchestrator.models.workload import graph_of, pinned_at
from orchestrator.text import quoted
from orchestrator.values import Workload

_ONNX_RUNTIME = Extra("onnxruntime", ("onnxruntime",))


def needs_calibration(source: Source) -> bool:
    """Whether it is a convolutional net, whose ranges are fixed. Others measure theirs in each inference."""
    counts = _operators(source)
    return counts["Conv"] + counts["ConvTranspose"] >= max(1, counts["MatMul"] + counts["Gemm"])


def _operators(source: Source) -> Counter[str]:
    return Counter(node.op_type for node in graphs.all_nodes(skeleton.read(source.skeleton).graph))


def _may_see_batch(source: Source) -> bool:
    return bool(source.pinned or _operators(source).keys() & graphs.OF_SHAPES)


def quantized(source: Source, workload: Workload, cache: Cache, calibration: Sequence[Sample]) -> Source:
    """Quantize a float model: statically if there is `calibration`, and else dynamically."""
    # One sample at a time takes little memory, and serves any batch that the model cannot see.
    if calibration and workload.batch > 1 and not _may_see_batch(source):
        with contextlib.suppress(InputError):
            single = replace(workload, batch=1, inputs=samples.specs_of_one(source, workload))
            graph_of(found := quantized(source, single, cache, calibration), cache, workload.inputs)
            return found
    files = {"file": graph_of(source, cache, workload.inputs)}
    if files["file"].parts:
        raise InputError(
            f"{quoted(source.name)} is over the quantizer's limit of 2 GB; give a quantized file"
        )
    if calibration:
        files["calibration"] = samples.stored(calibration, source, workload, cache).file
    conversion = Conversion(
        _ONNX_RUNTIME,
        "quantize",
        {"contents": [each.sha256 for each in files.values()]},
        {name: each.path for name, each in files.items()},
        into="int8",
    )
    made = replace(recipe(conversion, source.name, source.name, cache), native=None)
    if not (found := load.from_recipe(made, source.name, cache)[1]).quantized:
        raise InputError(
            f"{quoted(source.name)} has no product with weights to quantize; use --precision fp32"
        )
    return pinned_at(found, source.pinned)


def as_in_its_file(source: Source, workload: Workload, cache: Cache) -> Source:
    """The integer form of a quantized model. Only a TFLite file is first loaded in another."""
    if not (source.native and source.native.format == "tflite"):
        return source
    shapes = {each.name: each.shape for each in workload.inputs}
    file = str(source.native.stamps[0].path)
    found = load.load_model(file, cache, name=source.name, shapes=shapes, integers=True)[1]
    return pinned_at(found, source.pinned)
