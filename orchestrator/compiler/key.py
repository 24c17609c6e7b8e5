"""The name of an artifact, known before it is built."""

import dataclasses
import functools
import hashlib
from importlib import metadata
from pathlib import Path
from typing import Any

from orch_worker.hardware import nvrtc
from orch_worker.weights import read_graph
from orchestrator.compiler.graph.specs import Spec
from orchestrator.compiler.records import UNTUNED, Tuning
from orchestrator.compiler.target import targets, toolchain
from orchestrator.values import Blob, Target, fingerprint


def artifact_key(graph: Blob, precision: str, target: Target, schedule: str, tuning: Tuning = UNTUNED) -> str:
    """A hash of everything that decides an artifact's content. With no tuning, `auto` is `default`."""
    tool = (
        nvrtc.version()
        if targets.is_cuda(target)
        else toolchain.chosen_by_user(targets.stated_triple(target))
    )
    choices = {key: (choice.rule, choice.params) for key, choice in tuning.choices.items()}
    recipe = (schedule == "stock", choices, tuning.options, tuning.log.sha256 if tuning.log else None)
    return fingerprint(graph.sha256, precision, target.spec, recipe, tool, *_toolchain())


def kernel_key(spec: Spec, precision: str) -> str:
    """What a kernel computes. Stored records name kernels by this, so it must never change."""
    return fingerprint(_described(spec), precision.replace("bf16", "fp16"))[:24]  # they run alike


def plan_key(graph: Path, precision: str) -> str:
    """A model's operators and shapes, whatever its weights. It names a record, so it must never change."""
    found = read_graph(graph).graph
    inputs = [[each.dim_value for each in value.type.tensor_type.shape.dim] for value in found.input]
    weights = sorted(list(each.dims) for each in found.initializer if len(each.dims) > 1)
    operators = [node.op_type for node in found.node if node.op_type not in ("Constant", "Identity")]
    return fingerprint(inputs, weights, operators, precision.replace("bf16", "fp16"))[:24]


def source_hash(root: Path) -> str:
    """A hash of the names and contents of the Python and CUDA files under `root`."""
    return fingerprint(
        {
            path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
            for path in root.rglob("*")
            if path.suffix in (".py", ".cuh")
        }
    )


def _described(value: Any) -> Any:
    """A spec as JSON values. Defaults are left out, so that a spec can gain a field and keep its key."""
    if dataclasses.is_dataclass(value):
        fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
        return [type(value).__name__, {f.name: _described(held) for f, held in fields if held != f.default}]
    if isinstance(value, tuple):
        return [_described(item) for item in value]
    return value if isinstance(value, str) else float(value)  # whatever type of number it came as


@functools.cache
def _toolchain() -> tuple[str, str]:
    return metadata.version("apache-tvm"), source_hash(Path(__file__).parent)
