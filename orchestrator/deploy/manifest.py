"""manifest.json: what a folder from `orch build --out` holds. docs/reference/formats.md lists its fields."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from orchestrator.deploy.recognize import MANIFEST
from orchestrator.errors import InputError
from orchestrator.text import one_line, quoted
from orchestrator.values import Origin

VERSION = 1
REBUILD = "run orch build --out again"
_MAX_BYTES = 16 << 20

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]{0,99}$")]  # so that none leads out of the folder
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Text = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]*$", max_length=2000)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())


class ModelPart(_Part):
    name: Annotated[Text, Field(min_length=1, max_length=200)]
    graph_hash: Sha256
    weights_hash: Sha256
    parameters: Count


class Tensor(_Part):
    file: FileName
    shape: tuple[Count, ...]
    dtype: Annotated[str, Field(pattern=r"^(bool|u?int(8|16|32|64)|float(16|32|64))$")]


class InputPart(Tensor):
    name: str
    fixed: bool = False  # the library was compiled for the value in `file`, and ignores any other


class OutputPart(Tensor):
    """An expected output, with its tolerances.

    An element may be off by `absolute` plus `relative` times its size, and the mean by `mean_error`.
    """

    absolute: float
    relative: float
    mean_error: float | None
    ranked: bool = False  # rows with near-tied scores may change places
    axis: Count = 0
    columns: tuple[tuple[float, float], ...] = ()  # a tighter (absolute, relative) for each index on `axis`

    @model_validator(mode="after")
    def _has_a_pair_for_each_column(self) -> "OutputPart":
        if self.columns and self.shape[self.axis :][:1] != (len(self.columns),):
            raise ValueError("columns do not fit the shape")
        return self


class KernelPart(_Part):
    name: Text
    origin: Origin
    operators: tuple[Text, ...]
    shapes: str
    calls: Count
    flops: Count
    key: Text = ""


class Manifest(_Part):
    format: Literal["orch-build"]
    version: Literal[1]
    model: ModelPart
    batch: Annotated[int, Field(ge=1, lt=2**31)]
    precision: Literal["fp32", "fp16", "bf16", "tf32", "int8"]
    schedule: Text
    target: dict[str, Any]
    device: Text
    threads: Annotated[int, Field(ge=1)] | None
    tvm: Text
    library: FileName
    inputs: tuple[InputPart, ...]
    outputs: tuple[OutputPart, ...]
    reference: Text  # what made the outputs, or why there are none
    files: dict[FileName, Sha256]
    kernels: tuple[KernelPart, ...]


def read(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{quoted(path)} is over the limit of 16 MB; {REBUILD}")
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{quoted(path)} is not JSON ({one_line(error, 80)}); {REBUILD}") from None
    version = fields.get("version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{quoted(path)} has version {version}, and this orch reads {VERSION}; upgrade orch")
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line(".".join(map(str, first["loc"])) or "its content", 80)
        raise InputError(
            f"{quoted(path)} is damaged ({where}: {one_line(first['msg'])}); {REBUILD}"
        ) from None


def write(manifest: Manifest, folder: Path) -> None:
    (folder / MANIFEST).write_text(json.dumps(manifest.model_dump(), indent=2) + "\n")
