"""The bounds that a model's own rounding sets: right kernels keep within them, and planted faults do not."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node

from orch_worker import sampling
from orch_worker.host.cache import Cache
from orchestrator import models
from orchestrator.measure import reference
from orchestrator.measure.check import TOLERANCE, Rounding, bounds_of, check_outputs
from tests.measure import networks
from tests.measure.planted import with_fault
from tests.support import save_model


class Subject:
    def __init__(self, path):
        with Cache(Path("cache")) as cache:
            model, source = models.load_model(str(path), cache)
            workload, files = models.prepare(model, source, cache)
            reference.compute(Mock(), files.graph.path, files.feed.path, Path("expected"))
            nudged = models.nudged_graph(source, cache, workload)
            self.rounding = reference.rounding(Mock(), nudged.path, files.feed.path)
            self.feed = dict(zip(models.input_names(source), sampling.unpack(files.feed.path), strict=True))
        self.expected = sampling.unpack(Path("expected"))

    def optimized(self, model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(model, options).run(None, self.feed)

    def status(self, outputs, fitted=True, precision="fp32"):
        pairs = zip(self.expected, self.rounding, strict=True)
        bounds = [bounds_of(each, TOLERANCE[precision], moves) for each, moves in pairs] if fitted else ()
        return check_outputs(outputs, self.expected, precision, "", bounds).status


@pytest.fixture(autouse=True)
def any_core(monkeypatch):
    monkeypatch.setattr(reference.locks, "occupy_one_core", lambda: None)


@pytest.mark.parametrize("form", ["fp32", "fp16", "QDQ", "QOperator", "dynamic"])
def test_right_kernels_pass_and_planted_faults_are_caught(form):
    missed, precision = [], form if form in TOLERANCE else "fp32"
    for seed in range(4):
        path = networks.classifier(f"float{seed}.onnx", seed)
        path = path if form in TOLERANCE else networks.quantized(path, f"{form}{seed}.onnx", form)
        subject, rng = Subject(path), np.random.default_rng(seed)
        assert subject.status(subject.optimized(path)) == "passed"
        for _ in range(25):
            fault, model = with_fault(path, rng)
            outputs = subject.optimized(model.SerializeToString())
            missed += [fault] * (subject.status(outputs, precision=precision) != "failed")
    assert len(missed) <= 1, missed


def test_the_tail_of_a_sigmoid_may_be_off_by_what_float32_is():
    nodes = [make_node("Sub", ["x", "shift"], ["low"]), make_node("Sigmoid", ["low"], ["y"])]
    subject = Subject(
        save_model("tail.onnx", nodes, {"x": [1, 500]}, {"y": [1, 500]}, {"shift": np.float32(12)})
    )
    exact = 1 / (1 + np.exp(12 - subject.feed["x"].astype(np.float64)))
    assert (subject.status([exact], fitted=False), subject.status([exact])) == ("failed", "passed")
    assert subject.status([exact * 1.2]) == "failed"


def test_shapes_and_constants_get_no_noise():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Cast", ["shape"], ["sizes"], to=1),
        make_node("MatMul", ["sizes", "eye"], ["same"]),
        make_node("Floor", ["same"], ["whole"]),
        make_node("Mul", ["x", "whole"], ["y"]),
    ]
    path = save_model("exact.onnx", nodes, {"x": [1, 2]}, {"y": [1, 2]}, {"eye": np.eye(2, dtype="float32")})
    assert Subject(path).rounding == [Rounding(0, 0)]


@pytest.mark.parametrize(
    ("moves", "error", "status"), [(0, 1, "failed"), (1, 1, "passed"), (1, 9, "failed"), (50, 9, "skipped")]
)
def test_integers_may_move_as_far_as_rounding_moves_them_until_that_proves_nothing(moves, error, status):
    expected = np.arange(-100, 100, dtype="int8")
    bounds = [bounds_of(expected, TOLERANCE["fp32"], Rounding(moves, moves * 0.6))]
    assert check_outputs([expected + error], [expected], "fp32", "", bounds).status == status


def test_an_output_that_hardly_varies_is_not_drowned_by_a_little_rounding():
    expected = np.ones(100, "float32")
    bounds = [bounds_of(expected, TOLERANCE["fp32"], Rounding(2e-7, 1e-7))]
    statuses = [check_outputs([expected * by], [expected], "fp32", "", bounds).status for by in (1, 1.01)]
    assert statuses == ["passed", "failed"]


@pytest.mark.parametrize(("level", "status"), [(4, "passed"), (0, "failed")])
def test_a_four_bit_product_may_round_its_activations_only_if_its_file_says_so(level, status):
    rng = np.random.default_rng(0)
    stored = {"w": rng.integers(0, 256, (64, 4, 16), np.uint8), "s": rng.random((64, 4), np.float32)}
    given = {"K": 128, "N": 64, "block_size": 32, "accuracy_level": level, "domain": "com.microsoft"}
    nodes = [make_node("MatMulNBits", ["x", "w", "s"], ["y"], **given)]
    model = onnx.load(save_model("q4.onnx", nodes, {"x": [1, 128]}, {"y": [1, 64]}, stored))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, "q4.onnx")
    subject = Subject("q4.onnx")
    steps = np.stack([stored["w"] & 15, stored["w"] >> 4], -1).reshape(64, 4, 32) - 8.0
    exact = subject.feed["x"] @ (steps * stored["s"][..., None]).reshape(64, 128).T
    assert [subject.status([exact * by]) for by in (1, 1.004, 1.05)] == ["passed", status, "failed"]
