"""Options for a whole model: which of them matter, that each is right, and that a record reaches a build."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from orchestrator.compiler import build
from orchestrator.compiler.key import plan_key
from orchestrator.compiler.records import PLAN, Choice, Tuning
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.search.extract_tasks import switches
from orchestrator.compiler.target.targets import from_config
from orchestrator.measure.values import Side
from orchestrator.tuning.ab_test import whole_ratio
from tests.compiler import cases
from tests.compiler.cases import Cases, rules
from tests.compiler.schedules.emulator import emulate
from tests.compiler.schedules.test_cuda import card, needs_gcc
from tests.support import orch, orch_json
from tests.tuning.test_tune import artifact, put_record, tune

ON_A_CPU = {"fused_attention": False, "merged_products": True, "gathered_windows": True}
ON_PASCAL = {
    "fused_attention": False,
    "merged_products": False,
    "gathered_windows": False,
    "padded_image": True,
}


def windowed(seed=0, side=8):
    """A block of a Swin transformer, with windows of 16 tokens."""
    c, n = Cases(seed), side // 4
    x = c.op("Conv", c.input(1, 3, 2 * side, 2 * side), c.random(16, 3, 2, 2) / 4, strides=[2, 2])
    x = c.op("LayerNormalization", c.op("Transpose", x, perm=[0, 2, 3, 1]), c.weights(16))
    x = c.op("Transpose", c.op("Reshape", x, [n, 4, n, 4, 16]), perm=[0, 2, 1, 3, 4])
    x = c.op("Reshape", x, [n * n, 16, 16])
    q, k, v = (
        c.op("Transpose", c.op("Reshape", c.op("MatMul", x, c.random(16, 16) / 4), [0, 16, 2, 8]), perm=perm)
        for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    c.expect(c.op("MatMul", c.op("Softmax", c.op("MatMul", q, k)), v))
    return c


def kernels_with(options, folder, monkeypatch, *arguments, **keywords):
    """Check the outputs of a build with these options."""
    monkeypatch.setattr(cases, "build", lambda *given: build.build(*given, Tuning(options=options)))
    return windowed().check(folder, *arguments, **keywords)


@pytest.mark.parametrize(("target", "expected"), [("llvm", ON_A_CPU), ("cuda -arch=sm_61", ON_PASCAL)])
def test_only_the_options_that_change_a_model_are_tried(target, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("orch_worker.host.locks.occupy_one_core", lambda: None)
    path, target = windowed().save(tmp_path / "windowed.onnx"), from_config(target)
    usual = {name: not on for name, on in expected.items()}
    assert (
        switches(Mock(), path, target, "fp32", {})
        == switches(Mock(), path, target, "fp32", expected)
        == usual
    )
    (c := Cases()).expect(c.op("MatMul", c.input(4, 16), c.weights(16, 16)))
    assert switches(Mock(), c.save(tmp_path / "plain.onnx"), target, "fp32", {}) == {}


def test_a_cpus_options_are_right(tmp_path, monkeypatch):
    kernels = kernels_with(ON_A_CPU, tmp_path, monkeypatch)
    assert (kernels[-1].origin, kernels[-1].operators) == (
        "tuned",
        ("no_fused_attention", "merged_products", "gathered_windows"),
    )
    assert rules(kernels) >= {"softmax", "gather"} and "attention" not in rules(kernels)


@needs_gcc
def test_an_emulated_cards_options_are_right(tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, Machine.named("sm_61"))
    kernels = kernels_with(ON_PASCAL, tmp_path, monkeypatch)
    assert rules(kernels) >= {"softmax", "pad"} and not rules(kernels) & {"attention", "gather"}


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 5e-5), ("fp16", 1e-2)])
def test_a_cards_options_are_right(precision, tolerance, tmp_path, monkeypatch):
    kernels = kernels_with(ON_PASCAL, tmp_path, monkeypatch, card(), precision=precision, tolerance=tolerance)
    assert rules(kernels) >= {"softmax", "pad"}


def test_a_plans_key_follows_shapes_and_precision_but_not_weights(tmp_path):
    first, retrained, larger = (
        c.save(tmp_path / f"{i}.onnx")
        for i, c in enumerate([windowed(), windowed(seed=1), windowed(side=12)])
    )
    assert plan_key(first, "fp32") == plan_key(retrained, "fp32") == "829e2f217d4b033bf0cc8ac4"
    assert plan_key(first, "bf16") == plan_key(first, "fp16")
    assert len({plan_key(first, "fp32"), plan_key(first, "fp16"), plan_key(larger, "fp32")}) == 3


@pytest.mark.parametrize(
    ("ratio", "spread", "kept"), [(0.9, 0.01, True), (0.99, 0.001, False), (0.97, 0.5, False)]
)
def test_an_option_must_win_surely_and_by_more_than_two_copies_differ(ratio, spread, kept):
    times = ratio + spread * np.linspace(-1, 1, 21)
    assert whole_ratio(Side([1.0] * 21, {}, []), Side(list(times), {}, [])) == (pytest.approx(ratio), kept)


@pytest.mark.slow
def test_a_recorded_plan_counts_as_tuned_until_a_tune_beats_it_and_a_loser_is_not_tried_again(tmp_path):
    c = Cases()  # stored apart, these scores take several times as long
    scores = c.op(
        "MatMul", c.input(1, 2, 1024, 8), c.op("Transpose", c.input(1, 2, 1024, 8), perm=[0, 1, 3, 2])
    )
    c.expect(c.op("MatMul", c.op("Softmax", scores), c.input(1, 2, 1024, 8)))
    model = str(c.save(tmp_path / "long.onnx"))
    assert rules(artifact(model).kernels) == {"attention"}
    key = plan_key(tmp_path / "long.onnx", "fp32")
    put_record(key, Choice.of(PLAN, ["nonsense"]))
    assert rules(artifact(model).kernels) == {"attention"}
    put_record(key, Choice.of(PLAN, {"fused_attention": False, "unknown": True}))
    runs = orch_json("submit", model, "--schedule", "auto,default", "--max-time", "0.05")["runs"]
    assert [(run["kernels"]["tuned"], run["kernels"]["ruled"]) for run in runs] == [(1, 3), (0, 1)]
    (found,) = orch_json("tuning", "coverage", model)["coverage"]
    assert [each["key"] for each in found["kernels"] if each["state"] == "tuned"] == [key]
    (profile,) = orch_json("profile", "--run", runs[0]["id"], "--max-time", "0.05")["profiles"]
    assert len(profile["kernels"]) == 3
    orch("build", model, "-o", "built")
    (deployed,) = orch_json("submit", *Path("built").iterdir(), "--max-time", "0.05")["runs"]
    assert deployed["kernels"]["tuned"] == 1
    orch("export", "-o", "runs.json")
    orch("import", "runs.json", "--db", "other.db")
    orch("tuning", "export", "-o", "records.json")

    for _ in range(2):  # the second time, the record comes back by an import
        tuned = tune(model, "--trials", "3")
        (switch,) = tuned["switches"]
        assert (switch["option"], switch["on"], switch["kept"]) == ("fused_attention", True, True)
        assert tuned["after_ms"] < 0.98 * tuned["before_ms"] and tuned["trials"] == 3
        assert rules(artifact(model).kernels) == {"attention"}
        (record,) = orch_json("tuning", "list", "--kernel", key)["records"]
        assert (record["rule"], record["tuned_ms"]) == (None, None)
        assert tune(model, "--trials", "1")["switches"] == []
        assert orch_json("tuning", "import", "records.json")["replaced"] == 1
