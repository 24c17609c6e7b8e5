"""The workloads that --precision, --calibration and --dataset make."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from orch_worker import sampling
from orch_worker.host.cache import Cache
from orchestrator.compiler.graph.load import load
from orchestrator.engine import plan
from orchestrator.errors import InputError
from orchestrator.request import Request
from tests.measure import networks
from tests.support import dense_model, save_model


@pytest.fixture
def prepare():
    with Cache(Path("cache")) as cache:
        yield lambda model, **options: plan.prepare_workloads(
            Request((model,), **options).checked(), 1, cache
        )


def operators(prepared):
    return {node.op_type for node in onnx.load(prepared.files.graph.path).graph.node}


def images(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (30, 30), (number, 0, 0)).save(name)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantized_file_is_int8_unless_fp32_is_asked_for(form, prepare):
    path = networks.quantized(networks.classifier("float.onnx"), "int8.onnx", form)
    (own,), (asked,) = prepare(path), prepare(path, precisions=("fp32",))
    assert (own.workload.precision, own.warnings, own.original) == ("int8", (), None)
    assert (asked.workload.precision, asked.files) == ("fp32", own.files)
    assert [each.code for each in asked.warnings] == ["quantized"]


def test_a_job_from_before_int8_keeps_its_fp32():
    stored = Request.from_json({"models": ["m.onnx"], "precisions": ["fp32"]})
    again = Request.from_json(Request(("m.onnx",)).checked().as_json())
    assert [each.checked().precisions_of("int8") for each in (stored, again)] == [("fp32",), ("int8",)]


def test_weights_that_are_only_stored_in_8_bits_leave_a_model_float(prepare):
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    weights = {"q": np.ones((4, 4), "int8"), "s": np.float32(1)}
    (prepared,) = prepare(save_model("m.onnx", nodes, {"x": [1, 4]}, {"y": [1, 4]}, weights))
    assert prepared.workload.precision == "fp32"


def test_a_convolutional_net_is_calibrated_once_for_all_batches_on_samples_that_do_not_judge_it(prepare):
    values = np.random.default_rng(0).uniform(-1, 1, (8, *networks.SHAPE[1:])).astype("float32")
    values[3] *= 100
    np.save("samples.npy", values)
    options = {"precisions": ("int8",), "calibration": "samples.npy", "batches": (1, 3)}
    one, three = prepare(networks.classifier("net.onnx"), **options)
    assert one.source.key == three.source.key and "QuantizeLinear" in operators(three) and not one.warnings
    scales = {each.name: each for each in onnx.load(one.files.graph.path).graph.initializer}
    assert numpy_helper.to_array(scales["x0_scale"]) == pytest.approx(2 / 255, rel=0.01)
    np.testing.assert_array_equal(sampling.unpack(three.samples.file.path)[0], values[[[3, 7, 3]], ...])


def test_a_model_of_products_is_quantized_dynamically_and_needs_no_data(prepare):
    (prepared,) = prepare(dense_model("m.onnx"), precisions=("int8",))
    assert {"DynamicQuantizeLinear", "MatMulInteger"} <= operators(prepared) and not prepared.warnings
    assert prepared.original.workload.precision == "fp32"


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"calibration": "absent"}, '--calibration "absent" is not a file'),
        ({"calibration": "empty"}, "has no images"),
        ({"calibration": "data/cat/a.png"}, "is one image"),
        ({"calibration": "one.npy"}, "has one sample"),
        ({"calibration": "last.npy"}, "is 4x20x20x3; give N samples as Nx3x20x20"),
        ({"calibration": "data", "precisions": ()}, "add --precision int8"),
        ({"dataset": "empty"}, "has no class folders"),
        ({"dataset": "data"}, r"name none of the 40 classes \(cat\)"),
    ],
)
def test_unusable_samples_are_refused(options, problem, prepare):
    Path("empty").mkdir()
    images("data/cat/a.png")
    np.save("one.npy", np.zeros(networks.SHAPE))
    np.save("last.npy", np.zeros((4, 20, 20, 3)))
    with pytest.raises(InputError, match=problem):
        prepare(networks.classifier("net.onnx"), **{"precisions": ("int8",), **options})


def test_class_folders_go_by_label_by_number_or_by_their_order(prepare):
    path, names = networks.classifier("net.onnx"), [f"kind {n}, other name" for n in range(40)]
    Path("labels.txt").write_text("\n".join(names))
    images(
        "named/Kind_7/a.png",
        "named/kind-30/b.png",
        "named/.cache/c.png",
        "numbered/10/a.png",
        "numbered/2/b.png",
    )
    images(*(f"all/n{n:02}/a.png" for n in range(40)))
    found = [prepare(path, dataset=each, labels="labels.txt")[0] for each in ("named", "numbered", "all")]
    assert [each.samples.classes for each in found] == [(7, 30), (10, 2), tuple(range(40))]


def test_images_are_prepared_again_when_the_config_beside_the_model_changes(prepare):
    path = networks.classifier("net.onnx")
    images("data/0/black.png")
    for mean in (0.5, 0.25):
        config = {"image_mean": [mean] * 3, "image_std": [1] * 3, "size": 20}
        Path("preprocessor_config.json").write_text(json.dumps(config))
        (prepared,) = prepare(path, dataset="data")
        assert (sampling.unpack(prepared.samples.file.path)[0] == -mean).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_16_bit_file_is_widened_exactly_and_says_so(dtype, prepare):
    weights = np.random.default_rng(0).standard_normal((40, 40)).astype(dtype)
    kind = helper.np_dtype_to_tensor_dtype(weights.dtype)
    x, y = (helper.make_tensor_value_info(name, kind, [1, 40]) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Cast", ["h"], ["y"], to=kind)]
    graph = helper.make_graph(nodes, "half", [x], [y], [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "half.onnx")
    plain, half = prepare("half.onnx", precisions=("fp32", "fp16"))
    widened = onnx.load(plain.files.graph.path)
    onnx.checker.check_model(widened, full_check=True)
    np.testing.assert_array_equal(
        numpy_helper.to_array(widened.graph.initializer[0]), weights.astype("float32")
    )
    assert (plain.workload.inputs[0].dtype, half.warnings) == ("float32", ())
    assert f"this {weights.dtype.name} model was widened" in plain.warnings[0].message


def test_a_fixed_input_keeps_its_value_in_int8_and_in_every_sample(prepare):
    nodes = [helper.make_node("Conv", ["x", "w"], ["a"]), helper.make_node("Resize", ["a", "", "by"], ["y"])]
    weights, by = {"w": np.ones((4, 4, 1, 1), "float32")}, np.float32([1, 1, 2, 2])
    path = save_model("up.onnx", nodes, {"x": [1, 4, 3, 3], "by": [4]}, {"y": [1, 4, None, None]}, weights)
    x = np.random.default_rng(0).random((4, 4, 3, 3), "float32")
    np.savez("given.npz", x=x[:1], by=by)
    np.savez("samples.npz", x=x, by=np.ones((4, 4), "float32"))
    (prepared,) = prepare(path, precisions=("int8",), inputs="given.npz", calibration="samples.npz")
    assert load(onnx.load(prepared.files.graph.path)).shapes["y"] == (1, 4, 6, 6)
    assert (sampling.unpack(prepared.samples.file.path)[1] == by).all()


def test_a_model_that_computes_with_its_batch_size_is_quantized_at_that_size(prepare):
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["a"]),
        helper.make_node("Shape", ["x"], ["batch"], end=1),
        helper.make_node("Cast", ["batch"], ["count"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Div", ["a", "count"], ["y"]),
    ]
    shape = ["N", 4, 3, 3]
    path = save_model("mean.onnx", nodes, {"x": shape}, {"y": shape}, {"w": np.ones((4, 4, 1, 1), "float32")})
    (prepared,) = prepare(path, precisions=("int8",), batches=(4,))
    (x,) = sampling.unpack(prepared.files.feed.path)
    (y,) = onnxruntime.InferenceSession(prepared.files.graph.path).run(None, {"x": x})
    assert np.abs(y - x.sum(1, keepdims=True) / 4).mean() < 0.02
