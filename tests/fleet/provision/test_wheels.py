import contextlib
import importlib.metadata
import struct
import zipfile

import pytest

from orchestrator.fleet.provision import HostFacts, ProvisionError, Python
from orchestrator.fleet.provision.packages import Package, needs
from orchestrator.fleet.provision.wheels import download, find_packs

PYTHON = (3, 10, 12)
BOARD = HostFacts("board", "Linux", "aarch64", 64, "glibc", (2, 31), Python("python3", PYTHON), (), None)
EM_AARCH64 = 183


def test_wheel_that_fits_the_host_is_fetched_once_by_the_users_pip_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    for version, platform in [("1", "2_28_aarch64"), ("2", "2_34_aarch64"), ("3", "2_28_x86_64")]:
        with zipfile.ZipFile(tmp_path / f"demo-{version}-cp310-cp310-manylinux_{platform}.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n"
            wheel.writestr(f"demo-{version}.dist-info/METADATA", metadata)
            wheel.writestr(f"demo-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(f"demo-{version}.data/purelib/demo.py", "")
    said = []
    with contextlib.ExitStack() as stack:
        for _ in range(2):
            (pack,) = find_packs([Package("demo")], BOARD, PYTHON, said.append, stack)
    assert (pack.label, pack.members[-1].path, len(said)) == ("demo 1", "demo.py", 1)
    with pytest.raises(ProvisionError, match=r"no wheels for Python 3\.10 on aarch64.*demo==9"):
        download([Package("demo", "==9")], BOARD, PYTHON, said.append)


def test_arm_board_gets_arm_libraries_and_no_compiler(monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "0")
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "30")
    try:
        download([Package("typing-extensions")], BOARD, PYTHON, print)
    except ProvisionError:
        pytest.skip("needs a package index")
    machines = {}
    with contextlib.ExitStack() as stack:
        packs = find_packs(needs(BOARD, [])["tvm"].packages, BOARD, PYTHON, print, stack)
        for member in (member for pack in packs for member in pack.members if member.path.endswith(".so")):
            with member.open() as file:
                (machines[member.path],) = struct.unpack("<18xH", file.read(20))
    assert packs[0].label == f"apache-tvm {importlib.metadata.version('apache-tvm')}"
    assert set(machines.values()) == {EM_AARCH64}
    assert "tvm/lib/libtvm_runtime.so" in machines
    assert "tvm/lib/libtvm_compiler.so" not in machines
