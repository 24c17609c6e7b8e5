"""A language model as transformers saves it: a folder with config.json and safetensors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orch_worker.host.cache import Cache
from orchestrator.models.convert import environments
from orchestrator.models.convert.conversion import Conversion, recipe
from orchestrator.models.formats import onnx_file
from orchestrator.models.source import Recipe

CONFIG = "config.json"
PARTS = "model*.safetensors*"  # the weights, and the index of their shards


def is_causal(config: Mapping[str, Any]) -> bool:
    return any(ending in str(config.get("architectures")) for ending in ("ForCausalLM", "LMHeadModel"))


def find(config: Path, parts: Sequence[Path], name: str, origin: str, cache: Cache) -> Recipe:
    onnx_file.check_total(Path(origin), 2 * sum(each.stat().st_size for each in parts))  # once widened
    conversion = Conversion(environments.TRANSFORMERS, "causal_lm", {}, {"config": config}, (config, *parts))
    return recipe(conversion, name, origin, cache)
