"""Device code into the library: a cubin, PTX, or source where this machine has no NVRTC.

Without a driver TVM can only store source, and offers no way to make a CUDA module from a binary. So this
edits the packed form of TVM's modules on its way into the library. That form is a tree of modules, as two
lists of integers, then each module's kind and content. Integers take 8 bytes, and a count leads each list.
"""

import functools
import os
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from orch_worker.hardware import nvrtc
from orchestrator.compiler.schedules.cuda.kernel import Program
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.errors import BuildError

_SYMBOL = b"__tvm_ffi__library_bin"
_LIBRARY = b"_lib"  # the kind that stands for the host code, and has no content
_POINTER = b"\x03\x40\x01\x00"  # a DLDataType
_NO_TAG, _MAP_TAG = bytes(4), b"\1\0\0\0"
_LAUNCH = (b"blockIdx.x", b"threadIdx.x", b"tirx.use_dyn_shared_memory")  # follow a kernel's arguments
_START_EARLY = b"tirx.use_programtic_dependent_launch"  # as TVM spells it; see AWAIT_INPUTS in common.cuh
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183}

Chunk = bytes | memoryview


@contextmanager
def source_only() -> Iterator[None]:
    """Where there is a driver, TVM would compile its kernels at once, for the builder's own card."""
    name = "TVM_COMPILE_FORCE_FALLBACK"
    before, os.environ[name] = os.environ.get(name), "1"
    try:
        yield
    finally:
        os.environ.pop(name)
        os.environ.update({} if before is None else {name: before})


def source(programs: Collection[Program], overlap: bool | None = None) -> str:
    overlap = _overlaps(programs) if overlap is None else overlap
    headers = dict.fromkeys(["common.cuh", *(name for program in programs for name in program.headers)])
    switches = {"BFLOAT": any(program.bfloat for program in programs), "OVERLAP": overlap}
    defines = [f"#define {name} {int(on)}" for name, on in switches.items()]
    return "\n".join([*defines, *map(_header, headers), *(program.source for program in programs)])


def packer(module: Any, arch: str, triple: str, overlap: bool | None) -> Any:
    """A function for `export_library`'s `fpack_imports`. `module` is the IRModule that was built."""
    functions = (
        function for function in module.functions.values() if isinstance(function, tvm.tirx.PrimFunc)
    )
    programs = {program.name: program for function in functions for program in Program.of(function)}
    machine = _ELF_MACHINES.get(triple.partition("-")[0])
    if machine is None or "linux" not in triple:
        raise BuildError(f"CUDA does not run on {triple}; give the target a host such as x86_64-linux-gnu")

    def pack(root: Any, _system_lib: bool, _prefix: str, folder: str) -> str:
        packed = np.from_dlpack(tvm.get_global_func("runtime.ModulePackImportsToTensor")(root))
        chunks = _with_device_code(packed.data, [programs[name] for name in sorted(programs)], arch, overlap)
        path = Path(folder, "modules.o")
        _write_object(path, machine, [_integers(sum(map(len, chunks))), *chunks])
        return str(path)

    return pack


def _overlaps(programs: Collection[Program]) -> bool:
    """Whether each kernel lets the next start beside it. That helps those that have work before their wait.

    But a tiled product's blocks then crowd onto the first free multiprocessors, which can cost it 40%.
    The earlier kernel decides, and may be called before many others, so a whole library goes one way:
    it overlaps unless its distinct tiled products outnumber such kernels by more than two to one.
    """
    tiled = sum("product.cuh" in program.headers for program in programs)
    return tiled <= 2 * sum(program.prepares for program in programs)


@functools.cache
def _header(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


class _Reader:
    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, size: int) -> memoryview:
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def integer(self) -> int:
        return int.from_bytes(self.take(8), "little")

    def integers(self) -> list[int]:
        return [self.integer() for _ in range(self.integer())]

    def text(self) -> memoryview:
        return self.take(self.integer())


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def _text(content: bytes) -> bytes:
    return _integers(len(content)) + content


def _with_device_code(
    packed: memoryview, programs: Sequence[Program], arch: str, overlap: bool | None
) -> list[Chunk]:
    reader = _Reader(packed[8:])
    starts, children = reader.integers(), reader.integers()
    kinds, chunks = [], list[Chunk]()
    for _ in starts[1:]:
        kinds.append(bytes(reader.text()))
        chunks.append(_text(kinds[-1]))
        if kinds[-1] != _LIBRARY:
            content = _recompiled(reader.text(), arch) if kinds[-1] == b"cuda" else reader.text()
            chunks += [_integers(len(content)), content]
    if programs:  # ours are one more module, which the host code imports
        host = kinds.index(_LIBRARY)
        children.insert(starts[host + 1], len(kinds))
        starts = [start + (i > host) for i, start in enumerate([*starts, starts[-1]])]
        ours = _module(_signatures(programs, arch), source(programs, overlap), arch)
        chunks += [_text(b"cuda"), _text(ours)]
    return [_integers(len(starts), *starts, len(children), *children), *chunks]


def _signatures(programs: Sequence[Program], arch: str) -> bytes:
    """For each kernel: its name twice, its arguments' types, its launch parameters, its arguments' tags."""
    parts = [_integers(len(programs))]
    launch = (_START_EARLY, *_LAUNCH) if Machine.named(arch).capability >= 90 else _LAUNCH
    for program in programs:
        name, count = _text(program.name.encode()), program.buffers + program.maps
        parts += [name, name, _integers(count), _POINTER * count, _integers(len(launch)), *map(_text, launch)]
        parts += [_integers(count), _NO_TAG * program.buffers + _MAP_TAG * program.maps]
    return b"".join(parts)


def _recompiled(content: memoryview, arch: str) -> bytes:
    """A CUDA module is its format, its kernels' signatures, and its code."""
    reader = _Reader(content)
    if reader.text() != b"cuda":
        raise BuildError("TVM compiled its kernels for this machine's GPU; install the tested TVM release")
    signatures = reader.rest
    for _ in range(reader.integer()):
        reader.text(), reader.text(), reader.take(len(_POINTER) * reader.integer())
        for _ in range(reader.integer()):
            reader.text()
        reader.take(len(_NO_TAG) * reader.integer())
    return _module(bytes(signatures[: -len(reader.rest)]), str(reader.text(), "utf-8"), arch)


def _module(signatures: bytes, code: str, arch: str) -> bytes:
    if nvrtc.version() is None:
        return _text(b"cuda") + signatures + _text(code.encode())
    try:
        binary = nvrtc.compile_cuda(code, arch)
    except nvrtc.NvrtcError as error:
        raise BuildError(str(error)) from error
    return _text(b"cubin" if arch.startswith("sm_") else b"ptx") + signatures + _text(binary)


def _write_object(path: Path, machine: int, chunks: Sequence[Chunk]) -> None:
    """An ELF object file that defines one symbol, with `chunks` as its read-only content."""
    size = sum(map(len, chunks))
    names = b"\0".join([b"", b".rodata", b".symtab", b".strtab", b".note.GNU-stack", _SYMBOL, b""])
    symbols = bytes(24) + struct.pack("<IBBHQQ", names.index(_SYMBOL), 0x11, 0, 1, 0, size)
    symbols_at = 64 + 5 * 64
    names_at, data_at = symbols_at + len(symbols), 1024
    sections = [  # name, type, flags, address, offset, size, link, info, alignment, entry size
        (0,) * 10,
        (names.index(b".rodata"), 1, 2, 0, data_at, size, 0, 0, 64, 0),
        (names.index(b".symtab"), 2, 0, 0, symbols_at, len(symbols), 3, 1, 8, 24),
        (names.index(b".strtab"), 3, 0, 0, names_at, len(names), 0, 0, 1, 0),
        (names.index(b".note"), 1, 0, 0, data_at, 0, 0, 0, 1, 0),  # asks for no executable stack
    ]
    header = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", 1, machine, 1, 0, 0, 64, 0, 64, 0, 0, 64, 5, 3)
    table = b"".join(struct.pack("<IIQQQQIIQQ", *section) for section in sections)
    with path.open("wb") as file:
        file.writelines([(header + table + symbols + names).ljust(data_at, b"\0"), *chunks])
