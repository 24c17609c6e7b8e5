"""Small models, and ONNX Runtime's CPU provider as their reference."""

import importlib
import importlib.util

import numpy as np
import onnx
import onnxruntime
import pytest

from orch_worker.runtimes import RUNTIMES
from orch_worker.sampling import Setting

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


def model(body, opset=17, outputs="y", weights=None, **inputs):
    """`inputs` and `weights` give the shapes of float32 tensors; `body` is in ONNX's text format."""
    declared = ", ".join(f"float{list(shape)} {name}" for name, shape in inputs.items())
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g ({declared}) => ({outputs}) {{ {body} }}'
    made = onnx.parser.parse_model(text)
    if "com.microsoft." in body:
        made.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    random = np.random.default_rng(1)
    for name, value in (weights or {}).items():
        array = random.standard_normal(value, np.float32) if isinstance(value, tuple) else np.array(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(made)


def feed(made, seed=0):
    random, kinds = np.random.default_rng(seed), [value.type.tensor_type for value in made.graph.input]
    shapes = [[size.dim_value for size in kind.shape.dim] for kind in kinds]
    return [
        random.standard_normal(shape, np.float32) if kind.elem_type == 1 else random.integers(0, 2, shape)
        for kind, shape in zip(kinds, shapes, strict=True)
    ]


def load(runtime, made, folder, inputs, gpu=False, precision="fp32"):
    onnx.save(made, folder / "model.onnx")
    module = importlib.import_module(RUNTIMES[runtime].module)
    return module.load(folder / "model.onnx", inputs, Setting(runtime, 1, gpu, precision, folder))


def assert_right(loaded, made, inputs, tolerance=1e-4):
    session = onnxruntime.InferenceSession(made.SerializeToString(), providers=["CPUExecutionProvider"])
    expected = session.run(None, {value.name: x for value, x in zip(made.graph.input, inputs, strict=True)})
    for _ in range(2):  # a step that wrote over a weight or an input would show the second time
        loaded.run()
        for got, wanted in zip(loaded.copy_out(), expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def built_in(name, batch=1):
    from orchestrator.models.zoo import BUILDERS

    made = BUILDERS[name]()
    for value in (*made.graph.input, *made.graph.output):
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param:
                size.dim_value = batch if size.dim_param == "batch" else 128
    return made


def small_network():
    body = """c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) t = ConvTranspose<strides=[2,2]>(r, u)
        p = GlobalAveragePool(t) y = Flatten(p)"""
    return model(body, x=(2, 8, 9, 9), weights={"w": (16, 8, 3, 3), "u": (16, 8, 3, 3)})
