"""Language models: an ONNX decoder with a cache → the graphs and the tokens of one generation."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from orch_worker import decoders
from orch_worker.host.cache import Cache
from orchestrator.errors import InputError
from orchestrator.models import memo, seeded
from orchestrator.models.decoders import phases
from orchestrator.models.graph import graphs, integers, nudge, skeleton
from orchestrator.models.source import Source
from orchestrator.models.workload import OPSET, write_arrays
from orchestrator.text import quoted
from orchestrator.values import NEW_TOKENS, Blob, Model, TensorSpec, Workload, WorkloadFiles

_MOST_GB = 2


def prepare(
    model: Model, source: Source, cache: Cache, batch: int, prompt: int, new: int
) -> tuple[Workload, WorkloadFiles]:
    """A workload of seeded tokens. Its graph holds the two phases."""
    specs = TensorSpec("prompt", (batch, prompt), "int64"), TensorSpec(NEW_TOKENS, (batch, new), "int64")
    words = phases.vocabulary(skeleton.read(source.skeleton).graph)
    if batch * (8 * prompt + 4 * new * words) > _MOST_GB * 2**30:
        raise InputError(
            f"the tokens and logits of {quoted(source.name)}, which are kept for the check, would take over "
            f"{_MOST_GB} GB; use a smaller --batch or fewer --new-tokens"
        )

    def write_feed(path: Path) -> None:
        write_arrays(path, (seeded.integers(each.name, each.shape, words).astype("int64") for each in specs))

    def change(light: ModelProto) -> ModelProto:
        return phases.static(graphs.converted(light, OPSET), len(source.inputs), batch, prompt, prompt + new)

    graph = _graph(source, cache, ("phases", batch, prompt, new), change, decoders.SUFFIX)
    feed = memo.cached_blob(cache, memo.key_of("tokens", source.key, batch, prompt, new), ".npz", write_feed)
    return Workload(model, batch, "fp32", specs, feed.sha256), WorkloadFiles(graph, feed)


def as_deployed(source: Source, cache: Cache) -> Blob:
    """The decoder for a runtime with dynamic shapes. Like the phases, it scores only the last token."""
    return _graph(source, cache, "deployed", phases.dynamic)


def as_written(source: Source, cache: Cache, nudged: bool = False) -> Blob:
    """The decoder for the reference, or with noise of the size of rounding errors."""

    def change(light: ModelProto) -> ModelProto:
        if nudged:
            nudge.nudge(light, len(source.inputs))
        if source.wide_weights:
            integers.with_unsigned_weights(light)
        light.graph.name = decoders.GROWING
        return light

    return _graph(source, cache, ("written", nudged), change)


def _graph(
    source: Source,
    cache: Cache,
    key: object,
    change: Callable[[ModelProto], ModelProto],
    suffix: str = ".onnx",
) -> Blob:
    """The weights stay in their own file, which all of a model's graphs share."""

    def write(path: Path) -> None:
        try:
            light = change(phases.with_head_sizes(skeleton.read(source.skeleton)))
        except phases.NoDecoderError as error:
            raise InputError(f"{quoted(source.name)} cannot generate tokens: {error}") from None
        skeleton.join(light, len(source.inputs), source.skeleton, source.weights.path, path, external=True)

    blob = memo.cached_blob(cache, memo.key_of("decoder", source.key, key), suffix, write)
    return replace(blob, parts=(source.weights,))
