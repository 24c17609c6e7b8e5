"""A device's limits, held to the makers' data sheets, and a run's share of them."""

from types import SimpleNamespace

import numpy as np
import pytest

from orch_worker.protocol import REVISION, WorkerInfo
from orchestrator.measure import benchmark, headroom
from orchestrator.measure.remote import OurWorker
from orchestrator.measure.values import PeakProbe
from orchestrator.values import Blob, Kernel
from tests.compiler.cases import Cases
from tests.store.sample_values import cell
from tests.support import orch, orch_json, submit


def card(name, capability, cores, mhz):
    return {"gpu": name, "compute_capability": capability, "gpu_cores": cores, "gpu_max_clock_mhz": mhz}


P4, T4 = card("Tesla P4", "6.1", 2560, 1063), card("Tesla T4", "7.5", 2560, 1590)
A100, RTX = card("NVIDIA A100", "8.0", 6912, 1410), card("NVIDIA GeForce RTX 3090", "8.6", 10496, 1695)


@pytest.mark.parametrize(
    ("hardware", "precision", "tera"),
    [
        *[(P4, "fp32", 5.5), (P4, "fp16", 5.5), (P4, "int8", 22), (T4, "fp16", 65), (T4, "int8", 130)],
        *[
            (A100, "tf32", 156),
            (A100, "bf16", 312),
            (A100, "int8", 624),
            (RTX, "fp16", 71),
            (RTX, "int8", 284),
        ],
        (card("Tesla V100", "7.0", 5120, 1530), "fp16", 125),
    ],
)
def test_a_cards_peak_is_that_of_its_data_sheet(hardware, precision, tera):
    assert headroom.of_card(hardware, precision).gflops == pytest.approx(1000 * tera, rel=0.015)


@pytest.mark.parametrize(
    "hardware",
    [
        {**T4, "compute_capability": "10.0"},
        {**T4, "gpu": "NVIDIA GeForce GTX 1660"},
        {"compute_capability": "6.1"},
    ],
)
def test_an_unknown_rate_is_not_guessed(hardware):
    assert headroom.of_card(hardware, "fp16").source == "unknown"


@pytest.mark.parametrize(
    ("operator", "bandwidth"), [("MatMul", {"of_bandwidth_limit": 0.25}), ("Gather", {})]
)
def test_shares_of_a_card(operator, bandwidth):
    ready = SimpleNamespace(
        artifact=SimpleNamespace(kernels=[Kernel("k", "ruled", (operator,), "", 2, 2560 * 1063 * 1000)]),
        cell=SimpleNamespace(workload=SimpleNamespace(precision="fp32", tokens=None, traffic=None)),
        model=SimpleNamespace(total_size=95 * 10**6),
        feed=SimpleNamespace(size=10**6),
    )
    seen = {"gpu_memory_clock_mhz": 3000, "gpu_memory_bus_bits": 256}  # 192 GB/s
    assert headroom.shares(ready, P4, None, seen, 2) == pytest.approx({"of_compute_limit": 0.5, **bandwidth})
    assert "of_compute_limit" not in headroom.shares(ready, P4, None, seen, 0.9)
    assert headroom.shares(ready, P4, None, seen, 0.4) == {}


class Cpu(OurWorker):
    """Two cores of 100 GFLOP/s each. A neighbour has the second for the first `busy` probes."""

    def __init__(self, busy, revision):
        self.info, self.busy = WorkerInfo("w", threads=2, revision=revision), busy

    def upload(self, blob, on_progress):
        return 0

    def run_task(self, task):
        threads = task.threads or 2
        self.busy -= 1
        other = 0.5 if threads == 2 and self.busy >= 0 else 0.0
        times = {"fastest_ms": 10 / threads / (1 - other), "other_cpu_share": other}
        return {"names": [], "calls_ms": [], "whole_ms": 1.0, "passes": 3, **times}


@pytest.mark.parametrize(
    ("busy", "revision", "peaks"),
    [(0, REVISION, [200, 100]), (1, REVISION, [200, 100]), (9, REVISION, [None, 100]), (0, 3, [200, None])],
)
def test_a_runs_peak_is_that_of_its_own_cores_while_undisturbed(busy, revision, peaks, tmp_path):
    probe = PeakProbe(*[Blob(tmp_path, "0", 0)] * 2, 10**9)
    states = [
        SimpleNamespace(ready=SimpleNamespace(peak=probe, cell=cell(device=name)), cpu_gflops=None)
        for name in ("cpu", "cpu@1t")
    ]
    benchmark._find_peaks(Cpu(busy, revision), states)
    assert [each.cpu_gflops for each in states] == peaks


def test_a_cpus_peak_is_measured_for_a_large_run_of_ours(tmp_path):
    c = Cases()
    c.expect(c.op("MatMul", c.input(256, 512), c.weights(512, 512)))
    ours, peer = submit(c.save(tmp_path / "model.onnx"), "--runtimes", "tvm,onnxruntime")
    assert "of_compute_limit" not in peer["telemetry"]
    if "of_compute_limit" not in ours["telemetry"]:
        peak = orch_json("profile", "--run", ours["id"], "--max-time", "0.05")["profiles"][0]["peak"]
        assert peak["gflops"] or "disturbed" in peak["basis"]
        pytest.skip("other work disturbed the probe")
    assert 0 < ours["telemetry"]["of_compute_limit"] <= 1
    assert "% of the compute limit" in orch("compare", ours["model"]).stdout


@pytest.mark.parametrize(("causal", "scores"), [(0, 32 * 32), (1, 32 * 33 // 2)])
def test_attention_is_credited_only_with_the_keys_that_it_sees(causal, scores, tmp_path):
    c, mask = Cases(), np.triu(np.full((32, 32), -1e30 * causal, "float32"), 1)
    masked = c.op("Add", c.op("MatMul", c.input(2, 32, 16), c.input(2, 16, 32)), mask)
    c.expect(c.op("MatMul", c.op("Softmax", masked), c.input(2, 32, 16)))
    assert [each.flops for each in c.check(tmp_path)] == [2 * scores * (4 * 16 + 5)]
