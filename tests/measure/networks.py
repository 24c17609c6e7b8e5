"""A small seeded classifier in float and quantized forms."""

from itertools import pairwise

import numpy as np
from onnx import helper
from onnxruntime import quantization

from tests.support import save_model

CHANNELS, SHAPE = (3, 16, 24, 24), (1, 3, 20, 20)


def classifier(path, seed=0):
    rng, nodes, weights = np.random.default_rng(seed), [], {}
    for n, (cin, cout) in enumerate(pairwise(CHANNELS)):
        weights[f"w{n}"] = rng.normal(0, (2 / 9 / cin) ** 0.5, (cout, cin, 3, 3)).astype("float32")
        weights[f"b{n}"] = rng.normal(0, 0.2, cout).astype("float32")
        nodes += [helper.make_node("Conv", [f"x{n}", f"w{n}", f"b{n}"], [f"c{n}"], f"conv{n}", pads=[1] * 4)]
        nodes += [helper.make_node("Relu", [f"c{n}"], [f"x{n + 1}"])]
    weights["head"] = rng.normal(0, 0.1, (24 * 25, 40)).astype("float32")
    nodes += [helper.make_node("AveragePool", ["x3"], ["pooled"], kernel_shape=[4, 4], strides=[4, 4])]
    nodes += [
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("MatMul", ["flat", "head"], ["y"]),
    ]
    return save_model(path, nodes, {"x0": SHAPE}, {"y": [1, 40]}, weights)


def quantized(source, path, form, bits=7):
    """ONNX Runtime's kernels overflow on weights of eight bits without VNNI."""

    class Samples(quantization.CalibrationDataReader):
        left = iter(np.random.default_rng(1).uniform(-1.7, 1.7, (8, *SHAPE)).astype("float32"))

        def get_next(self):
            return next(({"x0": each} for each in self.left), None)

    unsigned = quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=unsigned)
    else:
        form = quantization.QuantFormat[form]
        quantization.quantize_static(
            source,
            path,
            Samples(),
            form,
            activation_type=unsigned,
            reduce_range=bits == 7,
            per_channel=bits == 8,
        )
    return str(path)
