"""Paired rounds, --against and --threads, on real workers."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import orchestrator
from orch_worker.host import cores
from orchestrator import api
from tests.support import QUICK, dense_model, error_line, orch, orch_json, save_model, submit


def chain(path, layers):
    """Sixteen times the layers is slower on any machine, however busy."""
    weights = {"w": np.random.default_rng(0).standard_normal((256, 256), "float32") / 16}
    nodes = [make_node("MatMul", [f"x{n}", "w"], [f"x{n + 1}"]) for n in range(layers)]
    return save_model(path, nodes, {"x0": [16, 256]}, {f"x{layers}": [16, 256]}, weights)


def test_runtimes_take_turns_and_every_reader_gives_the_ratio_of_the_pairs(model):
    ours, theirs = submit(model, "--runtimes", "tvm,onnxruntime")
    assert ours["pairing"]["group"] == theirs["pairing"]["group"]
    (ratios,) = theirs["pairing"]["ratios"]
    assert ours["pairing"]["bursts"][: len(ratios)] == theirs["pairing"]["bursts"][: len(ratios)]
    found = orch_json("compare", 1, 2)
    assert found["paired"] and found["ratio"] == pytest.approx(np.exp(np.median(np.log(ratios))))
    orch("export", "--out", "runs.json")
    orch("import", "runs.json", "--db", "other.db")
    assert orch_json("compare", 1, 2, "--db", "other.db")["ratio"] == found["ratio"]


def test_the_gate_holds_a_job_to_a_model_a_folder_or_a_stored_artifact(model):
    small, large = chain("small.onnx", 1), chain("large.onnx", 16)
    done = orch("submit", large, "--against", small, "--threshold", "5%", *QUICK)
    assert "Latency of the new over the old" in done.stdout and "DIFFERENT" not in done.stdout
    (cell,) = orch_json("gate", 1, status=3)["cells"]
    assert (cell["result"], cell["baseline_run"], cell["comparison"]["paired"]) == ("regression", 1, True)

    (built,) = orch_json("build", large, "--devices", "local", "--out", "built")["artifacts"]
    Path(large).unlink()
    stored = orch_json("show", 2)["artifact"]["sha256"]
    for old, sha256 in ((built["folder"], built["sha256"]), ("job:1", stored)):
        before, after = orchestrator.submit(small, against=old, max_time=0.2)
        assert before.outcome.artifact.sha256 == sha256
        gate = orchestrator.gate(after.job, strict=True)
        assert (gate.status, gate.exit_status, gate.cells[0].comparison.verdict) == ("passed", 0, "faster")


def test_a_run_is_held_to_the_old_one_of_its_own_shapes_and_schedule():
    nodes, weights = [make_node("MatMul", ["x", "w"], ["y"])], {"w": np.eye(32, dtype="float32")}
    model = save_model("any.onnx", nodes, {"x": [1, "n", 32]}, {"y": [1, "n", 32]}, weights)
    short, long = ("--shape", "x=1x8x32"), ("--shape", "x=1x64x32")
    stored = submit(model, *short, "--schedule", "auto,stock", "--tag", "k=v")
    submit(model, *long, "--tag", "k=v")
    old, *_ = submit(
        model,
        *short,
        "--schedule",
        "stock",
        "--runtimes",
        "tvm,onnxruntime",
        "--against",
        "tag:k=v",
        "--threshold",
        "900%",
    )
    assert (old["schedule"], old["artifact"]["sha256"]) == ("stock", stored[1]["artifact"]["sha256"])
    orch("export", "job:3", "--out", "job.json")
    gate = orch_json("gate", "job.json")
    assert (gate["threshold"], {cell["runtime"]: cell["result"] for cell in gate["cells"]}) == (
        9,
        {"tvm": "passed", "onnxruntime": "skipped"},
    )
    submit(model, *short, "--against", "job:2")
    assert "differs in inputs" in orch_json("gate", 4, status=4)["cells"][0]["reason"]


def test_a_bad_old_side_is_refused_before_anything_is_stored(model):
    assert "name that with --against" in error_line("submit", model, "--threshold", "5%")
    assert "--against: " in error_line("submit", model, "--against", "absent.onnx")
    Path("main.json").write_text('{"format": "orch-export", "version": 1, "jobs": [], "runs": []}')
    assert "orch gate latest --baseline" in error_line("submit", model, "--against", "main.json")
    assert "one model with one other" in error_line(
        "submit", model, dense_model("b.onnx"), "--against", model
    )
    assert "whole numbers" in error_line("submit", model, "--threads", "1,two")
    assert "of the 4096 threads" in error_line("submit", model, "--threads", "1,4096", "--dry-run")
    assert "only .tflite files" in error_line("submit", model, "--runtimes", "litert")
    assert orch_json("jobs")["jobs"] == []


def test_threads_are_swept_up_to_the_workers_and_a_rerun_keeps_them(model):
    most = len(cores.physical())
    one, too_many = submit(model, "--threads", f"1,{most + 1}", status=1)
    assert (one["device"], one["worker"]["threads"], len(one["worker"]["hardware"]["cores"])) == (
        "local@1t",
        1,
        1,
    )
    assert too_many["error_code"] == "unsupported" and f"has {most} of" in too_many["error"]
    done = orch("rerun", one["id"])
    assert "local@1t" in done.stdout and "peak MB" in done.stdout
    (profile,) = orch_json("profile", "--run", one["id"], "--max-time", "0.05")["profiles"]
    assert (profile["device"], profile["worker"]["threads"]) == ("local@1t", 1)


def test_all_is_the_runtimes_that_suit_the_device_and_the_model(model):
    cells = json.loads(
        orch("submit", model, "--devices", "local", "--runtimes", "all", "--dry-run", "--json").stdout
    )
    names = {each["runtime"] for each in cells["runs"]}
    assert {"tvm", "onnxruntime", "openvino"} <= names and not {"litert", "torch-eager"} & names


def test_all_leaves_out_the_torch_baselines_that_lack_an_operator_unless_they_are_named():
    pytest.importorskip("torch")
    path = save_model("hard.onnx", [make_node("Hardmax", ["x"], ["y"])], {"x": [1, 4]}, {"y": [1, 4]}, {})
    done = orch("submit", path, "--devices", "local", "--runtimes", "all,torch", "--dry-run", "--json")
    names = {each["runtime"] for each in json.loads(done.stdout)["runs"]}
    assert {"tvm", "onnxruntime", "torch"} <= names and "torch-compile" not in names
    assert done.stderr == "hard: the torch baselines lack Hardmax, so --runtimes all leaves them out\n"


def test_a_profile_from_python_has_each_kernels_time(model):
    (profile,) = orchestrator.profile(model, devices="local", max_time=0.05)
    assert list(profile.kernels_ms) == [each.name for each in profile.artifact.kernels]
    assert min(profile.kernels_ms.values()) > 0
    with pytest.raises(TypeError, match="runtimes"):
        orchestrator.profile(model, runtimes="torch")


def test_the_types_of_the_keywords_cover_every_option():
    for function, types in ((api.submit, api.SubmitOptions), (api.profile, api.ProfileOptions)):
        others = {"models", "config", "db", "on_progress"}
        assert set(inspect.signature(function).parameters) - others == set(types.__annotations__)
