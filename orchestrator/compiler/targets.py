"""Targets from the config or from a worker's probe. This module never imports TVM."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from orchestrator.errors import BuildError, InputError, suggestion
from orchestrator.values import Target

_KINDS = ("llvm", "cuda", "rocm", "metal", "opencl", "vulkan")
_LISTS = ("mattr", "libs", "keys", "cl-opt")
_TEXTS = ("mcpu", "mtriple", "mabi", "mfloat-abi", "arch", "model", "device", "tag")
_LLVM_OPTIONS = (
    *_LISTS,
    *("kind", "tag", "device", "model", "host", "mcpu", "mtriple", "mfloat-abi", "mabi"),
    *("num-cores", "opt-level", "jit", "vector-width", "fast-math"),
    *(f"fast-math-{flag}" for flag in ("nnan", "ninf", "nsz", "arcp", "contract", "reassoc")),
)
_TAG = re.compile(r"[\w.+-]+(/[\w.+-]+)+")
_FORMS = 'give a TVM tag such as "nvidia/tesla-p4", or a table such as { kind = "llvm", mcpu = "x86-64-v3" }'

_ARCH = re.compile(r"(sm|compute)_\d{2,3}[af]?")
_CARDS = {"p4": "sm_61", "1080ti": "sm_61", "t4": "sm_75", "v100": "sm_70", "a100": "sm_80", "h100": "sm_90"}
_CARD_TAGS = {
    "nvidia/tesla-p4": "p4",
    "nvidia/geforce-gtx-1080-ti": "1080ti",
    **{f"nvidia/nvidia-{name}": name for name in ("t4", "v100", "a100", "h100")},
}

# The x86-64 psABI levels, each with the flags that it adds, as /proc/cpuinfo spells them.
_X86_LEVELS = (
    ("x86-64-v2", {"cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"}),
    ("x86-64-v3", {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}),
    ("x86-64-v4", {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}),
)
# For a CPU that stops short of a level, as virtual ones often do. In LLVM each implies those before it.
_X86_EXTRAS = ("avx", "fma", "avx2")


def from_config(value: str | Mapping[str, Any]) -> Target:
    """A target from a TVM tag, JSON, a table, or a flag string such as `llvm -mcpu=skylake-avx512`."""
    table = _table(value)
    table.pop("num-cores", None)  # artifacts do not depend on the thread count
    if "kind" not in table and table["tag"] in _CARD_TAGS:
        table = {**_card(_CARDS[_CARD_TAGS[table.pop("tag")]], "x86_64"), **table}
    if table.get("kind") == "cuda" and "arch" in table and not _ARCH.fullmatch(table["arch"]):
        raise InputError(f"{json.dumps(table['arch'])} is not a CUDA architecture; give one such as sm_61")
    try:
        return _target(table)
    except TypeError:
        raise InputError(f"a target holds only text, numbers and lists; {_FORMS}") from None


def arch_name(spelled: str) -> str:
    """LLVM's name for an architecture that systems spell in several ways."""
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(spelled, spelled)


def from_hardware(hardware: Mapping[str, Any]) -> Target:
    """The target for a probed worker. It uses no instruction that the CPU's flags do not promise."""
    arch, system = str(hardware.get("arch", "")).lower(), hardware.get("os", "Linux")
    arch = arch_name(arch)
    if arch not in ("x86_64", "aarch64") or system not in ("Linux", "Darwin"):
        raise InputError(
            f"no target is known for a {system} worker on {arch or 'an unknown architecture'}; "
            "set the device's `target` in the config"
        )
    if capability := hardware.get("compute_capability"):
        if not re.fullmatch(r"\d\d?\.\d", str(capability)):
            raise InputError(
                f"the worker reports the compute capability {json.dumps(str(capability))}; "
                "set the device's `target` in the config"
            )
        return _target(_card(f"sm_{str(capability).replace('.', '')}", arch))
    if system == "Darwin" and arch == "aarch64":
        return _target({"kind": "llvm", "mtriple": "arm64-apple-macos11", "mcpu": "apple-m1"})
    triple = f"{arch}-apple-macos11" if system == "Darwin" else f"{arch}-linux-gnu"
    if arch == "aarch64":  # NEON is part of the architecture
        return _target({"kind": "llvm", "mtriple": triple, "mcpu": "generic", "mattr": ["+neon"]})
    flags = {str(flag).lower() for flag in hardware.get("cpu_flags") or ()}
    return _target({"kind": "llvm", "mtriple": triple, **_x86(flags)})


def known(name: str) -> Target | None:
    """The target of a card that needs no probe, such as `p4`, in an x86-64 Linux host."""
    arch = _CARDS.get(name.lower())
    return _target(_card(arch, "x86_64")) if arch else None


def is_cuda(target: Target) -> bool:
    table = json.loads(target.spec)
    return bool(table["kind"] == "cuda" if "kind" in table else table["tag"].startswith("nvidia/"))


def completed(stated: Target, hardware: Mapping[str, Any]) -> Target:
    """`stated` with the architecture and host that a CUDA target leaves out, from a worker's probe."""
    if not is_cuda(stated):
        return stated
    table = json.loads(stated.spec)
    if hardware.get("compute_capability"):
        probed = json.loads(from_hardware(hardware).spec)
        table = {**(probed if "kind" in table else {"host": probed["host"]}), **table}
    if "kind" in table and "arch" not in table:  # TVM would take the builder's GPU, or sm_50
        raise BuildError(
            "the CUDA target names no architecture, and no worker reports one; add it, as in cuda -arch=sm_61"
        )
    return _target(table)


def describe(target: Target) -> str:
    """A few words for people, such as `llvm x86-64-v4`."""
    table = json.loads(target.spec)
    if "kind" not in table:
        return str(table["tag"])
    cpu = table.get("arch") or table.get("mcpu")
    if cpu in (None, "generic"):
        cpu = table.get("mtriple", "").partition("-")[0]
    return " ".join(filter(None, [table["kind"], cpu, ",".join(table.get("mattr", ()))]))


def _target(table: Mapping[str, Any]) -> Target:
    return Target(json.dumps(table, sort_keys=True, separators=(",", ":")))


def _card(arch: str, host: str) -> dict[str, Any]:
    return {"kind": "cuda", "arch": arch, "host": {"kind": "llvm", "mtriple": f"{host}-linux-gnu"}}


def _x86(flags: set[str]) -> dict[str, Any]:
    cpu = "x86-64"
    for level, needs in _X86_LEVELS:
        if not needs <= flags:
            break
        cpu = level
    if cpu != "x86-64-v2":
        return {"mcpu": cpu}
    extras = [name for count, name in enumerate(_X86_EXTRAS, 1) if flags.issuperset(_X86_EXTRAS[:count])]
    return {"mcpu": cpu, "mattr": [f"+{name}" for name in extras]} if extras else {"mcpu": cpu}


def _table(value: object, nested: bool = False) -> dict[str, Any]:
    table = _parse(value.strip()) if isinstance(value, str) else value
    if not isinstance(table, Mapping) or not (table.get("kind") or table.get("tag")):
        raise InputError(f"the target names no kind; {_FORMS}")
    kind = table.get("kind")
    if "kind" in table and kind not in _KINDS:
        raise InputError(
            f"unknown target kind {json.dumps(str(kind))}{suggestion(str(kind), _KINDS)}; {_FORMS}"
        )
    checked = {}
    for name, item in table.items():
        if kind == "llvm" and name not in _LLVM_OPTIONS:
            hint = suggestion(str(name), _LLVM_OPTIONS)
            raise InputError(f"an llvm target has no option {json.dumps(str(name))}{hint}; remove it")
        if name == "host":
            if nested:
                raise InputError("a target's host cannot have a host; remove the inner one")
            item = _table(item, nested=True)
        elif name in _LISTS:
            item = item.split(",") if isinstance(item, str) else item
            if not isinstance(item, list | tuple) or not all(isinstance(part, str) for part in item):
                raise InputError(f'the target option "{name}" must be a list of strings')
        elif name in _TEXTS and not isinstance(item, str):
            raise InputError(f'the target option "{name}" must be a string')
        checked[name] = item
    return checked


def _parse(text: str) -> object:
    if _TAG.fullmatch(text):
        return {"tag": text}
    try:
        if text.startswith("{"):
            return json.loads(text)
        kind, *flags = shlex.split(text) or [""]
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read the target ({error}); {_FORMS}") from None
    # TVM no longer reads flag strings, but people still write them.
    table: dict[str, Any] = {"kind": kind.lower()}
    while flags:
        flag = flags.pop(0)
        if not flag.startswith("-"):
            raise InputError(f"{json.dumps(flag)} in the target is not a flag such as -mcpu=NAME; {_FORMS}")
        name, equals, value = flag.lstrip("-").partition("=")
        name = "mtriple" if name == "target" else name
        if not equals:
            value = flags.pop(0) if flags and not flags[0].startswith("-") else "true"
        if name in _LISTS:
            table[name] = [*table.get(name, ()), *value.split(",")]
        elif name not in _TEXTS and value.isdecimal():
            table[name] = int(value)
        else:
            table[name] = {"true": True, "false": False}.get(value.lower(), value)
    return table
