import dataclasses

import pytest

from orchestrator.errors import InputError
from orchestrator.fleet.provision import Card, Python, why_unusable
from orchestrator.fleet.provision.packages import needs
from orchestrator.fleet.provision.probing import parse
from orchestrator.fleet.provision.wheels import platforms

GOOD = """\
hostname gpu-a
os Linux
arch x86_64
bits 64
libc glibc 2.27
macos
disk my nas:/home 900000 400000 500000 45% /home
python 3.6.9||/usr/bin/python3.6
python 3.10.4||/opt/a|b/python
card 0, GPU-1a, 535.54, 6.1, Tesla P4
card 1, GPU-2b, 470.82, 1, GeForce GTX 1080 Ti, rev 2
card No devices were found
"""


def test_probe_output_becomes_facts():
    facts = parse(GOOD)
    assert (facts.hostname, facts.libc_version, facts.free_bytes) == ("gpu-a", (2, 27), 512_000_000)
    assert facts.python == Python("/opt/a|b/python", (3, 10, 4))
    assert facts.cards == (
        Card(0, "GPU-1a", "Tesla P4", "6.1", "535.54"),
        Card(1, "GPU-2b", "GeForce GTX 1080 Ti, rev 2", None, "470.82"),
    )
    assert why_unusable(facts) is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("bits 64", "bits 32", "32-bit"),
        ("x86_64", "armv7l", "32-bit"),
        ("x86_64", "riscv64", "no wheel"),
        ("glibc 2.27", "glibc 2.9", "has glibc 2.9, and TVM needs glibc 2.27"),
        ("glibc 2.27", "musl libc (x86_64)", "has musl,"),
        ("3.10.4", "3.9.1", "is 3.9.1"),
        ("3.10.4||", "3.10.4|lacks the module ctypes|", "ctypes"),
        ("python 3", "nothing 3", "no usable Python 3.10 or newer;"),
        ("500000", "50000", "has 51 MB free, and needs 100 MB"),
    ],
)
def test_host_that_cannot_work_is_told_why(old, new, reason):
    assert reason in why_unusable(parse(GOOD.replace(old, new)), 100_000_000)


def test_wheels_are_never_newer_than_the_hosts_system():
    linux = parse(GOOD)
    assert platforms(linux)[0] == "manylinux_2_27_x86_64"
    mac = dataclasses.replace(linux, os="Darwin", arch="arm64", libc="macos", libc_version=(14, 5))
    assert platforms(mac)[0] == "macosx_14_0_arm64"
    assert why_unusable(mac) is None


def test_every_host_gets_tvm_and_a_misspelt_runtime_is_refused():
    assert list(needs(parse(GOOD), ["ONNXRuntime"])) == ["tvm", "onnxruntime"]
    with pytest.raises(InputError, match='did you mean "onnxruntime"'):
        needs(parse(GOOD), ["onnxruntim"])
