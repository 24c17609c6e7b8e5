"""int8 in whole jobs: its label, its check, and what it costs."""

from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

from orch_worker import probe
from orch_worker.hardware import nvrtc
from orch_worker.protocol import WorkerInfo
from orchestrator.cli.rerun import stored_run
from orchestrator.engine.session import Session
from orchestrator.jobs.job import enqueue
from orchestrator.jobs.rerun import plan_rerun
from orchestrator.measure.compatibility import may_overflow
from orchestrator.request import Request
from orchestrator.values import ignore
from tests.measure import networks
from tests.support import QUICK, error_line, orch, orch_json, save_model, submit

BASELINE = ("--devices", "local", "--runtimes", "onnxruntime")


def codes(run):
    return {each["code"] for each in run["warnings"]}


def test_a_float_model_is_quantized_checked_and_shown_with_its_speed_up_and_fidelity(model):
    flags = "--precision", "fp32,int8", "--runtimes", "tvm,onnxruntime", "--devices", "local"
    shown = orch("submit", networks.classifier("net.onnx"), *flags, *QUICK).stdout
    runs = sorted(orch_json("history")["runs"], key=lambda run: run["id"])
    assert [(run["precision"], run["check"]["status"]) for run in runs] == [
        (precision, "passed") for precision in ("fp32", "fp32", "int8", "int8")
    ]
    assert [run["fidelity"] for run in runs[:2]] == [None, None] and shown.count("speed-up") == 2
    for run in runs[2:]:
        assert 20 < run["fidelity"]["snr_db"] < 60 and f"SNR {run['fidelity']['snr_db']:.1f} dB" in shown
        assert "uncalibrated" in codes(run) and "low_fidelity" not in codes(run)
    for command, file in (("export", "runs.md"), ("report", "runs.html")):
        orch(command, "--out", file)
        assert f"SNR {runs[2]['fidelity']['snr_db']:.1f} dB" in Path(file).read_text(encoding="utf-8")


def test_a_dataset_gives_each_precisions_accuracy_and_bad_calibration_a_warning(model):
    """The model's class is an image's brightest colour. One image in seven is in the wrong folder."""
    nodes = [
        make_node("Conv", ["x", "w"], ["c"]),
        make_node("GlobalAveragePool", ["c"], ["p"]),
        make_node("Flatten", ["p"], ["y"]),
    ]
    weights = {"w": np.eye(3, dtype="float32").reshape(3, 3, 1, 1)}
    path = save_model("colours.onnx", nodes, {"x": ["n", 3, 8, 8]}, {"y": ["n", 3]}, weights)
    for number, (folder, colour) in enumerate(zip("0011222", "0011220", strict=True)):
        Path("data", folder).mkdir(parents=True, exist_ok=True)
        pixel = tuple(250 - number if str(n) == colour else 90 for n in range(3))
        Image.new("RGB", (9, 9), pixel).save(f"data/{folder}/{number}.png")
    np.save("faint.npy", np.random.default_rng(0).normal(0, 0.001, (8, 3, 8, 8)))
    flags = "--precision", "fp32,int8", "--batch", "2", "--dataset", "data", "--calibration", "faint.npy"
    job = orch_json("submit", path, *BASELINE, *QUICK, *flags, "--detach")["job"]
    plain, ruined = orch_json("wait", job)["runs"]
    assert plain["accuracy"] == {"top1": pytest.approx(6 / 7), "samples": 7}
    assert (ruined["status"], ruined["fidelity"]["samples"]) == ("ok", 7)
    assert ruined["fidelity"]["snr_db"] < 1 and "low_fidelity" in codes(ruined) - codes(plain)

    stored = [stored_run(str(run["id"]), None, "rerun") for run in (plain, ruined)]
    assert [plan_rerun(*each, None)[1] for each in stored] == [None, None]
    Path("data/2/6.png").rename("data/0/6.png")
    assert "--dataset have changed" in plan_rerun(*stored[0], None)[1]
    np.save("faint.npy", np.load("faint.npy") * 1000)
    assert "--calibration have changed" in plan_rerun(*stored[1], None)[1]

    flags = "--precision", "fp32,int8", "--dataset", "data", "--calibration", "data/0"
    plain, _ = orch_json("submit", path, *BASELINE, *QUICK, *flags)["runs"]
    (again,) = orch_json("rerun", plain["id"])["runs"]
    assert again["accuracy"] == plain["accuracy"] == {"top1": 1, "samples": 5}


def test_a_quantized_file_is_int8_and_is_held_against_its_float_twin(model):
    twin = networks.classifier("float.onnx")
    path = networks.quantized(twin, "int8.onnx", "QOperator", bits=8)
    result = orch_json("submit", path, "--against", twin, *BASELINE, *QUICK)
    old, new = result["runs"]
    assert (old["precision"], new["precision"], new["check"]["status"]) == ("fp32", "int8", "passed")
    assert [(each["a"], each["b"], each["paired"]) for each in result["comparisons"]] == [(1, 2, True)]
    assert new["fidelity"]["snr_db"] > 25
    assert ("overflow" in codes(new)) == may_overflow(WorkerInfo("here", hardware=probe.cpu_facts()))


def test_a_detectors_scores_survive_quantization_beside_its_pixels(model):
    rng = np.random.default_rng(0)
    nodes = [
        *(make_node("Conv", ["x", f"{name}_w"], [name]) for name in ("boxes", "logits")),
        make_node("Sigmoid", ["logits"], ["scores"]),
        make_node("Concat", ["boxes", "scores"], ["y"], axis=1),
    ]
    weights = {"boxes_w": rng.normal(0, 100, (4, 8, 1)), "logits_w": rng.normal(0, 0.5, (3, 8, 1))}
    weights = {name: each.astype("float32") for name, each in weights.items()}
    path = save_model("head.onnx", nodes, {"x": [1, 8, 200]}, {"y": [1, 7, 200]}, weights)
    (run,) = orch_json("submit", path, *BASELINE, *QUICK, "--precision", "int8")["runs"]
    assert run["fidelity"]["snr_db"] > 25


def test_a_dry_run_refuses_a_precision_that_cannot_run_and_all_skips_it(model):
    path = networks.quantized(networks.classifier("float.onnx"), "int8.onnx", "QDQ")
    dry = "--devices", "local", "--dry-run"
    assert "fp16 needs a GPU" in error_line("submit", model, *dry, "--precision", "fp16")
    assert "cannot run torch in int8" in error_line(
        "submit", path, *dry, "--runtimes", "torch", "--precision", "int8"
    )
    assert {run["precision"] for run in submit(path, *dry, "--runtimes", "tvm,torch")} == {"fp32"}
    runtimes = {run["runtime"] for run in submit(path, *dry, "--runtimes", "all")}
    assert {"tvm", "onnxruntime"} <= runtimes and "torch" not in runtimes


def test_a_job_that_took_fp32_for_a_cards_sake_resumes_as_fp32_on_a_cpu(model, monkeypatch):
    path = networks.quantized(networks.classifier("float.onnx"), "int8.onnx", "QDQ")
    request = Request((path,), devices=("local",), runtimes=("onnxruntime",), max_time=0.2).checked()
    monkeypatch.setattr(Session, "card_of", lambda *_: {"gpu": "P4"})  # the resume sees no card
    with Session.open(request, None, None, ignore) as session:
        job = enqueue(session, request, session.prepare(request), session.names, "orch submit").claim.job
        session.store.finish_job(job, "cancelled")
    runs = orch_json("resume", job)["runs"]
    assert [(run["precision"], run["status"]) for run in runs] == [("fp32", "ok")]


def test_products_that_stay_in_float_are_counted_and_the_bare_library_is_int8(model):
    nodes = [make_node("MatMul", ["x", "w"], ["h"]), make_node("MatMul", ["h", "x"], ["y"])]
    weights = {"w": np.random.default_rng(0).normal(size=(16, 16)).astype("float32")}
    (run,) = submit(
        save_model("two.onnx", nodes, {"x": [16, 16]}, {"y": [16, 16]}, weights), "--precision", "int8"
    )
    (message,) = (each["message"] for each in run["warnings"] if each["code"] == "float_kernels")
    assert run["check"]["status"] == "passed" and message.startswith("1 of 2 products")
    (built,) = orch_json("build", "two.onnx", "--precision", "int8", "--devices", "local", "--out", "out")[
        "artifacts"
    ]
    assert submit(Path(built["file"]).rename("bare.so"), "--dry-run")[0]["precision"] == "int8"


@pytest.mark.skipif(not (nvrtc.version() or "").startswith("12."), reason="needs the extra `cuda`")
def test_int8_resnet50_for_the_p4_multiplies_with_dp4a():
    (built,) = orch_json("build", "resnet50", "--precision", "int8", "--devices", "p4", "--out", "out")[
        "artifacts"
    ]
    library = Path(built["file"]).read_bytes()
    cubin = library[library.index(b"\x7fELF", 1) :]
    opcodes = np.frombuffer(cubin, "<u8", len(cubin) // 8) >> 51
    assert (opcodes == 0x53F8 >> 3).sum() > 5000  # IDP, as Pascal encodes dp4a
