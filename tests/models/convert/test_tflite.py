import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

from orchestrator.engine import plan, references
from orchestrator.engine.processes import Processes
from orchestrator.models import load_model
from orchestrator.models.convert import process
from orchestrator.models.convert.scripts import litert
from orchestrator.models.convert.scripts.common import RefusalError
from orchestrator.request import Request
from tests.models.convert.tflite_builder import Builder, floats, ints
from tests.support import orch_json, submit

SAME = ("Conv2D", {"strideH": 1, "strideW": 1, "fusedActivationFunction": 1})


def convnet(path, shape=(1, 8, 8, 3), seed=0):
    builder = Builder()
    x = builder.add(
        "CONV_2D", [builder.input("image", shape), floats(8, 3, 3, 3, seed=seed), floats(8)], SAME
    )
    y = builder.add("CONV_2D", [x, floats(8, 1, 1, 8), floats(8)], SAME)
    mean = builder.add("MEAN", [builder.add("ADD", [x, y]), ints(1, 2)], ("Reducer", {}))
    return builder.save(Path(path), [mean])


def quantized(path):
    """Its result's range starts at 0, which is all that is left of a ReLU."""
    builder, random = Builder(), np.random.default_rng(0)
    scales = np.linspace(0.004, 0.008, 4)
    inputs = [
        builder.input("image", (1, 6, 6, 3), "int8", (0.02, 5)),
        builder.constant(random.integers(-127, 128, (4, 3, 3, 3), "int8"), (scales, 0)),
        builder.constant(random.integers(-9000, 9000, 4, "int32"), (scales * 0.02, 0)),
    ]
    x = builder.add("CONV_2D", inputs, ("Conv2D", {"strideH": 1, "strideW": 1}), "int8", (0.02, -128))
    return builder.save(Path(path), [builder.add("QUANTIZE", [x], None, "uint8", (0.02, 0))])


@pytest.mark.parametrize("rerun", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_model_runs_at_any_batch_and_is_checked_against_litert(tmp_path, rerun):
    runs = submit(convnet(tmp_path / "net.bin"), "--batch", "3")
    if rerun:
        (tmp_path / "elsewhere").mkdir()
        os.chdir("elsewhere")
        runs += orch_json("rerun", runs[0]["id"])["runs"]
    for run in runs:
        assert (run["model"], run["batch"], run["check"]["status"]) == ("net", 3, "passed")
        assert run["check"]["reference"].startswith("LiteRT")
        assert not {"computed_in_float", "unscheduled"} & {each["code"] for each in run["warnings"]}


def test_litert_runs_the_file_itself_and_skips_other_models(tmp_path, model):
    (run,) = submit(convnet(tmp_path / "net.tflite"), model, "--batch", "3", "--runtimes", "litert")
    assert (run["model"], run["runtime"], run["check"]["status"]) == ("net", "litert", "passed")


def test_convolutional_network_is_transposed_only_at_its_input(tmp_path):
    litert.load({"file": convnet("m.tflite"), "shapes": {}}).export(tmp_path / "m.onnx")
    assert [node.op_type for node in onnx.load("m.onnx").graph.node].count("Transpose") == 1


def test_quantized_model_runs_in_int8_on_its_own_kernels_and_as_onnx():
    runs = submit(quantized("m.tflite"), "--batch", "2", "--runtimes", "onnxruntime,litert")
    assert [(run["precision"], run["check"]["status"]) for run in runs] == [("int8", "passed")] * 2
    assert "dequantized" not in runs[0]["check"]["reference"]
    assert "computed_in_float" not in {each["code"] for run in runs for each in run["warnings"]}


def test_quantized_graph_keeps_each_channels_scale_and_stays_within_a_step():
    builder, random = Builder(), np.random.default_rng(0)
    scales, steps = np.linspace(0.002, 0.008, 4), ("int8", (0.05, 3))
    x = builder.add("QUANTIZE", [builder.input("x", (1, 5, 5, 4))], None, "int8", (0.02, -9))
    fill = builder.constant(np.int8(50), (0.02, -9))
    x = builder.add("PADV2", [x, ints(0, 0, 1, 1, 1, 1, 0, 0).reshape(4, 2), fill], None, "int8", (0.02, -9))
    filters = builder.constant(random.integers(-127, 128, (1, 3, 3, 4), "int8"), (scales, 0))
    builder.graph.tensors[filters].quantization.quantizedDimension = 3
    bias = builder.constant(random.integers(-9000, 9000, 4, "int32"), (scales * 0.02, 0))
    options = "DepthwiseConv2D", {"strideH": 2, "strideW": 2, "depthMultiplier": 1}
    x = builder.add("DEPTHWISE_CONV_2D", [x, filters, bias], options, *steps)
    weights = builder.constant(random.integers(-127, 128, (6, 64), "int8"), (0.001, 0))
    x = builder.add("FULLY_CONNECTED", [x, weights, None], ("FullyConnected", {}), *steps)
    file = builder.save(Path("m"), [builder.add("DEQUANTIZE", [x])])
    loaded, feed = litert.load({"file": file, "shapes": {}, "integers": True}), {"x": floats(1, 5, 5, 4)}
    loaded.export(Path("m.onnx"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (ours,), (theirs,) = onnxruntime.InferenceSession("m.onnx", options).run(None, feed), loaded.run(feed)
    assert loaded.quantized and theirs.std() > 0.25
    np.testing.assert_allclose(ours, theirs, atol=0.051)


def test_quantized_model_in_fp32_is_computed_in_float_and_says_so(agreed):
    prepared = agreed(quantized("m.tflite"), precisions=("fp32",))
    assert [each.code for each in prepared.warnings] == ["computed_in_float"]
    assert prepared.native.framework.endswith("(dequantized)")
    assert prepared.workload.inputs[0].dtype == "int8"


def test_float_form_is_within_a_step_of_the_integer_kernels():
    image = np.random.default_rng(1).integers(-128, 128, (1, 6, 6, 3), "int8")
    interpreter = Interpreter(str(quantized("m.tflite")))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, image)
    interpreter.invoke()
    steps = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    (ours,) = litert.load({"file": "m.tflite", "shapes": {}}).run({"image": image})
    assert {0, 255} < set(steps.flat)
    np.testing.assert_allclose(ours, steps * 0.02, atol=0.02)


def test_cast_of_a_quantized_tensor_reads_its_integers():
    builder = Builder()
    x = builder.input("x", (1, 3), "uint8", (0.5, 128))
    loaded = litert.load({"file": builder.save(Path("m"), [builder.add("CAST", [x])]), "shapes": {}})
    assert loaded.run({"x": np.array([[0, 7, 255]], "uint8")})[0].tolist() == [[0, 7, 255]]

    inner = builder.add("QUANTIZE", [x], None, "int8", (0.5, 0))
    with pytest.raises(RefusalError, match="casts a quantized tensor"):
        litert.load({"file": builder.save(Path("m"), [builder.add("CAST", [inner])]), "shapes": {}})


def test_the_litert_baseline_is_never_given_the_float_form_of_a_quantized_file():
    with pytest.raises(RefusalError, match="is quantized"):
        litert.load({"file": quantized("m.tflite"), "shapes": {}}).save({}, Path("out"), "fp32")


def test_dynamic_sizes_are_asked_for(tmp_path):
    loaded = litert.load({"file": convnet("m.tflite", (-1, -1, -1, 3)), "shapes": {}})
    with pytest.raises(RefusalError, match=r"--shape image=1xSIZExSIZEx3$"):
        loaded.export(tmp_path / "m.onnx")


@pytest.mark.slow
def test_dynamic_sizes_come_from_the_shape_and_the_batch(agreed):
    convnet("m.tflite", (-1, -1, -1, 3))
    prepared = agreed("m.tflite", shapes={"image": (1, 5, 7, 3)}, batches=(2,))
    assert prepared.workload.inputs[0].shape == (2, 5, 7, 3)


def test_conversion_is_cached_by_content(cache, monkeypatch):
    first = load_model(str(convnet("a.tflite")), cache)[0]
    assert load_model(str(convnet("a.tflite", seed=1)), cache)[0].weights_hash != first.weights_hash
    monkeypatch.delattr(process, "ask")
    assert load_model(str(convnet("copy")), cache)[0].weights_hash == first.weights_hash


def test_file_that_changes_before_its_reference_leaves_the_run_unchecked(cache):
    (prepared,) = plan.prepare_workloads(Request(models=(str(convnet("m.tflite")),)).checked(), 1, cache)
    convnet("m.tflite", seed=1)
    processes = Processes()
    try:
        reference = references.obtain(prepared, cache, processes, lambda child, _: child.result())
    finally:
        processes.close()
    assert reference.outputs is None and "m.tflite has changed" in reference.description


def test_unsupported_operators_are_all_listed(cache, refusal, tmp_path):
    builder = Builder()
    x = builder.add("CUMSUM", [builder.input("x", (1, 4)), np.int32(1)])
    builder.save(tmp_path / "m.tflite", [builder.add("TFLite_Detection_PostProcess", [x])])
    assert "operators CUMSUM, TFLite_Detection_PostProcess, which" in refusal(load_model, "m.tflite", cache)


def test_file_cut_anywhere_is_refused():
    whole = convnet("m.tflite").read_bytes()
    for size in range(8, len(whole) - 8, 37):
        Path("cut").write_bytes(whole[:size])
        with pytest.raises(RefusalError, match="again"):
            litert.load({"file": "cut", "shapes": {}})


def test_missing_extra_is_named(cache, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert "pip install '.[tflite]'" in refusal(load_model, str(convnet("m.tflite")), cache)
