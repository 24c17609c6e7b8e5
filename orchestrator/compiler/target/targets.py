"""Targets from the config or from a worker's probe. This module never imports TVM."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from orchestrator.compiler.target import cards
from orchestrator.compiler.target.parse import FORMS, read_table
from orchestrator.compiler.target.triples import arch_of, is_native, triple_for
from orchestrator.errors import BuildError, InputError
from orchestrator.values import Target

_PROBED_ARCHES = ("x86_64", "aarch64")
_ARCH = re.compile(r"(sm|compute)_\d{2,3}[af]?")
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
# The dot product of bytes that a level's CPU may have: its flag in /proc/cpuinfo, and its name in LLVM.
DOT_PRODUCTS = {
    "x86-64-v4": ("avx512_vnni", "+avx512vnni"),
    "x86-64-v3": ("avx_vnni", "+avxvnni"),
    "generic": ("asimddp", "+dotprod"),
}
ZEN = "zen"  # as a target's `model`, it plans x86-64-v4 kernels for AMD's cores


def from_config(value: str | Mapping[str, Any]) -> Target:
    """A target from a TVM tag, JSON, a table, or a flag string such as `llvm -mcpu=skylake-avx512`."""
    table = read_table(value)
    table.pop("num-cores", None)  # artifacts do not depend on the thread count
    if "kind" not in table and table["tag"] in _CARD_TAGS:
        table = {**_card(*cards.KNOWN[_CARD_TAGS[table.pop("tag")]], "x86_64"), **table}
    if table.get("kind") == "cuda" and "arch" in table and not _ARCH.fullmatch(table["arch"]):
        raise InputError(f"{json.dumps(table['arch'])} is not a CUDA architecture; give one such as sm_61")
    if type(count := table.get("multiprocessors", 1)) is not int or count < 1:
        raise InputError('the target option "multiprocessors" must be a whole number above 0')
    try:
        return _target(table)
    except TypeError:
        raise InputError(f"a target holds only text, numbers and lists; {FORMS}") from None


def from_hardware(hardware: Mapping[str, Any]) -> Target:
    """The target for a probed worker. It uses no instruction that the CPU's flags do not promise."""
    arch, system = arch_of(str(hardware.get("arch", ""))), hardware.get("os", "Linux")
    if arch not in _PROBED_ARCHES or system not in ("Linux", "Android", "Darwin"):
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
        number = int(str(capability).replace(".", ""))
        return _target(_card(number, cards.multiprocessors(number, hardware.get("gpu_cores")), arch))
    triple = triple_for(arch, system)
    if system == "Darwin" and arch == "aarch64":
        return _target({"kind": "llvm", "mtriple": triple, "mcpu": "apple-m1"})
    if arch == "aarch64":  # NEON is part of the architecture
        return _target({"kind": "llvm", "mtriple": triple, "mcpu": "generic", "mattr": ["+neon"]})
    flags = {str(flag).lower() for flag in hardware.get("cpu_flags") or ()}
    return _target({"kind": "llvm", "mtriple": triple, **_x86(flags)})


def with_dot_products(probed: Target, workers: Iterable[Mapping[str, Any]]) -> Target:
    """The target for int8. Other precisions go without, so that their libraries run on more CPUs."""
    table = json.loads(probed.spec)
    flag, feature = DOT_PRODUCTS.get(table.get("mcpu"), ("", ""))
    if {flag in each.get("cpu_flags", ()) for each in workers} != {True}:
        return probed
    return _target({**table, "mattr": [*table.get("mattr", ()), feature]})


def with_cpu_model(probed: Target, workers: Iterable[Mapping[str, Any]]) -> Target:
    """The target for floats. It adds no instruction, so a library still runs on any CPU of its level."""
    table = json.loads(probed.spec)
    is_zen = {each.get("cpu_vendor") for each in workers} == {"AuthenticAMD"}
    return _target({**table, "model": ZEN}) if is_zen and table.get("mcpu") == "x86-64-v4" else probed


def known(name: str) -> Target | None:
    """The target of a card that needs no probe, such as `p4`, in an x86-64 Linux host."""
    card = cards.KNOWN.get(name.lower())
    return _target(_card(*card, "x86_64")) if card else None


def kind_of(target: Target) -> str:
    """Such as `llvm`, `cuda` or `opencl`."""
    table = json.loads(target.spec)
    if "kind" in table:
        return str(table["kind"])
    words = {"nvidia/": "cuda", "opencl": "opencl", "vulkan": "vulkan", "-gpu": "metal"}
    return next((kind for word, kind in words.items() if word in table["tag"]), "llvm")


def is_cuda(target: Target) -> bool:
    return kind_of(target) == "cuda"


def is_archive(target: Target) -> bool:
    """Whether its artifacts are a `.tar` of object files, which the worker links."""
    return bool(json.loads(target.spec).get("format") == "tar")


def stated_triple(target: Target) -> str:
    """That of the code for the CPU. Empty where the target leaves it to a probe, or to TVM."""
    table = json.loads(target.spec)
    return str(table.get("host", {}).get("mtriple") or table.get("mtriple", ""))


def needs_probe(stated: Target) -> bool:
    """Whether `completed` may have something to add."""
    is_whole_tag = "kind" not in json.loads(stated.spec) and kind_of(stated) == "llvm"
    return is_cuda(stated) or not (stated_triple(stated) or is_whole_tag)


def completed(stated: Target, hardware: Mapping[str, Any]) -> Target:
    """`stated` with the architectures that it leaves out, from a worker's probe."""
    if not is_cuda(stated):
        return _with_triple(stated, hardware) if needs_probe(stated) else stated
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
    android = "android" if "android" in stated_triple(target) else ""
    zen = ZEN if table.get("model") == ZEN else ""
    words = [table["kind"], cpu or table.get("device"), zen, android, ",".join(table.get("mattr", ()))]
    return " ".join(filter(None, words))


def _with_triple(stated: Target, hardware: Mapping[str, Any]) -> Target:
    """Given no triple, TVM builds for this machine, which is right only for a worker of its kind."""
    arch, table = arch_of(str(hardware.get("arch", ""))), json.loads(stated.spec)
    triple = triple_for(arch, hardware.get("os", "Linux"))
    if arch not in _PROBED_ARCHES or is_native(triple):
        return stated
    if kind_of(stated) == "llvm":
        return _target({**table, "mtriple": triple})
    return _target({**table, "host": {"kind": "llvm", **table.get("host", {}), "mtriple": triple}})


def _target(table: Mapping[str, Any]) -> Target:
    return Target(json.dumps(table, sort_keys=True, separators=(",", ":")))


def _card(capability: int, multiprocessors: int | None, host: str) -> dict[str, Any]:
    """The count of multiprocessors is stated only where it is not that of the architecture's typical card."""
    cpu = {"kind": "llvm", "mtriple": f"{host}-linux-gnu"}
    table = {"kind": "cuda", "arch": f"sm_{capability}", "host": cpu}
    usual = multiprocessors in (None, cards.typical(capability)[0])
    return table if usual else {**table, "multiprocessors": multiprocessors}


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
