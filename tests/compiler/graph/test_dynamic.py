"""Shapes that depend on the data: one build must agree with ONNX Runtime on inputs that give other shapes."""

import numpy as np
import onnx
import onnx.parser
import pytest
import tvm

from orchestrator.compiler.build import build
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target.targets import from_config
from orchestrator.errors import BuildError
from tests.compiler.cases import Cases, rules
from tests.compiler.schedules.emulator import emulate
from tests.compiler.schedules.test_cuda import card, needs_gcc
from tests.compiler.test_cuda_build import needs_nvrtc

END = 2**63 - 1
SHIFTS = (0, -9, 9, -1.2, 0.7)  # of the inputs, so that a threshold keeps some, none, all, and other shares


def above(c, x, level=0.0):
    return c.op("Transpose", c.op("NonZero", c.op("Greater", x, level)))


def some_rows(c, count=7, width=4):
    return c.op("GatherND", c.input(count, width), above(c, c.input(count)))


def size(c, x, axis=0):
    return c.op("Gather", c.op("Shape", x), [axis])


def picks(c):
    for count, classes, limit, centered in ((37, 3, 5, 0), (300, 1, END, 1)):
        boxes, scores = c.input(2, count, 4), c.op("Round", c.op("Mul", c.input(2, classes, count), 4.0))
        boxes = c.op("Abs", boxes) if centered else boxes
        c.expect(c.op("NonMaxSuppression", boxes, scores, [limit], 0.3, 0.5, center_point_box=centered))
    corners = c.op("Mul", c.input(1, 2100, 2), 3.0)  # so that hundreds are kept
    boxes = c.op("Concat", corners, c.op("Add", corners, 1.0), axis=2)
    c.expect(c.op("NonMaxSuppression", boxes, c.input(1, 1, 2100), [END], 0.4, -0.5))
    c.expect(c.op("NonZero", c.op("Relu", c.input(3, 1, 700))))
    rows = c.op("Round", some_rows(c, 40, 3))
    k = c.op("Min", size(c, rows), [9])
    c.expect(
        *c.op("TopK", c.op("Concat", rows, c.input(1, 3), axis=0), c.op("Add", k, [1]), axis=0, outputs=2)
    )
    c.expect(*c.op("TopK", c.op("Round", c.input(2, 150)), [150], largest=0, outputs=2))


def selections(c):
    x = c.op("Round", c.input(9, 2))
    c.expect(c.op("Compress", x, c.op("Greater", c.input(7), 0.0), axis=0))
    c.expect(c.op("Compress", x, c.op("Greater", c.input(18), 0.0)))
    c.expect(*c.op("Unique", x, axis=0, sorted=0, outputs=4))
    c.expect(*c.op("Unique", c.op("Cast", c.op("Concat", x, some_rows(c, 5, 2), axis=0), to=7), outputs=4))


def moves(c):
    a, b, ones = some_rows(c), some_rows(c, 5), np.ones((2, 4), np.float32)
    both = c.op("Concat", a, ones, b, axis=0)
    c.expect(both, c.op("Reshape", c.op("Transpose", both), [2, -1]), c.op("Tile", a, [2, 2]))
    c.expect(c.op("Gather", both, [-1, 0]), c.op("Flatten", c.op("Unsqueeze", a, [0]), axis=2))
    for start, end, step in ((1, END, 2), (-3, -1, 1), (-1, -END, -2), (5, 1, -1)):
        c.expect(c.op("Slice", both, [start], [end], [0], [step]))
    c.expect(c.op("Slice", c.input(9), size(c, b), c.op("Add", size(c, a), [2])))
    c.expect(*c.op("Split", both, c.op("Concat", size(c, a), [2], size(c, b), axis=0), outputs=3))
    padded = c.op("Pad", a, c.op("Concat", [1, 0], c.op("Sub", [8], size(c, a)), [0], axis=0), 7.0)
    c.expect(c.op("Reshape", padded, [9, 4]), c.op("Pad", both, [-1, 1, 2, 0], mode="edge"))
    c.expect(c.op("ConstantOfShape", c.op("Shape", b)), c.op("Size", both))
    c.expect(c.op("Expand", c.input(3, 1), size(c, a)))
    c.expect(c.op("Range", np.int64(1), c.op("Squeeze", size(c, both)), np.int64(2)))
    order = c.op("TopK", both, [2], axis=0, outputs=2)[1]
    c.expect(c.op("ScatterElements", both, order, ones), c.op("GatherElements", both, order))
    c.expect(c.op("ScatterElements", c.input(9, 1), rows := above(c, c.input(9)), c.op("Cast", rows, to=1)))
    places = above(c, x := c.input(3, 4))
    c.expect(c.op("ScatterND", x, places, c.op("Sqrt", c.op("GatherND", x, places))))


def formulas(c):
    a = c.op("Concat", some_rows(c), c.input(1, 4), axis=0)
    c.expect(*(c.op(kind, a, axes=[0]) for kind in ("ReduceMean", "ReduceMax", "ReduceProd")))
    c.expect(c.op("ArgMin", a), c.op("Softmax", a, axis=0), c.op("CumSum", a, np.int64(0), reverse=1))
    c.expect(c.op("MatMul", a, t := c.op("Transpose", a)), c.op("MatMul", t, a))
    c.expect(c.op("LayerNormalization", c.op("Gemm", a, c.random(4, 6)), c.random(6)))
    c.expect(c.op("Conv", c.op("Unsqueeze", t, [0]), c.random(5, 4, 3), pads=[1, 1], strides=[2]))
    c.expect(c.op("Add", a, c.op("Slice", c.input(9, 1), [0], c.op("Min", size(c, a), [1]))))
    c.expect(c.op("DequantizeLinear", c.op("QuantizeLinear", a, 0.125, np.int8(3)), 0.125, np.int8(3)))
    c.expect(c.op("Div", [100], c.op("NonZero", c.op("Pad", c.op("Relu", c.input(6)), [1, 0]))))


def branches(c):
    a = some_rows(c)

    def body(text):
        return onnx.parser.parse_graph(text.replace("ROWS", f'"{a}"'))

    nothing = body("empty () => (float[?] y) { y = Constant<value = float[0] {}>() }")
    shares = body("""some () => (float[?] y) {
        zero = Constant<value_int = 0>()  shape = Shape(ROWS)  count = Gather(shape, zero)  all = Size(ROWS)
        width = Div(all, count)  by = Cast<to = 1>(width)  sums = ReduceMax<axes = [1], keepdims = 0>(ROWS)
        y = Div(sums, by) }""")
    c.expect(c.op("If", c.op("Equal", size(c, a), [0]), then_branch=nothing, else_branch=shares))


FAMILIES = (picks, selections, moves, formulas, branches)


def check(families, folder, target="llvm", precision="fp32"):
    c = Cases()
    for family in families:
        family(c)
    kernels = build(c.save(folder / "model.onnx"), from_config(target), "default", folder / "m.so", precision)
    device, first, shapes = tvm.cuda() if target.startswith("cuda") else tvm.cpu(), dict(c.feed), set()
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(folder / "m.so")), device)["main"]
    for shift in SHIFTS:
        c.feed = {name: value + np.float32(shift) for name, value in first.items()}
        results = main(*(tvm.runtime.tensor(value, device) for value in c.feed.values()))
        results = [each.numpy() for each in (results if len(c.outputs) > 1 else [results])]
        c.compare(folder, results, 5e-5)
        shapes.add(tuple(each.shape for each in results))
    assert len(shapes) > 2
    return kernels


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_one_build_is_right_for_every_shape(family, tmp_path):
    check([family], tmp_path)


@needs_gcc
def test_emulated_cuda_kernels_pick_what_onnx_runtime_picks(tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, Machine.named("sm_61"))
    assert "select" in rules(check([picks], tmp_path))


@needs_nvrtc
def test_it_compiles_for_a_card(tmp_path):
    picks(c := Cases())
    kernels = build(
        c.save(tmp_path / "m.onnx"), from_config("cuda -arch=sm_75"), "default", tmp_path / "m.so"
    )
    assert "select" in rules(kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_one_build_is_right_for_every_shape_on_a_card(family, tmp_path):
    check([family], tmp_path, card())


def test_inputs_for_which_a_node_is_not_valid_are_refused(tmp_path):
    c = Cases()
    c.expect(c.op("Gather", above(c, c.given(np.float32([-1, 2]))), [1]))
    with pytest.raises(RuntimeError, match='Gather node "Gather3:0" cannot take the sizes'):
        c.run(tmp_path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda c: c.op("Einsum", some_rows(c), equation="ij->j"),
            'Einsum node "Einsum4:0", as the shape of an',
        ),
        (lambda c: c.op("ConstantOfShape", c.given([3])), "ConstantOfShape node .* has no useful bound"),
    ],
)
def test_a_refusal_names_the_node_and_the_reason(make, message, tmp_path):
    (c := Cases()).expect(make(c))
    with pytest.raises(BuildError, match=message):
        c.run(tmp_path)
