"""spec → Model: read, check and identify a model once, and find it in the cache from then on."""

import pkgutil
from collections.abc import Mapping
from dataclasses import asdict
from types import MappingProxyType
from typing import Any

from google.protobuf.message import EncodeError
from onnx import ModelProto

from orch_worker.host.cache import Cache
from orch_worker.protocol import file_name
from orchestrator.errors import InputError
from orchestrator.models import files, hub, locate, memo, pytorch, specs, zoo
from orchestrator.models.graph import graphs, skeleton
from orchestrator.models.graph.identity import identify
from orchestrator.models.graph.integers import has_wide_weights, is_quantized
from orchestrator.models.graph.validate import GraphError, declared_inputs, validated
from orchestrator.models.graph.widen import is_half, widen
from orchestrator.models.inputs.preprocessing import Preprocessing
from orchestrator.models.source import Input, Recipe, Shape, Source, Wishes
from orchestrator.text import quoted
from orchestrator.values import Blob, Model, RunWarning

_MANY_DENORMALS = 0.01  # of one tensor


def load_model(
    spec: str,
    cache: Cache,
    *,
    name: str | None = None,
    pretrained: bool = False,
    shapes: Mapping[str, Shape] = MappingProxyType({}),
    integers: bool = False,
) -> tuple[Model, Source]:
    """Load a built-in by its name, in any letter case, a `scheme:name`, a `file.py:function` or a path."""
    name = None if name is None else locate.checked_name(name)
    recipe = _find(spec, cache, Wishes(pretrained, shapes, integers))
    return from_recipe(recipe, name or recipe.name, cache)


def _find(spec: str, cache: Cache, wishes: Wishes) -> Recipe:
    if (built_in := spec.strip().lower()) in zoo.BUILDERS:
        return _built_in(built_in, cache, wishes)
    if schemed := specs.split_scheme(spec):
        recipe: Recipe = pkgutil.resolve_name(specs.SCHEMES[schemed[0]])(schemed[1], cache, wishes)
        return recipe
    if function := specs.split_function(spec):
        return pytorch.find_function(*function, cache, wishes)
    return files.find(spec, cache, wishes)


def _built_in(name: str, cache: Cache, wishes: Wishes) -> Recipe:
    if wishes.pretrained:
        return hub.find_pretrained(name, cache)
    key, sizes = memo.key_of("built-in", name), (zoo.DEFAULT_SIZES, zoo.LARGEST_SIZES)
    return Recipe(key, name, name, zoo.BUILDERS[name], *sizes, preprocessing=Preprocessing(), seeded=True)


def from_recipe(recipe: Recipe, name: str, cache: Cache) -> tuple[Model, Source]:
    key, origin = recipe.key, recipe.origin
    facts = memo.recall(cache, key)
    if not facts or not (cache.get(f"{key}.skeleton") and cache.get(file_name(facts["weights"]))):
        try:
            facts = _store(validated(recipe.read()), key, cache)
        except GraphError as error:
            raise InputError(f"{quoted(origin)} {error}") from None
        except EncodeError:
            raise InputError(
                f"{quoted(origin)} is over 2 GB, and has functions or holds weights inside its nodes; "
                "export it with its functions inlined, and its weights as initializers"
            ) from None
        memo.record(cache, key, facts)
    weights = cache.path(file_name(facts["weights"]))
    declared = tuple(
        Input(**each | {"dimensions": None if each["dimensions"] is None else tuple(each["dimensions"])})
        for each in facts["inputs"]
    )
    source = Source(
        name,
        key,
        declared,
        facts["opset"],
        cache.path(f"{key}.skeleton"),
        Blob(weights, facts["weights"], weights.stat().st_size),
        recipe.default_sizes,
        recipe.largest_sizes,
        None if facts["widened"] else recipe.native,
        recipe.preprocessing,
        (*recipe.warnings, *_denormals(facts["denormals"])),
        recipe.seeded,
        recipe.quantized or facts["quantized"],
        facts["wide_weights"],
        facts["widened"],
    )
    return Model(name, origin, **facts["identity"]), source


def _store(model: ModelProto, key: str, cache: Cache) -> dict[str, Any]:
    """Put a model's skeleton and weights in the cache, and return what is to be remembered of it."""
    identity, widened = identify(model), widen(model) if is_half(model) else None
    inputs = [asdict(each) for each in declared_inputs(model.graph)]
    with cache.write(f"{key}.skeleton") as light:
        skeleton.split(model, light, draft := light.with_name("weights"))
        weights = Blob.of(draft).sha256
        with cache.write(file_name(weights), weights) as entry:
            draft.replace(entry)
    return {
        "identity": asdict(identity),
        "quantized": (quantized := is_quantized(model)),
        "wide_weights": quantized and has_wide_weights(model),
        "widened": widened,
        "inputs": inputs,
        "opset": graphs.opset(model),
        "denormals": graphs.denormal_share(model),
        "weights": weights,
    }


def _denormals(share: float) -> list[RunWarning]:
    message = (
        f"{share:.0%} of one tensor's weights are denormal (below 1e-38), which many CPUs multiply over ten "
        "times more slowly; set them to 0 before you export"
    )
    return [RunWarning("denormals", message)] if share >= _MANY_DENORMALS else []
