"""Models whose shapes depend on their data, on workers that have only TVM's runtime."""

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.compiler.cases import Cases
from tests.support import orch, submit

VOICE = """<ir_version: 9, opset_import: ["": 17]>
voice (float[1, 4] durations) => (float[1, 1, ?] sound, float[1, 4] grown)
  <float[1, 1, 3] taps = {0.5, -1, 2}, float zero = {0}, float one = {1}, float far = {100},
   int64[2] axes = {0, 1}>
{
    total = ReduceSum<keepdims = 0>(durations)
    [length] frames = Ceil(total)
    times = Range(zero, frames, one)
    line = Unsqueeze(times, axes)
    noise = RandomNormalLike(line)
    noisy = Add(line, noise)
    sound = Conv<pads = [1, 1]>(noisy, taps)
    start = Less(total, far)
    [doubling] grown = Loop("", start, durations) <body = step (int64 i, bool go, float[1, 4] x) =>
        (bool more, float[1, 4] y) { y = Add(x, x)  top = ReduceMax<keepdims = 0>(y)  more = Less(top, far) }>
}"""


def detector(path):
    """As torchvision exports one: it takes an image with no batch axis, and its outputs vary in length."""
    c = Cases()
    x = c.op("Conv", c.op("Unsqueeze", c.input(3, 64, 64), [0]), c.random(16, 3, 4, 4) / 7, strides=[4, 4])
    x = c.op("Reshape", c.op("Conv", c.op("Relu", x), c.random(5, 16, 1, 1) / 3), [5, 256])
    corners = np.stack(np.divmod(np.arange(256, dtype=np.float32), 16) * 2, 1) + np.float32([0, 0, 4, 4])
    boxes = c.op("Add", c.op("Transpose", c.op("Slice", x, [0], [4])), corners)
    scores = c.op("Sigmoid", c.op("Gather", x, np.int64(4)))
    likely = c.op("Transpose", c.op("NonZero", c.op("Greater", scores, 0.5)))
    boxes, scores = (c.op("GatherND", each, likely) for each in (boxes, scores))
    batched = c.op("Unsqueeze", boxes, [0]), c.op("Unsqueeze", scores, [0, 1])
    kept = c.op("Gather", c.op("NonMaxSuppression", *batched, [100], 0.4), np.int64(2), axis=1)
    c.expect(c.op("Gather", boxes, kept), c.op("Gather", scores, kept))
    model = onnx.load(c.save(path))
    for output, shape in zip(model.graph.output, (["found", 4], ["found"]), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape))
    onnx.save(model, path)
    return path


def messages(run):
    return {each["code"]: each["message"] for each in run["warnings"]}


def test_a_detector_passes_at_batch_1_with_nothing_fixed(tmp_path):
    (run,) = submit(detector(tmp_path / "detector.onnx"))
    assert (run["check"]["status"], run["batch"]) == ("passed", 1)
    assert messages(run).keys().isdisjoint({"fixed_values", "fixed_inputs", "unchecked"})


def test_a_detector_passes_in_int8_and_says_why_it_has_no_fidelity(tmp_path):
    (run,) = submit(detector(tmp_path / "detector.onnx"), "--precision", "int8")
    assert (run["check"]["status"], run["fidelity"]) == ("passed", None)
    assert "no_fidelity" in messages(run) and "low_fidelity" not in messages(run)


def test_the_stock_schedule_refuses_a_detector_by_name(tmp_path):
    (run,) = submit(detector(tmp_path / "detector.onnx"), "--schedule", "stock", status=1)
    assert "NonMaxSuppression node" in run["error"] and "--schedule default" in run["error"]


def test_a_length_and_a_loop_are_fixed_and_a_folder_refuses_inputs_that_give_others(model):
    onnx.save(onnx.parser.parse_model(VOICE), "voice.onnx")
    for name, values in {
        "own": [9, 9, 9, 9],
        "alike": [8, 9, 9, 9.5],
        "longer": [9, 9, 9, 10],
        "sooner": [3, 3, 3, 27],
    }.items():
        np.save(f"{name}.npy", np.float32([values]))
    (run,) = submit("voice.onnx", "--inputs", "own.npy")
    assert run["check"]["status"] == "passed" and "fixed_noise" in messages(run)
    assert (
        'Ceil node "length" at 36.0, the steps of the Loop node "doubling" at 4'
        in messages(run)["fixed_values"]
    )
    orch("build", "voice.onnx", "--inputs", "own.npy", "--devices", "local", "--out", "out")
    assert submit("out", "--inputs", "alike.npy")[0]["status"] == "ok"
    for name, start in (("longer", 'the Ceil node "length"'), ("sooner", 'the Loop node "doubling"')):
        (run,) = submit("out", "--inputs", f"{name}.npy", status=1)
        assert run["error_code"] == "inputs" and run["error"].startswith(f"{start} was compiled for")


@pytest.mark.gpu
def test_a_detector_passes_on_a_card(tmp_path):
    runs = submit(detector(tmp_path / "detector.onnx"), "--devices", "gpu", "--precision", "fp32,fp16")
    assert [run["check"]["status"] for run in runs] == ["passed"] * 2


@pytest.mark.gpu
def test_fixed_values_are_checked_on_a_card(model):
    onnx.save(onnx.parser.parse_model(VOICE), "voice.onnx")
    np.save("own.npy", np.float32([[9, 9, 9, 9]]))
    assert submit("voice.onnx", "--inputs", "own.npy", "--devices", "gpu")[0]["check"]["status"] == "passed"
