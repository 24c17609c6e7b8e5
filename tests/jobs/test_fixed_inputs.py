"""Inputs that set a shape or pick a branch, and inputs that are empty."""

import numpy as np
import onnx
import onnx.parser
import pytest

from orchestrator.models.graph.pinned import pin, structural_inputs
from tests.support import submit

MODEL = """<ir_version: 9, opset_import: ["": 19]>
stream (float[1, 6] x, float[1, past] cache, int64 rate, float gain, int64[1] count) => (float[1, ?] y) {
    high = Constant<value_int = 16000>()
    fast = Equal(rate, high)
    z = If(fast) <then_branch = a () => (float[1, 6] t) { t = Tanh(x) },
                  else_branch = b () => (float[1, 3] e) { e, i = TopK(x, count) }>
    scaled = Mul(z, gain)
    y = Concat<axis = 1>(cache, scaled)
}"""


def test_only_small_inputs_that_reach_no_output_as_data_are_fixed():
    shapes = {"x": (1, 6), "cache": (1, 2), "rate": (), "gain": (), "count": (1,)}
    assert structural_inputs(onnx.parser.parse_model(MODEL), shapes) == ["rate", "count"]
    assert structural_inputs(onnx.parser.parse_model(MODEL), {**shapes, "rate": (65,)}) == ["count"]


def test_a_run_says_what_was_fixed_and_other_values_get_another_build(model):
    onnx.save(onnx.parser.parse_model(MODEL), "stream.onnx")
    x, artifacts = np.arange(6, dtype="float32")[None] / 9, set()
    for rate in (16000, 8000):
        np.savez("given.npz", x=x, cache=x[:, :0], rate=rate, gain=2.0, count=[3])
        (run,) = submit("stream.onnx", "--inputs", "given.npz")
        assert run["check"]["status"] == "passed"
        assert (
            f"rate={rate}, count=[3]"
            in {each["code"]: each["message"] for each in run["warnings"]}["fixed_inputs"]
        )
        artifacts.add(run["artifact"]["key"])
    assert len(artifacts) == 2


@pytest.mark.parametrize(
    ("size", "code"), [("Constant<value_ints = [4, -1]>()", "build"), ("Mul(count, four)", "inputs")]
)
def test_a_branch_that_the_reference_cannot_load_or_run_is_blamed_on_what_picked_it(size, code, model):
    branch = f"{{ four = Constant<value_ints = [4, -1]>() size = {size} e = Reshape(x, size) }}"
    onnx.save(onnx.parser.parse_model(MODEL.replace("{ e, i = TopK(x, count) }", branch)), "stream.onnx")
    (run,) = submit("stream.onnx", "--shape", "cache=1x2", status=1)
    assert run["error_code"] == code and "rate=1," in run["error"] and "--inputs" in run["error"]
    assert "--runtimes" not in run["error"] and "--no-check" not in run["error"]


@pytest.mark.parametrize(
    ("values", "left"),
    [({"rate": 16000}, ["Tanh"] * 2), ({"rate": 8000}, ["TopK"] * 2), ({"count": [3]}, ["Tanh", "TopK"])],
)
def test_a_branch_that_fixed_inputs_rule_out_is_dropped(values, left):
    pin(model := onnx.parser.parse_model(MODEL), {name: np.array(value) for name, value in values.items()})
    assert [each.g.node[0].op_type for each in model.graph.node[2].attribute] == left


def test_the_keys_of_an_attention_are_data():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 23]>
    attend (float[1, 1, 4, 8] q, float[1, 1, 4, 8] k) => (float[1, 1, 4, 8] y) { y = Attention(q, k, q) }""")
    assert structural_inputs(model, dict.fromkeys("qk", (1, 1, 4, 8))) == []
