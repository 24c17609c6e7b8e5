"""A language model with a cache of keys and values: how its graphs are laid out, and what drives it.

A decoder as exporters write it takes any number of tokens and a cache of any length. For runtimes with static
shapes, `orchestrator.models.decoders` makes two graphs of it, the PHASES, which are the attributes of one
node in DOMAIN. Each takes tokens, the position of the first and the whole cache, which it changes in place.
Its first output is the last token's logits; the others only keep the cache's writers from being pruned.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from orch_worker.sampling import Array

DOMAIN = "orch.cache"
PHASES = ("prefill", "step")
SUFFIX = ".phases.onnx"  # of such a file on the controller
CACHE = "cache_"  # begins the name of a phase's input, which its shape ends
# These name a decoder's graph. In the second, each present may be given its past's memory.
GROWING, IN_PLACE = "orch.decoder", "orch.decoder_in_place"


class Decoder(Protocol):
    """A language model on its device, with room in its cache for the prompt and the new tokens."""

    facts: dict[str, str | bool]  # stored with the run

    def forward(self, tokens: Array, position: int) -> Array:
        """Take the prompt at position 0, or one token of each sequence after it. Return the next's logits.

        They are on the host, and may be overwritten by the next call.
        """


def given(name: str, tokens: Array, position: int) -> Array | None:
    """The value of an exported decoder's input. None for the cache, and for an input that is not known."""
    batch, end = len(tokens), position + tokens.shape[1]
    match name:
        case "input_ids":
            return tokens
        case "attention_mask":
            return np.ones((batch, end), np.int64)
        case "position_ids":
            return np.tile(np.arange(position, end), (batch, 1))
        case "use_cache_branch":
            return np.array([position > 0])
    return None


def cache_names(inputs: Sequence[str], outputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """An exported decoder's inputs for the cache, and the outputs that take their places in the next call."""
    pasts = [name for name in inputs if name.startswith("past")]
    return pasts, [name for name in outputs if name.startswith("present")]


def cache_shape(name: str) -> tuple[int, ...]:
    return tuple(map(int, name.rpartition("_")[2].split("x")))


def phases(model: Any) -> dict[str, Any]:
    """A ModelProto for each phase, by name."""
    found = {}
    for each in (each for node in model.graph.node if node.domain == DOMAIN for each in node.attribute):
        found[each.name] = type(model)(ir_version=model.ir_version, opset_import=model.opset_import)
        found[each.name].graph.CopyFrom(each.g)
        found[each.name].graph.initializer.extend(model.graph.initializer)
    return found
