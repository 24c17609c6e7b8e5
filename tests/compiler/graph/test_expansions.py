"""Operators that are expanded into simpler ones, against ONNX Runtime and ONNX's own node tests."""

import numpy as np
import onnx.parser
import pytest

from benchmarks import onnx_nodes
from orchestrator.errors import BuildError
from tests.compiler.cases import Cases
from tests.compiler.schedules.test_cuda import card

MICROSOFT = {"domain": "com.microsoft"}


def recurrent_layers(c):
    def layer(kind, gates, directions, *optional, **attributes):
        sides = (c.random(directions, gates * 5, width) / 2 for width in (4, 5))
        inputs = c.input(3, 2, 4), *sides, c.random(directions, 2 * gates * 5), *optional
        c.expect(
            *c.op(kind, *inputs, hidden_size=5, outputs=2 + (kind == "LSTM"), **attributes),
            note=str(attributes),
        )

    lengths = c.given(np.array([3, 2], np.int32))
    layer(
        "LSTM", 4, 2, lengths, c.input(2, 2, 5), c.input(2, 2, 5), c.random(2, 15), direction="bidirectional"
    )
    layer("LSTM", 4, 1, clip=0.5, input_forget=1)
    layer("GRU", 3, 1, "", c.input(1, 2, 5), linear_before_reset=1)
    layer("GRU", 3, 1, direction="reverse")
    layer("RNN", 1, 2, direction="bidirectional", activations=["Relu", "Tanh"])


def loops(c):
    outer, state, row = c.input(3), "float[3] s", "float[3] r"
    steps = "{ m = Mul(s, OUTER) next = Tanh(m) each = Neg(next) on = Identity(go) }"
    loop = onnx.parser.parse_graph(
        f"body (int64 i, bool go, {state}) => (bool on, float[3] next, float[3] each) {steps}"
    )
    loop.node[0].input[1] = outer
    c.expect(*c.op("Loop", np.array(3), np.array(True), c.input(3), body=loop, outputs=2))
    steps = "{ next = Add(s, r) each = Mul(next, r) }"
    scan = onnx.parser.parse_graph(f"body ({state}, {row}) => (float[3] next, float[3] each) {steps}")
    walk = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    c.expect(*c.op("Scan", c.input(3), c.input(3, 4), body=scan, num_scan_inputs=1, outputs=2, **walk))


def fused_operators(c):
    x, scale = c.input(2, 5, 32), c.random(32)
    c.expect(c.op("FastGelu", x, scale, **MICROSOFT), c.op("BiasGelu", x, scale, **MICROSOFT))
    c.expect(c.op("QuickGelu", x, **MICROSOFT), c.op("FusedMatMul", x, x, transB=1, alpha=0.5, **MICROSOFT))
    c.expect(c.op("SimplifiedLayerNormalization", x, scale))
    for kind, more in (("Skip", 2), ("SkipSimplified", 1)):
        given = x, c.input(2, 5, 32), scale, *(c.random(32) for _ in range(more))
        c.expect(c.op(f"{kind}LayerNormalization", *given, epsilon=1e-5, **MICROSOFT))
    for mask, causal in ((np.array([5, 3]), 0), (np.array([[1, 1, 1, 1, 1], [1, 1, 0, 1, 0]]), 1)):
        given = x, c.random(32, 96) / 6, c.random(96), c.given(mask.astype("int32"))
        c.expect(c.op("Attention", *given, num_heads=2, unidirectional=causal, **MICROSOFT))
    given = x, c.input(2, 3, 32), c.input(2, 3, 32), c.random(96), "", c.input(1, 2, 5, 7)
    past = c.input(2, 2, 4, 16), c.input(2, 2, 4, 16)
    c.expect(*c.op("MultiHeadAttention", *given, *past, num_heads=2, outputs=3, **MICROSOFT))
    tables = [turn(np.outer(np.arange(12), c.random(8))).astype("float32") for turn in (np.cos, np.sin)]
    c.expect(c.op("RotaryEmbedding", x, c.given(np.array([2])), *tables, interleaved=1, **MICROSOFT))
    for tokens, cached in ((3, 0), (1, 6)):
        given = [c.input(1, tokens, width) for width in (96, 32, 32)] + [
            c.input(1, 2, cached, 16) for _ in "kv"
        ]
        given += [np.array([tokens + cached - 1], "int32"), np.array(tokens + cached, "int32"), *tables]
        heads = {"num_heads": 6, "kv_num_heads": 2, "do_rotary": 1}
        c.expect(*c.op("GroupQueryAttention", *given, outputs=3, **heads, **MICROSOFT))


def resizes(c):
    for mode in ("nearest", "linear", "cubic"):
        for mapping in ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"):
            sizes, smooths = (
                [c.integer(3, 20), c.integer(3, 20)],
                mode != "nearest" and mapping == "half_pixel",
            )
            given = {"mode": mode, "coordinate_transformation_mode": mapping, "antialias": int(smooths)}
            given["exclude_outside"] = int(smooths)
            c.expect(
                c.op("Resize", c.input(1, 3, 9, 11), "", "", [1, 3, *sizes], **given), note=f"{sizes} {given}"
            )
    for scale, mapping, rounding in ((0.6, "asymmetric", "floor"), (0.7, "half_pixel", "round_prefer_floor")):
        given = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
        c.expect(c.op("Resize", c.input(1, 1, 60), "", np.float32([1, 1, scale]), **given), note=str(scale))


def einsums(c):
    for equation, *shapes in [
        ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij,...jk", (2, 3, 4), (2, 4, 5)),
        ("abc,cd,de->ea", (2, 3, 4), (4, 5), (5, 6)),
        ("i,j->ji", (3,), (4,)),
    ]:
        c.expect(c.op("Einsum", *(c.input(*shape) for shape in shapes), equation=equation), note=equation)


def patches(c):
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    x = c.op("Round", c.input(2, 4, 6, 7))  # so that maxima tie
    for order in (0, 1):
        c.expect(*c.op("MaxPool", x, kernel_shape=[3, 2], storage_order=order, outputs=2, **window))
    c.expect(c.op("Col2Im", c.input(2, 18, 18), [6, 7], [3, 2], **window))
    given = x, c.random(6, 2, 3, 2), c.input(2, 24, 3, 6), c.random(6), c.input(2, 12, 3, 6)
    c.expect(c.op("DeformConv", *given, group=2, offset_group=2, **window))
    c.expect(c.op("GridSample", x, c.input(2, 3, 5, 2), padding_mode="border"))


@pytest.mark.gpu
@pytest.mark.parametrize("family", [recurrent_layers, patches])
def test_expansions_are_right_on_a_card(family, tmp_path):
    family(c := Cases(opset=19))
    c.check(tmp_path, card())


@pytest.mark.parametrize("family", [recurrent_layers, loops, fused_operators, resizes, einsums])
def test_expansions_agree_with_onnx_runtime(family, tmp_path):
    family(c := Cases(opset=19))
    assert {kernel.origin for kernel in c.check(tmp_path)} == {"ruled"}


def test_operators_on_patches_agree_with_onnx_runtime(tmp_path):
    patches(c := Cases(opset=19))
    c.check(tmp_path)


@pytest.mark.parametrize("target", ["llvm", pytest.param("card", marks=pytest.mark.gpu)])
def test_a_sum_of_no_products_is_zero_and_reads_nothing(target, tmp_path):
    c = Cases()
    c.expect(
        c.op("Gemm", c.input(3, 0), c.input(7, 0), bias := c.input(7), transB=1, beta=2.0),
        c.op("Conv", c.input(1, 0, 5, 5), c.weights(7, 0, 3, 3), bias),
        c.op("ConvTranspose", c.input(2, 0, 5), c.weights(0, 7, 3), bias),
        c.op("Gemm", c.input(0, 3), c.input(0, 7), transA=1),
        c.op("MatMul", c.input(2, 3, 0), c.input(0, 7)),
        c.op("Einsum", c.input(3, 0), c.input(7, 0), equation="ik,jk->ij"),
        c.op("Conv", c.input(1, 0, 5, 5), c.input(3, 0, 3, 3)),
        c.op("MatMulInteger", c.given(np.zeros((3, 0), np.uint8)), np.zeros((0, 7), np.uint8)),
    )
    kernels, outputs = c.run(tmp_path, card() if target == "card" else target)
    wanted = [
        np.tile(2 * c.feed[bias], (3, 1)),
        np.tile(c.feed[bias][:, None, None], (1, 1, 3, 3)),
        np.tile(c.feed[bias][:, None], (2, 1, 7)),
        *map(np.zeros, [(3, 7), (2, 3, 7), (3, 7), (1, 3, 3, 3), (3, 7)]),
    ]
    assert [each.tolist() for each in outputs] == [each.tolist() for each in wanted]
    products = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
    assert not products & {op for kernel in kernels for op in kernel.operators}


def test_a_sample_of_onnxs_node_tests():
    wanted = (
        *(
            "attention_4d_gqa_with_past_and_present",
            "constant_pad_axes",
            "cumprod_1d_reverse_exclusive",
            "dft_axis",
        ),
        *(
            "dynamicquantizelinear",
            "expm1_small_inputs_float32",
            "isinf_negative",
            "log1p_special_values_float32",
        ),
        *(
            "mod_float_edge_cases_fmod_0_float32",
            "negative_pad_wrap",
            "nonmaxsuppression_iou_threshold_boundary",
        ),
        *(
            "onehot_negative_indices",
            "pow_types_float32_int64",
            "reduce_max_empty_set",
            "reshape_negative_dim",
        ),
        *(
            "resize_tf_crop_and_resize",
            "reversesequence_batch",
            "sce_mean_weight_ii",
            "slice_start_out_of_bounds",
        ),
        *("bitcast_float32_to_int32", "dft_irfft", "quantizelinear_blocked_asymmetric", "melweightmatrix"),
        *("det_nd", "scatternd_mean", "dequantizelinear_blocked", "ai_onnx_ml_binarizer"),
        *("stft_with_window", "tensorscatter_circular", "bitshift_left_int32_negative_shift"),
        "unpack_3bit",
    )
    outcomes = {
        case.name: onnx_nodes.outcome(case) for case in onnx_nodes.cases(f"^test_({'|'.join(wanted)})$")
    }
    assert outcomes == {f"test_{name}": ("passed", "") for name in wanted}


@pytest.mark.parametrize(
    ("steps", "kind", "reason"),
    [(1025, "Tanh", "it has more than 1024 steps"), (2, "Affine", "an activation of it has parameters")],
)
def test_a_refusal_names_the_node_and_the_reason(steps, kind, reason, tmp_path):
    c = Cases()
    c.expect(
        c.op(
            "RNN",
            c.input(steps, 1, 2),
            c.random(1, 3, 2),
            c.random(1, 3, 3),
            hidden_size=3,
            activations=[kind],
        )
    )
    with pytest.raises(BuildError, match=f'RNN node "RNN0:0" .* as {reason}'):
        c.run(tmp_path)


def test_forms_that_would_give_other_values_are_refused_by_name():
    found = map(onnx_nodes.outcome, onnx_nodes.cases("_scan_sum$|include_pad_is_1_ceil_mode_is_True$"))
    assert sorted((status, why.split()[3]) for status, why in found) == [
        ("refused", "AveragePool"),
        ("refused", "Scan"),
    ]


def test_log_sum_exp_of_large_and_of_masked_values_is_finite(tmp_path):
    c = Cases(opset=18)
    c.expect(c.op("ReduceLogSumExp", c.given(c.random(2, 8) + np.float32([[1000], [-10000]])), [1]))
    c.check(tmp_path)
