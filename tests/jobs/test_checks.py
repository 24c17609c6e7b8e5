"""The output check in whole jobs."""

import numpy as np
import onnx
from onnx.helper import make_node

from tests.support import error_line, orch_json, save_model, submit


def sigmoids_tail():
    """ONNX Runtime's outputs are here further from the truth than the plain bounds allow."""
    nodes = [make_node("Sub", ["x", "shift"], ["low"]), make_node("Sigmoid", ["low"], ["y"])]
    return save_model("tail.onnx", nodes, {"x": [1, 500]}, {"y": [1, 500]}, {"shift": np.float32(12)})


def test_a_mismatch_that_rounding_explains_passes_still_paired_and_in_a_built_folder(model):
    ours, theirs = submit(sigmoids_tail(), "--runtimes", "tvm,onnxruntime")
    assert (ours["check"]["status"], ours["attempts"]) == ("passed", 2)
    assert ours["pairing"]["group"] == theirs["pairing"]["group"]
    (built,) = orch_json("build", "tail.onnx", "--devices", "local", "--out", "built")["artifacts"]
    assert submit(built["folder"])[0]["check"]["status"] == "passed"


def test_an_output_that_rounding_drowns_is_named_when_another_passes(model):
    nodes = [make_node("Sub", ["x", "shift"], ["low"]), make_node("Sigmoid", ["low"], ["y"])]
    nodes += [make_node("Relu", ["x"], ["plain"])]
    outputs = {"plain": [1, 500], "y": [1, 500]}
    (run,) = submit(save_model("two.onnx", nodes, {"x": [1, 500]}, outputs, {"shift": np.float32(17)}))
    (message,) = (each["message"] for each in run["warnings"] if each["code"] == "unchecked")
    assert run["check"]["status"] == "passed" and "moves output 1 about as much" in message


def test_a_tolerance_is_recorded_and_warned_of(model):
    (run,) = submit(sigmoids_tail(), "--tolerance", "0.1")
    assert run["check"]["reason"] == "under --tolerance 0.1"
    assert "tolerance" in {each["code"] for each in run["warnings"]}
    assert "under 1" in error_line("submit", model, "--tolerance", "nan")


def test_refused_inputs_get_a_time_only_under_no_check(model):
    nodes = [
        make_node("Mul", ["x", "far"], ["wide"]),
        make_node("Cast", ["wide"], ["rows"], to=7),
        make_node("Gather", ["table", "rows"], ["y"]),
    ]
    weights = {"far": np.float32(9), "table": np.arange(4, dtype="float32")}
    refusing = save_model("rows.onnx", nodes, {"x": [1, 50]}, {"y": [1, 50]}, weights)
    (run,) = submit(refusing, status=1)
    assert (run["error_code"], run["latency_ms"]) == ("inputs", None) and "out of data bounds" in run["error"]
    assert run["error"].endswith("--no-check")
    assert submit(refusing, "--no-check")[0]["check"]["reason"] == "--no-check was given"


def test_a_random_model_is_checked_with_its_noise_fixed_or_else_timed_unchecked(model):
    def noisy(operator):
        nodes = [make_node("Sigmoid", ["x"], ["p"]), make_node(operator, ["p"], ["noise"])]
        nodes += [make_node("Cast", ["noise"], ["real"], to=1), make_node("Add", ["x", "real"], ["y"])]
        return save_model(f"{operator}.onnx", nodes, {"x": [1, 50]}, {"y": [1, 50]})

    files = map(noisy, ("RandomNormalLike", "Bernoulli", "Multinomial"))
    *fixed, free = submit(*files, "--runtimes", "onnxruntime")
    assert {(each["check"]["status"], each["warnings"][0]["code"]) for each in fixed} == {
        ("passed", "fixed_noise")
    }
    assert (free["status"], free["check"]["status"]) == ("ok", "skipped")
    assert "Multinomial" in free["check"]["reason"]


def test_the_newest_opset_is_checked_if_its_operators_are_older(model):
    newest = onnx.load(model)
    newest.opset_import[0].version = onnx.defs.onnx_opset_version()
    onnx.save(newest, "newest.onnx")
    (run,) = submit("newest.onnx", "--runtimes", "onnxruntime")
    assert run["check"]["status"] == "passed"
