"""Folding, views, patterns and fusion, seen through the kernels that a build reports."""

import numpy as np
from onnx import TensorProto, helper

from tests.compiler.cases import Cases


def operators(kernels):
    return [kernel.operators for kernel in kernels]


def test_batch_norm_residual_and_relu_join_the_convolution_and_equal_kernels_compile_once(tmp_path):
    c = Cases()
    x = c.image(1, 8, 6, 6)
    for _ in range(3):
        y = c.op("Conv", x, c.weights(8, 8, 3, 3), c.weights(8), pads=[1] * 4)
        y = c.op("BatchNormalization", y, c.weights(8), c.weights(8), c.weights(8), c.random(8) ** 2)
        x = c.op("Relu", c.op("Add", y, x))
    c.expect(c.op("Transpose", x, perm=[0, 2, 3, 1]))
    (kernel,) = c.check(tmp_path)
    assert kernel.operators == ("Conv", "BatchNormalization", "Add", "Relu")
    assert (kernel.calls, kernel.shapes) == (3, "1x8x6x6, 8x8x3x3 -> 1x8x6x6")
    assert kernel.flops == 8 * 36 * (2 * 8 * 9 + 3)


def test_only_zero_padding_joins_the_convolution(tmp_path):
    c = Cases()
    for fill in ("", 0.0, 1.0):
        padded = c.op("Pad", c.input(1, 9, 6, 7), [0, 0, 1, 0, 0, 0, 3, 4], fill)
        c.expect(c.op("Conv", padded, c.weights(5, 9, 3, 3), strides=[2, 2], pads=[0, 1, 1, 0]))
    calls = {kernel.operators: kernel.calls for kernel in c.check(tmp_path)}
    assert (calls["Pad", "Conv"], calls["Pad",], calls["Conv",]) == (2, 1, 1)


def test_a_value_that_is_also_read_elsewhere_is_not_fused_away(tmp_path):
    c = Cases()
    y = c.op("Conv", c.input(1, 3, 5, 5), c.weights(4, 3, 2, 2))
    scaled = c.op("Mul", y, c.weights(4, 1, 1))
    active = c.op("Relu", scaled)
    c.expect(y, c.op("Add", active, c.op("Softmax", active)), c.op("Mul", scaled, c.op("Sigmoid", scaled)))
    assert ("Conv",) in operators(c.check(tmp_path))


def test_an_exported_transformer_layer_needs_no_copies(tmp_path):
    c = Cases(opset=13)
    x = c.input(2, 11, 48)
    size = c.op("Concat", c.op("Slice", c.op("Shape", x), [0], [2]), [3, -1], axis=0)

    def heads(perm):
        return c.op("Transpose", c.op("Reshape", c.op("MatMul", x, c.weights(48, 48)), size), perm=perm)

    scores = c.op("Div", c.op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 48.0)
    mixed = c.op("MatMul", c.op("Softmax", c.op("Add", scores, c.input(2, 1, 1, 11))), heads([0, 2, 1, 3]))
    y = c.op("Reshape", c.op("Transpose", mixed, perm=[0, 2, 1, 3]), c.op("Shape", x))
    y = c.op("MatMul", y, c.op("Transpose", c.weights(48, 48)))
    y = c.op("Mul", c.op("Mul", y, c.op("Add", c.op("Erf", c.op("Div", y, 2**0.5)), 1.0)), 0.5)
    centred = c.op("Sub", y, c.op("ReduceMean", y, axes=[-1]))
    variance = c.op("ReduceMean", c.op("Pow", centred, 2.0), axes=[-1])
    c.expect(c.op("Mul", c.op("Div", centred, c.op("Sqrt", c.op("Add", variance, 1e-5))), c.weights(48)))
    assert operators(c.check(tmp_path)) == [
        ("MatMul",),
        ("MatMul", "Div", "Add"),
        ("Softmax",),
        ("MatMul",),
        ("MatMul", "Div", "Erf", "Add", "Mul", "Mul"),
        ("ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div", "Mul"),
    ]


def test_views_read_the_right_elements(tmp_path):
    c = Cases(opset=23)
    x = c.image(2, 12, 5, 7)
    c.expect(
        c.op("Slice", x, [-1, 1, 100], [-100, 99, 0], [1, 2, 3], [-2, 3, -1]),
        *c.op("Split", x, [5, 7], axis=1, outputs=2),
        c.op("Gather", x, -2, axis=2),
        c.op("Flatten", x),
        c.op("Resize", x, "", "", [2, 12, 15, 14]),
        c.op(
            "Resize",
            x,
            "",
            np.float32([1, 1, 2, 3]),
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
        c.op("RMSNormalization", x, c.weights(5, 7), axis=2),
        c.op("Relu", c.op("Expand", c.input(3, 1), [2, 3, 4])),
        c.op("DepthToSpace", x, blocksize=2),
        c.op("DepthToSpace", x, blocksize=2, mode="CRD"),
        c.op("Squeeze", c.op("Unsqueeze", c.op("Dropout", x), [0, 3]), [0]),
        c.op("GroupNormalization", x, c.weights(12), c.weights(12), num_groups=3),
        c.op("Softmax", c.op("Expand", c.input(3, 1), [3, 9])),
        c.op("Conv", c.op("Slice", x, [2], [11], [1]), c.weights(5, 9, 2, 2), pads=[1] * 4),
    )
    assert {kernel.origin for kernel in c.check(tmp_path)} == {"ruled"}


def test_outputs_may_be_inputs_constants_and_shapes(tmp_path):
    c = Cases()
    x, flags = c.input(2, 3), c.given(np.array([True, False]))
    c.expect(x, c.op("Identity", x), c.op("Shape", x), c.op("Neg", c.weights(3)), c.op("Size", x))
    c.expect(c.op("Unsqueeze", flags, [0]))
    assert c.check(tmp_path) == ()


def test_operators_without_a_rule_go_through_tvm_and_are_counted_honestly(tmp_path):
    c = Cases()
    x = c.op("Conv", c.input(1, 3, 40, 41), c.weights(8, 3, 3, 3))
    larger = c.op("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode="linear")
    c.expect(
        c.op("Conv", c.op("Pad", larger, [0, 0, 1, 2, 0, 0, 3, 0], mode="reflect"), c.weights(4, 8, 1, 1)),
        c.op("Where", c.op("Greater", x, 0.0), x, c.op("Sin", x)),
        c.op("ArgMax", x, axis=1),
        c.op("Conv", c.input(1, 4, 9, 9, 9), c.weights(4, 4, 2, 2, 2)),
        c.op("Conv", x, c.input(2, 8, 3, 3)),
        *c.op("TopK", c.input(3, 9), [2], outputs=2),
        c.op("CumSum", c.input(3, 9), 1),
        c.op("Add", c.given(np.arange(5)), 3),
        c.op("Relu", c.op("Cast", c.given(np.arange(-2, 3)), to=TensorProto.FLOAT)),
    )
    origins = {(kernel.operators, kernel.origin) for kernel in c.check(tmp_path)}
    assert origins >= {(("Sin",), "ruled"), (("ArgMax",), "unscheduled"), (("Conv",), "unscheduled")}


def test_shapes_that_depend_on_data_work(tmp_path):
    c = Cases()
    x = c.op("Relu", c.input(4, 5))
    c.expect(c.op("NonZero", x), c.op("Sigmoid", x))
    c.check(tmp_path)


def test_branches_work_on_a_constant_or_a_computed_condition(tmp_path):
    c = Cases()
    x = c.op("Transpose", c.op("Relu", c.input(4, 5)))

    def branch(kind, name):
        out = helper.make_tensor_value_info(name, TensorProto.FLOAT, [5, 4])
        return helper.make_graph([helper.make_node(kind, [x], [name])], name, [], [out])

    for i, condition in enumerate([c.constant(False), c.given(True), c.given(False)]):
        y = c.op("If", condition, then_branch=branch("Neg", f"a{i}"), else_branch=branch("Exp", f"b{i}"))
        c.expect(c.op("Softmax", y))
    c.check(tmp_path)
