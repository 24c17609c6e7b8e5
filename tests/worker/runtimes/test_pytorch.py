import subprocess
import sys
from collections import Counter

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orch_worker.protocol import FaultError
from orch_worker.runtimes import torch_coverage
from tests.worker.runtimes.graphs import assert_right, built_in, feed, load, model, needs_torch

pytestmark = needs_torch

WEIGHTS = {
    **{"w": (4, 2, 3, 3), "b": (4,), "row": (6,), "shift": (6,), "square": (6, 6), "slope": (4, 1, 1)},
    **{
        "zero": 0,
        "last": -1,
        "one": [1],
        "end": [-1],
        "far": [-99],
        "back": [-2],
        "picks01": [[-1, 0], [1, 2]],
        "picks": [[-1, 0], [2, 2]],
    },
    **{"half": 0.5, "unit": 1.0, "two": 2.0, "root": 2**0.5, "small": 1e-5, "scales": [1.0, 1.0, 2.0, 3.0]},
    **{"nought": 0.0, "never": -float("inf")},
    **{"pads": [0, 0, 1, 2, 0, 0, 2, 0], "wider": [3, 1, 1, 1, 1], "keep": [0, -1, 3]},
}
LAYER_NORM = """m = ReduceMean<axes=[{0}]>(x) c = Sub(x, m) p = Pow(c, two) v = ReduceMean<axes=[{0}]>(p)
    e = Add(v, small) s = Sqrt(e) n = Div(c, s) g = Mul(n, row) y = Add(g, shift)"""
GELU = "d = Div(x, {}) e = Erf(d) a = Add(e, unit) m = Mul(x, a) y = Mul(m, half)"
ATTENTION = """k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, k) d = Div(s, two) p = Softmax<axis={}>(d)
    y = MatMul(p, x)"""

# As PyTorch exports a boolean mask.
MASKED = """t = Transpose<perm=[0,1,3,2]>(x) q = Mul(x, half) k = Mul(t, half) s = MatMul(q, k)
    g = MatMul(x, t) c = Less(g, two) m = Where(c, nought, never) a = Add(s, m) p = Softmax<axis=-1>(a)
    n = IsNaN(p) z = Where(n, {}, p) y = MatMul(z, x)"""


def small(body, opset=17, **more):
    return model(body, opset, x=(2, 4, 5, 6), weights=WEIGHTS, **more)


def check(made, folder, **how):
    inputs = feed(made)
    assert_right(load("torch", made, folder, inputs), made, inputs, **how)


def operators(made, folder):
    import torch

    from orch_worker.runtimes.pytorch import graph, patterns, program

    onnx.save(made, folder / "model.onnx")
    inputs, place = [torch.from_numpy(array) for array in feed(made)], program.Placement("cpu")
    nodes = patterns.fused(program.folded(graph.read(folder / "model.onnx"), inputs, place)).nodes
    return Counter(node.op for node in nodes)


@pytest.mark.parametrize(
    "body",
    [
        *(f"y = {op}(x)" for op in ("Abs", "Ceil", "Cos", "Elu", "Exp", "Floor", "HardSigmoid", "HardSwish")),
        *(f"y = {op}(x)" for op in ("LeakyRelu", "LogSoftmax", "Round", "Sign", "Softplus", "Transpose")),
        *(f"y = Reduce{op}<axes=[1,-1], keepdims=0>(x)" for op in ("L2", "Max", "Mean", "Min", "Prod")),
        *(f"y = {op}(x, row)" for op in ("Max", "Min", "Sub", "Sum", "Mod<fmod=1>", "LayerNormalization")),
        *(f'y = Pad<mode="{mode}">(x, pads)' for mode in ("constant", "reflect", "edge")),
        *(f'y = Resize<mode="{mode}">(x, , scales)' for mode in ("nearest", "linear", "cubic")),
        *(f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)' for mode in ("DCR", "CRD")),
        'y = Conv<group=2, strides=[2,2], auto_pad="SAME_LOWER">(x, w, b)',
        'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, w)',
        "y = ConvTranspose<group=2, strides=[2,2], output_shape=[10,12]>(x, w, b)",
        "y = InstanceNormalization(x, b, b)",
        "y = Clip(x, , half)",
        *(f"y = CumSum<exclusive={e}, reverse={r}>(x, last)" for e in (0, 1) for r in (0, 1)),
        *(
            f"r = Round(x) i = {op}<axis=1, select_last_index={last}>(r) y = Cast<to=1>(i)"
            for op in ("ArgMax", "ArgMin")
            for last in (0, 1)
        ),
        *(f"y = GatherND<batch_dims={count}>(x, picks01)" for count in (0, 1)),
        "i = ArgMax<axis=2>(x) y = GatherElements<axis=2>(x, i)",
        "y = MaxPool<kernel_shape=[2,2], storage_order=0>(x)",
        "y = Expand(x, wider)",
        "y = Gather<axis=-1>(x, picks)",
        "y = Gather<axis=2>(x, last)",
        "y = PRelu(x, slope)",
        "y = ReduceSum(x)",
        "y = Reshape(x, keep)",
        "y = Slice(x, end, far, end, back)",
        "y = Trilu<upper=0>(x, last)",
        "y = Identity(x)",
        "p, q = Split<axis=1>(x) y = Sub(p, q)",
        "c = Less(x, half) y = Where(c, x, unit)",
        "i = Cast<to=7>(x) j = Div(i, back) y = Cast<to=1>(j)",
        "f = Flatten<axis=3>(x) y = Gemm<alpha=2.0, beta=0.5, transB=1>(f, square, row)",
        "s = Shape(x) n = Gather(s, last) r = Range(n, zero, last) f = Cast<to=1>(r) y = Mul(x, f)",
        "a = Add(x, x) r = Relu(a) y = Sub(r, a)",
        "a = Add(x, x) v = Identity(a) r = Relu(v) y = Sub(r, a)",
    ],
)
def test_operator_agrees_with_onnxruntime(body, tmp_path):
    check(small(body), tmp_path)


@pytest.mark.parametrize(
    "body",
    ["y = Softmax(x)", "y = Clip<min=0.0>(x)", "y = Unsqueeze<axes=[0,5]>(x)", "y = Resize(x, scales)"],
)
def test_old_opset_keeps_its_meaning(body, tmp_path):
    check(small(body, opset=10), tmp_path)


@settings(max_examples=80, deadline=None)
@given(
    op=st.sampled_from(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]),
    pads=st.lists(st.integers(0, 2), min_size=4, max_size=4),
    stride=st.integers(1, 3),
    first=st.integers(0, 1),
    second=st.integers(0, 1),
)
def test_any_window_agrees_with_onnxruntime(tmp_path_factory, op, pads, stride, first, second):
    own = {
        "Conv": f"group=2, dilations=[1,{1 + first}]>(x, w)",
        "ConvTranspose": f"output_padding=[{min(first, stride - 1)},0], dilations=[1,{1 + second}]>(x, w)",
        "MaxPool": f"ceil_mode={first}>(x)",
        "AveragePool": f"ceil_mode={first}, count_include_pad={second}>(x)",
    }
    body = f"y = {op}<kernel_shape=[3,3], pads={pads}, strides=[{stride},{stride}], {own[op]}"
    check(small(body, opset=19), tmp_path_factory.mktemp("window"))


@pytest.mark.parametrize(
    ("body", "layer", "found"),
    [
        (LAYER_NORM.format(-1), "LayerNormalization", 1),
        (LAYER_NORM.format(1), "LayerNormalization", 0),
        (GELU.format("root"), "Gelu", 1),
        (GELU.format("two"), "Gelu", 0),
        (ATTENTION.format(-1), "torch.attention", 1),
        (ATTENTION.format(2), "torch.attention", 0),
        (MASKED.format("nought"), "torch.attention", 1),
        (MASKED.format("half"), "torch.attention", 0),
        ("m = MatMul(x, square) y = Add(row, m)", "torch.linear", 1),
        ("m = MatMul(x, square) y = Add(slope, m)", "torch.linear", 0),
        ("s = Sigmoid(x) y = Mul(s, x)", "torch.silu", 1),
    ],
)
def test_layer_is_recognised_and_its_lookalike_is_not(body, layer, found, tmp_path):
    assert operators(small(body), tmp_path)[layer] == found
    check(small(body), tmp_path)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_built_in_agrees_with_onnxruntime(name, tmp_path):
    check(built_in(name), tmp_path)


def test_bert_runs_as_the_layers_of_a_pytorch_model(tmp_path):
    counts = operators(built_in("bert"), tmp_path)
    layers = {"torch.linear": 72, "torch.attention": 12, "Gelu": 12, "LayerNormalization": 25}
    assert {name: counts[name] for name in layers} == layers
    assert not counts.keys() & {"Shape", "Constant", "Slice", "MatMul"}


def test_mask_of_the_lowest_float32_gives_no_nan_in_half_precision(tmp_path):
    body = "c = Less(x, half) f = Cast<to=1>(c) m = Mul(f, lowest) a = Add(x, m) y = Softmax(a)"
    made = model(body, x=(2, 64), weights={"half": 0.5, "lowest": -3.4e38})
    inputs = feed(made)
    assert_right(load("torch", made, tmp_path, inputs, precision="fp16"), made, inputs, 1e-2)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("a = Det(x) c = Hardmax(a) y = Det(c)", "lack Det, Hardmax; use --runtimes onnxruntime"),
        ("s = Cast<to=7>(x) y = Reshape(x, s)", "Reshape .the inputs' values decide its shape"),
        ("p, i = MaxPool<kernel_shape=[2,2]>(x) y = Cast<to=1>(i)", "only its first output"),
    ],
)
def test_what_cannot_run_is_named_in_one_line(body, said, tmp_path):
    with pytest.raises(FaultError, match=said) as fault:
        check(small(body), tmp_path)
    assert "\n" not in str(fault.value)


def test_a_controller_knows_the_operators_without_torch():
    from orch_worker.runtimes.pytorch.operators import OPERATORS

    assert {name for name in OPERATORS if not name.startswith("torch.")} == torch_coverage.OPERATORS


def layer(op, rest="", direction="forward", more="", outputs="y, h"):
    sides, rows = 1 + (direction == "bidirectional"), 4 * {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    weights = {"w": (sides, rows, 3), "r": (sides, rows, 4), "b": (sides, 2 * rows), "p": (sides, 12)}
    body = f'{outputs} = {op}<hidden_size=4, direction="{direction}"{more}>(x, w, r{rest})'
    return model(body, outputs=outputs.strip('", '), weights=weights, x=(5, 2, 3), s=(sides, 2, 4))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "rest", "more", "outputs"),
    [
        ("LSTM", ", b, , s", "", "y, h, c"),
        ("LSTM", ", , , , s", "", "y"),
        ("GRU", ", b, , s", ", linear_before_reset=1", "y, h"),
        ("RNN", ", b", "", '"", h'),
    ],
)
def test_recurrent_layer_agrees_with_onnxruntime(op, rest, more, outputs, direction, tmp_path):
    check(layer(op, rest, direction, more, outputs), tmp_path)


def test_an_output_that_is_left_out_is_not_taken_for_an_input_that_is(tmp_path):
    body = '"", h = RNN<hidden_size=3, activations=["Relu"]>(x, w, w) y = RNN<hidden_size=3>(h, w, w)'
    check(model(body, weights={"w": (1, 3, 3)}, x=(5, 2, 3)), tmp_path)


@pytest.mark.parametrize(
    ("op", "rest", "more", "lack"),
    [
        ("GRU", "", "", "GRU without linear_before_reset"),
        ("LSTM", ", b, , , , p", "", "LSTM with peepholes"),
        ("LSTM", "", ", clip=1.0", "LSTM with clip"),
        ("RNN", "", ', activations=["Sigmoid"]', "RNN with other activations"),
    ],
)
def test_a_form_that_torch_has_no_layer_for_is_foreseen_and_refused(op, rest, more, lack, tmp_path):
    with pytest.raises(FaultError, match=f"lack {lack};"):
        check(layer(op, rest, more=more), tmp_path)
    assert torch_coverage.lacking_in(tmp_path / "model.onnx") == [lack]


@pytest.mark.parametrize(
    "body",
    [
        "y = Attention<scale=0.5>(x, x, x)",
        "y = Attention<is_causal=1, q_num_heads=4, kv_num_heads=2>(q, k, k)",
        "y, a, b = Attention<is_causal=1>(x, x, x, , past, past)",
        "y, a, b = Attention<is_causal=1>(x, x, x, mask, past, past)",
        "m = Less(mask, far) y, a, b = Attention<is_causal=1>(x, x, x, m, past, past)",
        "y = RotaryEmbedding<interleaved=1>(x, turn, turn)",
        "y = RotaryEmbedding<num_heads=2, rotary_embedding_dim=4>(q, turn, turn)",
        "y = com.microsoft.MultiHeadAttention<num_heads=4, unidirectional=1>(q, q, q)",
        "y, a, b = com.microsoft.MultiHeadAttention<num_heads=2>(k, k, k, , , , past, past)",
        "y = com.microsoft.SkipSimplifiedLayerNormalization(q, q, row)",
        'n, "", "", t = com.microsoft.SkipSimplifiedLayerNormalization(q, q, row, row) y = Add(n, t)',
    ],
)
def test_operator_of_language_models_agrees_with_onnxruntime(body, tmp_path):
    weights = {"past": (2, 2, 2, 4), "mask": (3, 5), "turn": (2, 3, 2), "row": (16,), "far": 1.0}
    made = model(body, 23, weights=weights, x=(2, 2, 3, 4), q=(2, 3, 16), k=(2, 3, 8))
    check(made, tmp_path)


def test_import_leaves_cuda_alone_so_that_rounds_can_fork():
    code = "import orch_worker.runtimes.pytorch, torch; assert not torch.cuda.is_initialized()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
