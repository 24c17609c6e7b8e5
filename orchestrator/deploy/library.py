"""A user's library: taken into the cache, and known from its bytes. It is never loaded here."""

import math
import mmap
import re
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from orch_worker.host.cache import Cache
from orchestrator.deploy import archive, headers, packed
from orchestrator.deploy.archive import DAMAGED, RefusedError
from orchestrator.deploy.prebuilt import target_from
from orchestrator.deploy.signature import Signature, signature_of
from orchestrator.errors import InputError
from orchestrator.models.files import reading
from orchestrator.text import listed, one_line, quoted
from orchestrator.values import INTEGER, Blob, Target

_GPU_KINDS = ("cuda", "opencl", "vulkan", "rocm", "metal")
_EXPORT = "export one with tvm.compile(module, target).export_library(FILE), or submit the model itself"
_AGAIN = "submit the model itself, or compile it again with TVM 0.27"
_PACKED_SYMBOL = b"__tvm_ffi__library_bin"
_INTEGER_SYMBOL = f"__tvm_ffi_{INTEGER}".encode()
# What a library with no program for today's VM seems to be, by the first of these that it holds.
_SIGNS = (
    (
        (b"GraphExecutorFactory", b"GraphRuntimeFactory"),
        f"is for the graph executor, which TVM no longer has; {_AGAIN}",
    ),
    (
        (b"__tvm_dev_mblob", b"__tvm_module_ctx", b"__tvm_main__", b"__tvm_ffi_library_bin"),
        f"was made by an older TVM, and TVM 0.27 cannot load it; {_AGAIN}",
    ),
    ((b"__tvm_ffi_",), f"has TVM functions, but no model for the Relax VM; {_EXPORT}"),
    ((b"",), f"is not a library that TVM exported; {_EXPORT}"),
)


@dataclass(frozen=True)
class Facts:
    target: Target
    precision: str
    signature: Signature
    weights: tuple[packed.Weights, ...]


def take(path: Path, cache: Cache) -> Blob:
    """A copy in the cache, linked if need be, so that what is examined is what runs."""
    with tempfile.TemporaryDirectory(dir=cache.scratch) as folder:
        copy = Path(folder, "library.so")
        with reading(path):
            file, size = path.open("rb"), path.stat().st_size
        with file:
            try:
                if size > archive.MAX_BYTES:
                    raise RefusedError("is over the limit of 8 GB; export a smaller model")
                if headers.is_binary(file.read(4)):
                    file.seek(0)
                    with copy.open("wb") as out:
                        shutil.copyfileobj(file, out)
                else:
                    archive.link_archive(path, copy)
            except RefusedError as error:
                raise InputError(f"{quoted(path)} {error}") from None
        blob = Blob.of(copy)
        with cache.write(f"{blob.sha256}.so") as draft:
            copy.replace(draft)
    return Blob(cache.path(f"{blob.sha256}.so"), blob.sha256, blob.size)


def examine(library: Path, shown: Path) -> Facts:
    """Read a library's facts from its bytes. Errors name `shown`, the file as the user knows it."""
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return _facts(content)
    except packed.DamagedError:
        problem = DAMAGED
    except packed.OtherVersionError:
        problem = f"is for another version of TVM's VM; {_AGAIN}"
    except RefusedError as error:
        problem = str(error)
    raise InputError(f"{quoted(shown)} {problem}")


def _facts(content: packed.Content) -> Facts:
    head = content[: headers.HEAD_BYTES]
    if len(content) < headers.least_size(head):
        raise packed.DamagedError
    if headers.is_object(head):
        raise RefusedError("is an object file; submit the whole .tar or .so that export_library wrote")
    program = packed.read_program(content)
    if program is None or content.find(_PACKED_SYMBOL) < 0:
        raise RefusedError(next(text for signs, text in _SIGNS if any(content.find(s) >= 0 for s in signs)))
    if (triple := headers.triple_of(head)) is None:
        raise RefusedError("is for a processor that orch does not know; compile it for x86-64 or Arm")
    if content.find(b"\0libc.so.6\0") >= 0:
        triple += "-gnu"
    elif content.find(b"\0libc.so\0") >= 0 and content.find(b"\0libm.so\0") >= 0:
        triple += "-android"
    gpu = next((module for module in program.modules if module.kind in _GPU_KINDS), None)
    weights = tuple(each for each in program.constants if isinstance(each, packed.Weights))
    signature = _signature(program)
    precision = "int8" if content.find(_INTEGER_SYMBOL) >= 0 else "fp32"
    if gpu and _is_half(weights, signature):
        precision = "bf16" if content.find(b"orch_bfloat16") >= 0 else "fp16"
    return Facts(_target(triple, gpu), precision, signature, weights)


def _signature(program: packed.Program) -> Signature:
    functions = {function.name: function for function in program.functions if not function.external}
    if "main" not in functions:
        raise RefusedError(
            f"has no function main, only {listed(functions) or 'kernels'}; name the one to time main"
        )
    signature = signature_of(program, functions["main"])
    for name, what in signature.not_tensors.items():
        bind = "bind weights with relax.transform.BindParams, and " if what == "a tuple" else ""
        raise RefusedError(
            f"takes {what} as {one_line(name, 80)}; {bind}export a main that takes only tensors"
        )
    return signature


def _target(triple: str, gpu: packed.DeviceCode | None) -> Target:
    """A library's target. It names no CPU, as a library does not say which instructions it uses."""
    host = {"kind": "llvm", "mtriple": triple}
    if gpu is None:
        return target_from(host)
    ptx = re.search(rb"\.target sm_(\d+[af]?)", gpu.head) if gpu.format == "ptx" else None
    arch = f"compute_{ptx[1].decode()}" if ptx else headers.cubin_arch(gpu.head)
    return target_from({"kind": gpu.kind, "host": host, **({"arch": arch} if arch else {})})


def _is_half(weights: tuple[packed.Weights, ...], signature: Signature) -> bool:
    sizes = Counter[str]()
    for each in weights:
        sizes[each.dtype] += math.prod(each.shape)
    return sizes["float16"] > sizes["float32"] or any(each.dtype == "float16" for each in signature.inputs)
