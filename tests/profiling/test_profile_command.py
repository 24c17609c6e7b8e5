import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from orchestrator.profiling.warnings import CATALOGUE
from orchestrator.store import Store
from tests.profiling.samples import CONV, DENSE, profile
from tests.store.sample_values import FAILED, cell, outcome
from tests.store.sample_values import submit as store_runs
from tests.support import error_line, orch, orch_json, save_model, submit

BRIEF = ("--max-time", "0.05")
HOSTILE = "[red]x\x1b[2J"


def test_a_model_is_profiled_on_two_devices_stored_and_traced():
    square = np.eye(256, dtype="float32")
    nodes = [
        helper.make_node("MatMul", ["x", "v"], ["g"]),
        helper.make_node("MatMul", ["g", "w"], ["h"]),
        helper.make_node("Softmax", ["h"], ["y"]),
    ]
    model = save_model("m.onnx", nodes, {"x": [64, 256]}, {"y": [64, 256]}, {"v": square, "w": -square})
    Path("orch.toml").write_text("".join(f"[devices.{n}]\nworkers = [{{ threads = 1 }}]\n" for n in "ab"))
    found = orch_json("profile", model, "--devices", "a,b", *BRIEF, "--trace", "trace.json")

    assert [each["device"] for each in found["profiles"]] == ["a", "b"] and not found["failures"]
    for each in found["profiles"]:
        matmul, softmax = each["kernels"]
        assert (matmul["operators"], matmul["calls"], matmul["origin"]) == (["MatMul"], 2, "ruled")
        assert matmul["gflops"] == pytest.approx(2 * 2 * 64 * 256 * 256 / matmul["ms"] / 1e6)
        peak = each["peak"]["gflops"] or 0
        possible = matmul["gflops"] <= peak
        assert matmul["of_peak"] == (pytest.approx(matmul["gflops"] / peak) if possible else None)
        assert each["sum_ms"] == pytest.approx(matmul["ms"] + softmax["ms"]) and softmax["ms"] > 0
        assert each["peak"]["source"] == "measured" or "disturbed" in each["peak"]["basis"]
        assert each["method"] == "clock"
    assert found["matches"][0]["kernels"] == [[kernel["name"]] * 2 for kernel in (matmul, softmax)]
    assert orch_json("profiles", "show", *(each["id"] for each in found["profiles"])) == found
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [each["name"] for each in events if "cat" in each] == ["MatMul", "MatMul", "Softmax"] * 2


@pytest.mark.slow
def test_two_runs_are_profiled_from_their_own_artifacts_until_those_are_gone(model, private_home):
    submit(model, "--schedule", "default,stock")
    Path(model).unlink()
    found = orch_json("profile", "--run", "1", "--run", "2", *BRIEF)
    for run, each in enumerate(found["profiles"], 1):
        assert each["run"] == run and each["kernels"]
    assert {kernel["origin"] for kernel in each["kernels"]} == {"unscheduled"}
    assert each["artifact"]["sha256"] == orch_json("show", "2")["artifact"]["sha256"]
    (change,) = found["differences"]
    a, b = found["profiles"]
    assert change["interleaved"] and change["ratio"] == pytest.approx(b["whole_ms"] / a["whole_ms"])
    assert sum(each["change_ms"] for each in change["kernels"]) == pytest.approx(b["sum_ms"] - a["sum_ms"])
    (private_home / "cache").unlink()
    assert "evicted" in (line := error_line("profile", "--run", "1")) and "orch rerun 1" in line


@pytest.mark.slow
def test_a_runs_inputs_are_made_again_when_only_they_are_gone(model, private_home, shared_cache):
    submit(model)
    (private_home / "cache").unlink()
    shutil.copytree(shared_cache, private_home / "cache", ignore=shutil.ignore_patterns("*.npz"))
    assert orch_json("profile", "--run", "latest", *BRIEF)["profiles"][0]["run"] == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("profile", "name a model or a run"),
        ("profile --run 1 --batch 8", "leave out --batch"),
        ("profile --run 1", "is of onnxruntime"),
        ("profile --run 2", "has no artifact"),
        ("profile resnet50 --trace .", "is a folder"),
        ("profiles show 7", "no profile 7"),
        ("profiles delete first", "does not name a profile"),
    ],
)
def test_bad_input_gets_one_line(arguments, said):
    with Store.open() as store:
        baseline = cell(device="local", runtime="onnxruntime"), outcome(baseline=True)
        store_runs(store, baseline, (cell(device="local"), FAILED))
    assert said in error_line(*arguments.split())


def test_stored_profiles_are_shown_as_text_and_without_tvm():
    with Store.open() as store:
        for each in (profile(), profile((CONV, 6.0), (DENSE, 0.5)), profile(device=HOSTILE)):
            store.profiles.add(each)
    done = orch("profiles", "show", "1", "--top", "2", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert not re.search(r"\| +(tvm|tvm_ffi|onnx)$", done.stderr, re.MULTILINE)
    assert "4.000 ms, 90.9% of the whole" in done.stdout and "and 1 more" in done.stdout
    assert re.search(r"3\.0000 +75\.0% +20\.0 +20% +ruled +2 +Conv\+Relu +1x3x8x8", done.stdout)
    changed = orch("profiles", "show", "1", "2").stdout
    assert re.search(r"\+3\.0000 +2\.00x +slower", changed) and "only in A" in changed
    beside = orch("profiles", "show", "1", "latest").stdout
    assert "B share" in beside and r"[red]x\x1b[2J" in beside and "\x1b" not in beside
    assert [line.split()[0] for line in orch("profiles").stdout.splitlines()] == ["profile", "3", "2", "1"]


def test_every_warning_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/reference/codes.md").read_text()
    assert not [rule.__name__ for rule in CATALOGUE if f"`{rule.__name__}`" not in page]
