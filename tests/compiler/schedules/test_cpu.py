"""Each rule against ONNX Runtime, on seeded odd shapes, for each vector width."""

import numpy as np
import pytest

from tests.compiler.cases import TARGETS, Cases, rules
from tests.compiler.schedules import cuda_families

pytestmark = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture
def c(target):
    """Each target draws other shapes."""
    return Cases(seed=list(target.encode()), opset=20)


def geometry(c, rank, dilate=True):
    """A window, and the size of an image that it fits."""
    size = [c.integer(1, 4) for _ in range(rank)]
    dilations = [c.pick(1, 1, 2) if dilate else 1 for _ in size]
    window = {
        "kernel_shape": size,
        "strides": [c.pick(1, 1, 2, 3) for _ in size],
        "dilations": dilations,
        "pads": [c.integer(0, extent - 1) for extent in size * 2],
    }
    return window, [extent * step + c.integer(0, 14) for extent, step in zip(size, dilations, strict=True)]


def convolutions(c):
    for _ in range(12):
        window, sizes = geometry(c, c.pick(1, 2, 2))
        groups, channels, filters = c.pick(1, 1, 2, 3), c.pick(1, 3, 9, 20), c.pick(1, 5, 16, 23, 70)
        x = c.pick(c.input, c.image)(c.integer(1, 3), groups * channels, *sizes)
        weights = c.weights(groups * filters, channels, *window["kernel_shape"])
        y = c.op("Conv", x, weights, c.weights(groups * filters), group=groups, **window)
        c.expect(c.op("Relu", y), note=f"{groups=} {channels=} {filters=} {sizes=} {window}")
    for mode in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        c.expect(c.op("Conv", c.input(1, 2, 9, 10), c.weights(4, 2, 4, 3), auto_pad=mode, strides=[2, 2]))
    c.expect(c.op("Conv", c.image(2, 37, 5, 9), c.weights(45, 37, 1, 1)))
    for filters, channels, size, groups in [(32, 16, 1, 1), (24, 16, 3, 1), (16, 1, 3, 16)]:  # long formulas
        y = c.op("Conv", c.image(1, 16, 9, 9), c.weights(filters, channels, size, size), group=groups)
        c.expect(c.op("Add", c.op("Sigmoid", y), c.image(1, filters, 10 - size, 10 - size)))
    c.expect(c.op("Conv", c.image(1, 8, 5, 9), c.weights(9, 8, 1, 1), pads=[1, 0, 0, 2]))
    c.expect(c.op("Conv", c.image(1, 150, 27, 39), c.weights(130, 150, 3, 3), strides=[2, 2], pads=[1] * 4))


def transposed_convolutions(c):
    for _ in range(10):
        window, sizes = geometry(c, c.pick(1, 2, 2))
        groups, channels, filters = c.pick(1, 1, 2), c.pick(1, 3, 17), c.pick(1, 6, 35)
        window["output_padding"] = [c.integer(0, stride - 1) for stride in window["strides"]]
        x = c.input(c.integer(1, 2), groups * channels, *sizes)
        weights = c.weights(groups * channels, filters, *window["kernel_shape"])
        y = c.op("ConvTranspose", x, weights, c.weights(groups * filters), group=groups, **window)
        c.expect(y, note=f"{groups=} {channels=} {filters=} {sizes=} {window}")
    for padding in ({"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [10, 12]}):
        c.expect(c.op("ConvTranspose", c.input(1, 2, 5, 6), c.weights(2, 3, 3, 3), strides=[2, 2], **padding))


def winograd_convolutions(c):
    for batch, channels, filters, height, width, pads in [
        (1, 33, 47, 13, 18, [1, 1, 1, 1]),
        (2, 32, 40, 45, 39, [0, 1, 2, 0]),  # threads take whole blocks
        (1, 250, 261, 5, 6, [1, 1, 1, 1]),  # small patches
        (3, 100, 90, 41, 35, [0, 0, 0, 0]),  # several shared blocks
    ]:
        y = c.op(
            "Conv", c.image(batch, channels, height, width), c.weights(filters, channels, 3, 3), pads=pads
        )
        skip = c.image(batch, filters, height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2)
        c.expect(c.op("Relu", c.op("Add", y, skip)), note=f"{channels=}")


def strided_winograd_convolutions(c):
    for batch, channels, filters, height, width, pads in [
        (1, 70, 90, 55, 46, [1, 1, 1, 1]),
        (2, 130, 140, 27, 28, [0, 0, 1, 1]),  # as TensorFlow pads
        (1, 256, 256, 28, 27, [1, 1, 1, 1]),  # small patches
    ]:
        x, weights = c.image(batch, channels, height, width), c.weights(filters, channels, 3, 3)
        c.expect(c.op("Relu", c.op("Conv", x, weights, pads=pads, strides=[2, 2])), note=f"{channels=}")


def windows(c):
    for _ in range(6):
        (window, sizes), channels = geometry(c, c.pick(1, 2, 2)), c.pick(2, 7, 16, 37)
        weights = c.weights(channels, 1, *window["kernel_shape"])
        y = c.op("Conv", c.input(c.integer(1, 2), channels, *sizes), weights, group=channels, **window)
        c.expect(c.op("Clip", y, 0.0, 2.0), note=f"{channels=} {sizes=} {window}")
    for kind, options in [
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
    ] * 4:
        window, sizes = geometry(c, c.pick(1, 2, 2))
        window.update(options, ceil_mode=c.integer(0, 1))
        c.expect(
            c.op(kind, c.image(c.integer(1, 2), c.pick(1, 5, 33), *sizes), **window),
            note=f"{sizes=} {window}",
        )
    c.expect(c.op("Conv", c.image(1, 20, 40), c.weights(20, 1, 31), group=20, pads=[15, 15]))
    c.expect(c.op("MaxPool", c.image(1, 19, 45, 47), kernel_shape=[13, 13], pads=[6] * 4))


def products(c):
    for _ in range(6):
        m, k, n = c.pick(1, 7, 29), c.pick(1, 13, 64), c.pick(1, 3, 17, 50, 100)
        c.expect(c.op("MatMul", c.input(2, m, k), c.weights(k, n)), note=f"{m=} {k=} {n=}")
        c.expect(c.op("MatMul", c.input(2, 1, m, k), c.input(3, k, n)), note=f"{m=} {k=} {n=}")
    for a, b in [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((45, 300), (300, 401))]:
        c.expect(c.op("MatMul", c.input(*a), c.input(*b)), c.op("MatMul", c.input(*a), c.weights(*b)))
    c.expect(c.op("MatMul", c.weights(4, 9), c.input(2, 9, 21)))
    c.expect(c.op("MatMul", c.input(301, 700), c.weights(700, 333)))
    c.expect(
        c.op("Gemm", c.input(9, 5), c.weights(19, 9), c.weights(19), transA=1, transB=1, alpha=0.5, beta=2.0)
    )
    c.expect(c.op("Gemm", c.input(5, 9), c.input(35, 9), c.input(5, 1), transB=1))


def rows(c):
    for shape, axis in [
        ((3, 1), 1),
        ((2, 7), 1),
        ((5, 131), 1),
        ((2, 9, 37), 1),
        ((70, 3, 45), 0),
        ((9001,), 0),
    ]:
        c.expect(c.op("Softmax", c.op("Mul", c.input(*shape), 30.0), axis=axis), note=str(shape))
    c.expect(c.op("LogSoftmax", c.input(4, 45)), c.op("LogSoftmax", c.image(2, 5, 3, 7), axis=3))
    for kind in ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"):
        for axes in ([c.integer(-4, 3)], [0, 2]):
            x = c.pick(c.input, c.image)(3, 35, 5, 19)
            c.expect(c.op(kind, x, axes, keepdims=c.integer(0, 1)), note=str(axes))
    c.expect(c.op("ReduceMean", c.op("Add", c.input(1000, 1001), 100.0), keepdims=0))
    c.expect(c.op("GlobalAveragePool", c.image(2, 37, 19, 17)), c.op("GlobalMaxPool", c.input(2, 3, 7, 5)))
    c.expect(c.op("LayerNormalization", c.op("Add", c.input(2, 60, 77), 9.0), c.weights(77), c.weights(77)))
    c.expect(c.op("LayerNormalization", c.image(2, 5, 3, 7), c.weights(5, 3, 7), axis=1))
    c.expect(c.op("InstanceNormalization", c.image(2, 19, 5, 7), c.weights(19), c.weights(19)))


def maps(c):
    x = c.input(3, 5, 37)
    for kind in (
        "Abs",
        "Neg",
        "Exp",
        "Erf",
        "Tanh",
        "Sigmoid",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Gelu",
    ):
        c.expect(c.op(kind, x))
    positive = c.op("Add", c.op("Abs", x), 0.5)
    c.expect(*(c.op(kind, positive) for kind in ("Log", "Sqrt", "Reciprocal")))
    c.expect(c.op("Gelu", x, approximate="tanh"), c.op("PRelu", x, c.weights(5, 1)), c.op("Clip", x, "", 0.3))
    c.expect(c.op("Pow", x, 3.0), c.op("Pow", positive, 0.5), c.op("Div", c.input(5, 1), positive))
    c.expect(c.op("Sum", x, c.input(37), c.input(3, 1, 1)), c.op("Min", c.input(4, 1), c.input(1, 21)))
    c.expect(c.op("Sub", c.image(2, 19, 23, 21), c.input(2, 19, 23, 21)), c.op("Mul", c.input(), c.input()))
    c.expect(
        c.op("Tanh", c.op("Concat", c.image(2, 3, 5, 7), c.image(2, 18, 5, 7), c.input(2, 1, 5, 7), axis=1))
    )
    c.expect(*(c.op("Add", c.image(2, n, 7, 9), c.weights(n, 1, 1)) for n in (3, 5, 13, 170)))
    c.expect(c.op("Concat", x, c.weights(3, 5, 1), x, axis=-1))
    indices = c.given(np.array([[0, -1, 2], [2, 1, -3]]))
    c.expect(*(c.op("Gather", x, indices, axis=axis) for axis in range(3)))
    c.expect(c.op("Gather", c.weights(9, 600), c.given(np.array([8, 0], np.int32))))


FAMILIES = {
    convolutions: {"conv", "matmul"},
    transposed_convolutions: {"conv"},
    winograd_convolutions: {"winograd"},
    strided_winograd_convolutions: {"winograd"},
    windows: {"depthwise", "pool"},
    products: {"matmul"},
    rows: {"softmax", "reduce", "normalize"},
    maps: {"elementwise", "concat", "gather"},
    **{
        family: cuda_families.FAMILIES[family]
        for family in (cuda_families.attentions, cuda_families.logic, cuda_families.volumes)
    },
}


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_rules_agree_with_onnx_runtime(family, c, target, tmp_path):
    family(c)
    kernels = c.check(tmp_path, target)
    assert rules(kernels) >= FAMILIES[family]
    assert {kernel.origin for kernel in kernels} == {"ruled"}


def test_each_shortcut_past_a_transpose_joins_the_product_before_it(c, target, tmp_path):
    x = c.op("Conv", c.image(1, 16, 6, 5), c.weights(16, 16, 1, 1))
    for _ in range(3):  # the blocks of a ConvNeXt
        y = c.op("Conv", x, c.weights(16, 1, 3, 3), group=16, pads=[1] * 4)
        y = c.op("MatMul", c.op("Transpose", y, perm=[0, 2, 3, 1]), c.weights(16, 16))
        x = c.op("Add", x, c.op("Transpose", y, perm=[0, 3, 1, 2]))
    c.expect(c.op("GlobalAveragePool", x))
    adding = [kernel for kernel in c.check(tmp_path, target) if "Add" in kernel.operators]
    assert rules(adding) == {"matmul"} and sum(kernel.calls for kernel in adding) == 3


@pytest.mark.parametrize(("axis", "fused"), [(3, True), (2, False)])
def test_attention_is_found_around_the_flattened_softmax_of_an_upgraded_model(
    axis, fused, c, target, tmp_path
):
    scores = c.op("MatMul", c.input(1, 2, 20, 8), c.input(1, 2, 8, 20))
    weights = c.op("Softmax", c.op("Flatten", scores, axis=axis))
    c.expect(c.op("MatMul", c.op("Reshape", weights, c.op("Shape", scores)), c.input(1, 2, 20, 8)))
    assert rules(c.check(tmp_path, target)) == ({"attention"} if fused else {"matmul", "softmax"})


def test_fast_math_does_not_cancel_the_rounding_in_exp(c, target, tmp_path):
    x = c.input(100)
    c.expect(c.op("Exp", x), c.op("Sigmoid", x))
    c.check(tmp_path, f"{target} -fast-math")


def test_vector_functions_are_accurate_over_their_whole_range(c, target, tmp_path):
    from scipy import special

    sizes = np.geomspace(1e-20, 86, 3000)
    x = np.concatenate([sizes, -sizes, [0, 88.7, 89, 1e30, -1e30, np.inf, -np.inf, np.nan]]).astype(
        np.float32
    )
    functions = {"Exp": np.exp, "Erf": special.erf, "Tanh": np.tanh, "Sigmoid": special.expit}
    functions["Relu"] = lambda values: np.maximum(values, 0)
    name = c.given(x)
    c.expect(*(c.op(kind, name) for kind in functions))
    _, results = c.run(tmp_path, target)
    for (kind, function), result in zip(functions.items(), results, strict=True):
        with np.errstate(over="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(result, expected, rtol=5e-6, atol=1e-37, err_msg=kind)
