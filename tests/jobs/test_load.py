"""`orch submit --rate`, and what reads its runs."""

import math
from pathlib import Path

import pytest

from orch_worker.hardware import gpu
from orchestrator.errors import InputError
from orchestrator.jobs.suite import load_suite
from orchestrator.request import Request
from orchestrator.values import Traffic
from tests.support import dense_model, error_line, orch, orch_json, submit


def test_load_is_measured_kept_apart_exported_and_rerun():
    model, baseline = dense_model("small.onnx", width=8), ("--runtimes", "onnxruntime")
    (plain,) = submit(model, *baseline)
    calm, flooded = submit(model, *baseline, "--rate", "100,1000000", "--streams", "2", "--batch", "1")
    assert (plain["load"], plain["traffic"], calm["check"]["status"]) == (None, None, "passed")
    assert calm["traffic"] == {"streams": 2, "rate_per_s": 100, "max_latency_ms": None}
    load = calm["load"]
    assert (load["requests"], load["served_per_s"]) == (calm["sample_count"], calm["throughput_per_s"])
    assert load["p99_ms"] is None and calm["telemetry"]["load_driver"] == "loadgen"
    assert flooded["load"]["p50_ms"] is None and "overloaded" in str(flooded["warnings"])
    assert "no ratio" in error_line("compare", "1", "2", status=4)
    assert "no workload that ran ok on two" in error_line("compare", "small", status=4)
    assert "p99 ms        unknown" in orch("show", "2").stdout
    orch("export", "--format", "json", "--out", "runs.json")
    orch("import", "runs.json", "--db", "other.db")
    copy = orch_json("show", "2", "--db", "other.db")
    assert (copy["load"], copy["traffic"]) == (load, calm["traffic"])
    assert [run["traffic"] for run in orch_json("rerun", "2")["runs"]] == [calm["traffic"]]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"rates": (0,)}, "--rate takes"),
        ({"rates": ("fast",)}, "--rate takes"),
        ({"rates": (5,), "streams": (0,)}, "--streams takes"),
        ({"streams": (2,)}, "add --rate or --max-latency"),
        ({"max_latency": 5, "cold_cache": True}, "--cold-cache does not go"),
    ],
)
def test_bad_load_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Request(("m",), **given).checked()


def test_suite_gives_a_load():
    Path("suite.toml").write_text('models = ["resnet18"]\nrate = [5, 7.5]\nmax_latency = "0.5s"')
    assert load_suite(Path("suite.toml"), {})[0].traffics == [Traffic(1, 5, 500), Traffic(1, 7.5, 500)]


@pytest.mark.gpu
def test_card_serves_a_load_on_two_streams(model):
    flags = "--devices", "gpu", "--runtimes", "all", "--rate", "200", "--streams", "1,2", "--batch", "4"
    for run in orch_json("submit", model, *flags, "--max-time", "11")["runs"]:
        assert run["worker"]["hardware"]["gpu"] == gpu.names()[0] and run["check"]["status"] == "passed"
        assert run["load"]["p50_ms"] <= run["load"]["p99_ms"] and run["telemetry"]["gpu_peak_memory_bytes"]


@pytest.mark.gpu
def test_card_is_ranked_beside_a_cpu(model):
    Path("orch.toml").write_text(
        "[devices.cpu]\nprice_per_hour = 0.04\nworkers = [{ threads = 1 }]\n"
        f"[devices.card]\nprice_per_hour = 2\nworkers = [{{ gpu = {gpu.given()[0].which!r} }}]"
    )
    asked = "recommend", model, "--rate", "1000000", "--max-latency", "30ms", "--runtimes", "tvm"
    orch(*asked, "--measure", "--devices", "card", "--streams", "2", "--precision", "fp16")
    orch(*asked, "--measure", "--devices", "cpu")
    options = orch_json(*asked)["options"]
    card, cpu = sorted(options, key=lambda each: each["device"])
    assert options[0]["cost_per_hour"] <= options[1]["cost_per_hour"]
    for option, price in ((card, 2), (cpu, 0.04)):
        needed = math.ceil(1e6 / option["load"]["rate_per_s"])
        assert (option["devices_needed"], option["cost_per_hour"]) == (needed, pytest.approx(needed * price))
        assert option["load"]["p99_ci_high_ms"] <= 30 and option["peak_memory_bytes"]
    assert card["energy_per_million_wh"] and card["fidelity"] and cpu["energy_per_million_wh"] is None
