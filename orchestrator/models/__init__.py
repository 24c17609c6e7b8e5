"""spec → Model → Workload, with the files that it takes to build and run one.

The names below load on first use, so that importing `specs` does not import onnx or numpy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.models.inputs.shapes import input_names, parse_shapes
    from orchestrator.models.load import load_model
    from orchestrator.models.observed import with_observed_values
    from orchestrator.models.source import Source
    from orchestrator.models.workload import (
        forced_graph,
        forcible_tensors,
        graph_of,
        noise_warnings,
        nudged_graph,
        original_graph,
        output_shapes,
        output_steps,
        prepare,
        random_operator,
        ranked_outputs,
        with_pinned_inputs,
    )

__all__ = [
    "Source",
    "forced_graph",
    "forcible_tensors",
    "graph_of",
    "input_names",
    "load_model",
    "noise_warnings",
    "nudged_graph",
    "original_graph",
    "output_shapes",
    "output_steps",
    "parse_shapes",
    "prepare",
    "random_operator",
    "ranked_outputs",
    "with_observed_values",
    "with_pinned_inputs",
]
_MODULES = {
    "Source": "source",
    "forced_graph": "workload",
    "forcible_tensors": "workload",
    "graph_of": "workload",
    "input_names": "inputs.shapes",
    "load_model": "load",
    "noise_warnings": "workload",
    "nudged_graph": "workload",
    "original_graph": "workload",
    "output_shapes": "workload",
    "output_steps": "workload",
    "parse_shapes": "inputs.shapes",
    "prepare": "workload",
    "random_operator": "workload",
    "ranked_outputs": "workload",
    "with_observed_values": "observed",
    "with_pinned_inputs": "workload",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
