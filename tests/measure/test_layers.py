"""The check of an int8 artifact layer by layer, on a real worker."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

from orch_worker import sampling
from orchestrator.diagnosis.search import Part, locate
from orchestrator.engine import layers
from orchestrator.engine.session import Session
from orchestrator.jobs.job import enqueue, measure
from orchestrator.measure import layers as measured
from orchestrator.request import Request
from orchestrator.values import Check, ignore
from tests.measure import networks, planted
from tests.support import save_model

DEPTH, WIDTH = 12, 48


def deep(form):
    """A net whose later layers drown a small fault of an early one. Its pool rounds many ties."""
    rng, nodes, weights = np.random.default_rng(0), [], {}
    for n in range(DEPTH):
        given = WIDTH if n else 3
        weights[f"w{n}"] = rng.normal(0, (2 / 9 / given) ** 0.5, (WIDTH, given, 3, 3)).astype("float32")
        weights[f"b{n}"] = rng.normal(0, 0.01 if n == 2 else 0.1, WIDTH).astype("float32")
        nodes += [make_node("Conv", [f"x{n}", f"w{n}", f"b{n}"], [f"c{n}"], f"conv{n}", pads=[1] * 4)]
        nodes += [make_node("Relu", [f"c{n}"], [f"x{n + 1}" if n else "wide"])]
        nodes += [make_node("AveragePool", ["wide"], ["x1"], kernel_shape=[2, 2], strides=[2, 2])] * (not n)
    path = save_model("deep.onnx", nodes, {"x0": networks.SHAPE}, {f"x{DEPTH}": [1, WIDTH, 10, 10]}, weights)
    return networks.quantized(path, f"{form}.onnx", form, bits=8 if form == "QOperator" else 7)


def without_small_bias(path):
    model = onnx.load(path)
    (bias,) = (each for each in model.graph.initializer if each.name in ("b2", "b2_quantized"))
    bias.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(bias)), bias.name))
    onnx.save(model, "faulty.onnx")
    return Path("faulty.onnx").resolve()


@pytest.mark.parametrize("device", ["local", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_fault_that_later_rounding_hides_is_found_in_its_layer(form, device, model, monkeypatch):
    request = Request((deep(form),), devices=(device,)).checked()
    with Session.open(request, None, None, ignore) as session:
        (prepared,) = session.prepare(request)
        session.start()
        given = session, session.resolve(device), prepared
        faulty = without_small_bias(prepared.files.graph.path)
        assert planted.check_of(*given).status == "passed"
        check = planted.check_of(*given, faulty)
        assert check.status == "failed" and re.match('tensor "(x3|c2)_', check.reason), check
        monkeypatch.setattr(layers, "_MOST_VALUES", 0)
        assert planted.check_of(*given, faulty).status == "passed"


def clipped():
    """Both ends of the range lie halfway between two steps, and so does the zero point."""
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, (64, 64)).astype("float32") for name in "ab"}
    weights |= {"low": np.float32(-3), "high": np.float32(3)}
    nodes = [make_node("MatMul", ["x", "a"], ["h"]), make_node("Clip", ["h", "low", "high"], ["c"])]
    nodes += [make_node("MatMul", ["c", "b"], ["y"])]
    path = save_model("clipped.onnx", nodes, {"x": [16, 64]}, {"y": [16, 64]}, weights)
    return networks.quantized(path, "dynamic.onnx", "dynamic")


def halved_sum():
    """Half of the sums are ties, which ONNX Runtime rounds after it adds the odd zero point."""
    rng, grid, wide = np.random.default_rng(0), ["s", "z"], ["twice", "z"]
    weights = {name: rng.integers(-60, 60, (64, 64), "int8") for name in "uv"}
    weights |= {"s": np.float32(1 / 32), "twice": np.float32(1 / 16), "z": np.uint8(101)}
    weights |= {"ws": np.float32(0.003), "wz": np.int8(0)}
    nodes = [
        make_node("QuantizeLinear", ["x", *grid], ["q"]),
        make_node("QLinearMatMul", ["q", *grid, "u", "ws", "wz", *grid], ["h"]),
        make_node("QLinearAdd", ["q", *grid, "h", *grid, *wide], ["sum"], domain="com.microsoft"),
        make_node("QLinearMatMul", ["sum", *wide, "v", "ws", "wz", *grid], ["out"]),
        make_node("DequantizeLinear", ["out", *grid], ["y"]),
    ]
    model = onnx.load(path := save_model("sum.onnx", nodes, {"x": [16, 64]}, {"y": [16, 64]}, weights))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("make", [clipped, halved_sum])
def test_a_right_model_passes_however_many_of_its_values_are_ties(make, model):
    request = Request((str(make()),), devices=("local",)).checked()
    with Session.open(request, None, None, ignore) as session:
        (prepared,) = session.prepare(request)
        session.start()
        assert planted.check_of(session, session.resolve("local"), prepared).status == "passed"


def test_one_step_in_a_tensor_of_two_values_is_rounding_and_two_steps_are_not():
    nudged = [np.array([40, 90], "int16")] * 3
    assert not measured._mismatch("tensor", np.array([41, 90], "int16"), nudged, 1.0)
    assert measured._mismatch("tensor", np.array([42, 90], "int16"), nudged, 1.0)


@pytest.mark.parametrize(("other", "wrong"), [(0.6, False), (0.5, True)])
def test_a_small_output_gets_more_runs_to_show_its_tie(other, wrong, monkeypatch):
    runs = (
        [np.array([each, 1 - each])] for each in itertools.chain([0.5] * 3, itertools.cycle([other, 0.5]))
    )
    monkeypatch.setattr(measured, "started", lambda *_: lambda _: next(runs))
    (results := Path("results.npz")).write_bytes(sampling.pack([np.array([0.6, 0.4])]))
    assert bool(measured.mismatch(None, None, results, results, [], {0: 0.0})) == wrong


def test_a_job_stores_such_a_run_as_wrong(model):
    request = Request((deep("QDQ"),), devices=("local",), max_time=0.2).checked()
    with Session.open(request, None, None, ignore) as session:
        (prepared,) = session.prepare(request)
        faulty = planted.built_from(prepared, without_small_bias(prepared.files.graph.path))
        measure(session, enqueue(session, request, [faulty], session.names, "orch submit"))
        outcome = session.store.run(1).outcome
    assert (outcome.status, outcome.error_code, outcome.attempts) == ("wrong", "mismatch", 2)
    assert 'tensor "x3_' in outcome.error and outcome.error.endswith("orch diagnose 1")


def test_diagnose_follows_a_failed_layer_to_its_node():
    class Trials:
        def check(self, part):
            wrong = any("c1" in node.output for node in part.model.graph.node)
            return Check("failed", reason='tensor "c1" is off by 3') if wrong else Check("passed")

        def reference(self, part):
            return None

    whole = Part(onnx.load(networks.classifier("net.onnx")), {"x0": np.zeros(networks.SHAPE, "float32")})
    found = locate(whole, Trials())
    assert (found.node.name, found.first.tensor, found.first.reason) == ("conv1", "c1", "is off by 3")
