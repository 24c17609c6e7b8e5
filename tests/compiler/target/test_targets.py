import json
import platform
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orch_worker.hardware import nvrtc
from orchestrator.compiler.key import artifact_key, source_hash
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target.resolve import resolve
from orchestrator.compiler.target.targets import (
    completed,
    describe,
    from_config,
    from_hardware,
    known,
    with_cpu_model,
    with_dot_products,
)
from orchestrator.deploy.prebuilt import find_misfit
from orchestrator.errors import BuildError, InputError
from orchestrator.values import Blob

V2 = ["cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"]
V3 = [*V2, "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"]
V4 = [*V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]


def test_every_form_of_a_target_means_the_same():
    table = {"mattr": ["+avx2", "+fma"], "kind": "llvm", "mcpu": "haswell"}
    forms = [
        json.dumps(table),
        " llvm -mcpu=haswell -mattr=+avx2,+fma\r\n",
        "LLVM --mcpu haswell -mattr=+avx2 -mattr=+fma -num-cores=8",
        {**table, "mattr": "+avx2,+fma", "num-cores": 2},
    ]
    assert {from_config(form) for form in forms} == {from_config(table)}
    assert describe(from_config(table)) == "llvm haswell +avx2,+fma"
    assert describe(from_config("nvidia/tesla-p40")) == "nvidia/tesla-p40"
    assert describe(from_config("cuda -arch=sm_61 -libs=cudnn")) == "cuda sm_61"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("", "names no kind"),
        ("lvm", 'did you mean "llvm"'),
        ("llvm -mcp=x", 'did you mean "mcpu"'),
        ("llvm haswell", "not a flag"),
        ("llvm -mcpu", "must be a string"),
        ("llvm -mcpu='x", "cannot read"),
        ('{"kind": ', "cannot read"),
        ({"mcpu": "haswell"}, "names no kind"),
        ({"kind": "llvm", "mattr": [1]}, "list of strings"),
        ({"kind": "cuda", "host": {"kind": "llvm", "host": "llvm"}}, "cannot have a host"),
    ],
)
def test_a_malformed_target_is_refused_with_its_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        from_config(value)


@given(st.text(max_size=20), st.sampled_from(["", "llvm -", "llvm -mcpu=", '{"kind":']))
def test_any_text_is_a_target_or_a_one_line_error(text, prefix):
    try:
        assert describe(from_config(prefix + text))
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("arch", "system", "flags", "expected"),
    [
        ("x86_64", "Linux", V4, "llvm x86-64-v4"),
        ("x86_64", "Linux", V4[:-1], "llvm x86-64-v3"),
        ("x86_64", "Linux", [*V2, "avx", "fma", "avx2"], "llvm x86-64-v2 +avx,+fma,+avx2"),
        ("x86_64", "Linux", [*V2, "avx2"], "llvm x86-64-v2"),
        ("x86_64", "Darwin", [], "llvm x86-64"),
        ("aarch64", "Linux", ["asimd"], "llvm aarch64 +neon"),
        ("arm64", "Darwin", [], "llvm apple-m1"),
    ],
)
def test_a_probed_target_uses_only_what_the_flags_promise(arch, system, flags, expected):
    hardware = {"arch": arch, "os": system, "cpu_flags": flags}
    assert describe(from_hardware(hardware)) == expected
    assert from_hardware({**hardware, "cores": 64}) == from_hardware(hardware)


def test_an_unknown_architecture_asks_for_a_target():
    with pytest.raises(InputError, match=r"s390x.*`target`"):
        from_hardware({"arch": "s390x", "os": "Linux"})


def card(name, capability, arch="x86_64"):
    return {"gpu": name, "compute_capability": capability, "arch": arch, "os": "Linux", "cpu_flags": V4}


@pytest.mark.parametrize(
    ("name", "tag", "cores", "count"),
    [("p4", "nvidia/tesla-p4", 2560, 20), ("1080Ti", "nvidia/geforce-gtx-1080-ti", 3584, 28)],
)
def test_a_pascal_card_has_its_own_multiprocessors_however_it_is_named(name, tag, cores, count):
    probe = {**card(name, "6.1"), "gpu_cores": cores}
    ways = {known(name), from_config(tag), from_hardware(probe), completed(from_config("cuda"), probe)}
    host = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
    assert [json.loads(target.spec) for target in ways] == [
        {"kind": "cuda", "arch": "sm_61", "multiprocessors": count, "host": host}
    ]
    assert Machine.of(resolve(known(name))).processors == count


def test_known_cards_match_their_probes():
    probes = {"t4": ("7.5", 2560), "v100": ("7.0", 5120), "a100": ("8.0", 6912), "h100": ("9.0", 16896)}
    for name, (capability, cores) in probes.items():
        for reported in (cores, None):
            assert known(name) == from_hardware({**card(name, capability), "gpu_cores": reported})
    assert known("local") is None


def test_multiprocessors_are_probed_or_stated():
    smaller = {**card("NVIDIA H100 PCIe", "9.0"), "gpu_cores": 14592}
    assert Machine.of(resolve(completed(known("h100"), smaller))).processors == 114
    stated = from_config("cuda -arch=sm_90 -multiprocessors=60")
    assert Machine.of(resolve(completed(stated, smaller))).processors == 60
    for wrong in ("0", "many", "true"):
        with pytest.raises(InputError, match="whole number"):
            from_config(f"cuda -arch=sm_90 -multiprocessors={wrong}")


def test_a_probe_fills_only_what_the_stated_target_leaves_out():
    probe = card("NVIDIA GH200", "9.0", "aarch64")
    table = json.loads(completed(from_config("cuda -arch=compute_61"), probe).spec)
    assert (table["arch"], table["host"]["mtriple"]) == ("compute_61", "aarch64-linux-gnu")
    here = {"arch": platform.machine(), "os": platform.system()}
    assert completed(from_config("llvm"), here) == from_config("llvm")


def test_a_cuda_architecture_is_never_guessed():
    with pytest.raises(BuildError, match="-arch=sm_61"):
        completed(from_config("cuda"), {"arch": "x86_64", "os": "Linux"})
    with pytest.raises(InputError, match="sm_61"):
        from_config("cuda -arch=pascal")


def test_only_a_cuda_key_follows_nvrtc(tmp_path, monkeypatch):
    blob, keys = Blob(tmp_path, "1" * 64, 1), {"cpu": set(), "gpu": set()}
    for version in (None, "12.9", "13.0"):
        monkeypatch.setattr(nvrtc, "version", lambda version=version: version)
        keys["cpu"].add(artifact_key(blob, "fp32", from_config("llvm"), "default"))
        keys["gpu"].add(artifact_key(blob, "fp32", known("p4"), "default"))
    assert (len(keys["cpu"]), len(keys["gpu"])) == (1, 3)


def test_the_key_follows_content_and_not_the_path(tmp_path):
    blob, target = Blob(tmp_path / "a", "1" * 64, 1), from_config("llvm")
    keys = [
        artifact_key(blob, "fp32", target, "default"),
        artifact_key(replace(blob, sha256="2" * 64), "fp32", target, "default"),
        artifact_key(blob, "fp16", target, "default"),
        artifact_key(blob, "fp32", from_config("llvm -mcpu=haswell"), "default"),
        artifact_key(blob, "fp32", target, "stock"),
    ]
    assert len(set(keys)) == len(keys)
    assert artifact_key(replace(blob, path=tmp_path / "b"), "fp32", target, "default") == keys[0]


@pytest.mark.parametrize("name", ["cpu/rule.py", "cpu/rule.cuh"])
def test_editing_a_rule_changes_the_source_hash(tmp_path, name):
    (tmp_path / "cpu").mkdir()
    (tmp_path / name).write_text("ROWS = 6")
    before = source_hash(tmp_path)
    (tmp_path / name).write_text("ROWS = 7")
    assert source_hash(tmp_path) != before


def test_targets_and_keys_import_nothing_heavy():
    code = "import sys, orchestrator.compiler.key, orchestrator.compiler.target.targets; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"tvm", "onnx"} & set(modules.split())


@pytest.mark.parametrize(
    ("cpu", "flag", "feature"),
    [
        ("x86-64-v4", "avx512_vnni", "+avx512vnni"),
        ("x86-64-v3", "avx_vnni", "+avxvnni"),
        ("generic", "asimddp", "+dotprod"),
    ],
)
def test_int8_takes_the_dot_product_that_every_worker_has_and_runs_on_no_cpu_without(cpu, flag, feature):
    plain, has = from_config({"kind": "llvm", "mcpu": cpu}), {"cpu_flags": [flag]}
    assert describe(better := with_dot_products(plain, [has, has])).endswith(feature)
    assert with_dot_products(plain, [has, {}]) == with_dot_products(plain, []) == plain
    assert find_misfit(better, plain) and not find_misfit(plain, better) and not find_misfit(better, better)


def test_floats_are_planned_for_zen_where_every_worker_is_one_and_still_run_on_other_cpus():
    wide, narrow = (from_config(f"llvm -mcpu=x86-64-v{level}") for level in (4, 3))
    amd, intel = {"cpu_vendor": "AuthenticAMD"}, {"cpu_vendor": "GenuineIntel"}
    assert describe(zen := with_cpu_model(wide, [amd, amd])) == "llvm x86-64-v4 zen"
    assert with_cpu_model(wide, [amd, intel]) == with_cpu_model(wide, []) == wide
    assert with_cpu_model(narrow, [amd]) == narrow
    assert not find_misfit(zen, wide)
