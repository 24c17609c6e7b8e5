"""The workloads of `orch submit --prompt-tokens --new-tokens`."""

from collections.abc import Iterator
from dataclasses import replace

from orch_worker.host.cache import Cache
from orchestrator.deploy.prebuilt import Library
from orchestrator.engine.precisions import about_file
from orchestrator.engine.prepared import Prepared
from orchestrator.engine.pretrained import resolved
from orchestrator.errors import InputError
from orchestrator.models import decoders
from orchestrator.models.source import Source
from orchestrator.request import ModelEntry, Request
from orchestrator.text import quoted
from orchestrator.values import Model


def generations(
    request: Request, entry: ModelEntry, model: Model, source: Source | Library, cache: Cache
) -> Iterator[Prepared]:
    """A language model at each batch, length of prompt and precision."""
    if isinstance(source, Library):
        raise InputError(f"{quoted(model.name)} is built for one pass; to generate tokens, give its model")
    if "stock" in request.schedules:
        raise InputError("generating tokens needs orch's own rules; drop --schedule stock")
    precisions = request.precisions_of("int8" if source.quantized else "fp32")
    if "int8" in precisions and not source.quantized:
        raise InputError(
            f"orch does not quantize a language model, and {quoted(model.name)} has float activations; "
            "drop --precision int8, and give an ONNX file with int8 or 4-bit weights"
        )
    for batch in entry.batches or (1,):
        for prompt in request.prompt_tokens:
            assert request.new_tokens
            workload, files = decoders.prepare(model, source, cache, batch, prompt, request.new_tokens)
            base = Prepared(
                workload,
                files,
                decoders.as_written(source, cache),
                entry=resolved(entry, model),
                native=source.native and replace(source.native, format=None),
                source=source,
                dynamic_graph=decoders.as_deployed(source, cache),
            )
            for precision in precisions:
                yield replace(
                    base,
                    workload=replace(workload, precision=precision),
                    original=None if precision == "fp32" or source.quantized else base,
                    warnings=(*source.warnings, *about_file(source, precision)),
                )
