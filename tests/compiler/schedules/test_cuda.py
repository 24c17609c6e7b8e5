"""Each CUDA rule against ONNX Runtime, on seeded odd shapes: on a card, and emulated where there is none."""

import platform
import shutil

import numpy as np
import pytest
import tvm

from orch_worker.hardware import nvrtc
from orchestrator.compiler import build
from orchestrator.compiler.lower.assemble import assemble
from orchestrator.compiler.lower.weights import Weights
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target.targets import from_config
from tests.compiler.cases import Cases, rules
from tests.compiler.schedules import cuda_families
from tests.compiler.schedules import test_cpu as cpu
from tests.compiler.schedules.emulator import emulate
from tests.compiler.test_cuda_build import needs_nvrtc

TOLERANCES = {"fp32": 5e-5, "fp16": 4e-3, "bf16": 3.2e-2, "tf32": 2e-3}
ON_HOPPER = {"warpgroup": {"conv", "matmul"}, "warpgroup_attention": {"attention"}}  # what each stands in for
needs_gcc = pytest.mark.skipif(
    platform.system() != "Linux" or not shutil.which("g++"), reason="the emulator needs g++ on Linux"
)


def layers(c):
    """Kernels that feed each other, so that under fp16 they read and write halves."""

    def conv(x, filters, channels, size, kind="Conv", **options):
        weights = c.random(filters, channels, size, size) / np.float32(size * channels**0.5)
        return c.op(kind, x, weights, pads=[size // 2] * 4, **options)

    x = c.op("Relu", conv(c.input(2, 3, 21, 19), 24, 3, 3))
    x = c.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = c.op("Add", x, conv(conv(conv(x, 72, 24, 1), 72, 1, 3, group=72), 24, 72, 3))
    x = c.op("Concat", x, conv(x, 16, 24, 1), axis=1)
    c.expect(conv(conv(conv(x, 40, 16, 3, "ConvTranspose", strides=[2, 2]), 10, 8, 3, group=2), 7, 10, 1))
    c.expect(c.op("GlobalAveragePool", x))

    tokens = c.op("LayerNormalization", c.input(2, 19, 48), c.weights(48))

    def heads(*order):
        split = c.op("Reshape", c.op("MatMul", tokens, c.random(48, 48) / 12), [2, 19, 3, 16])
        return c.op("Transpose", split, perm=order)

    query, key, value = heads(0, 2, 1, 3), heads(0, 2, 3, 1), heads(0, 2, 1, 3)
    mask = np.zeros((2, 1, 1, 19), np.float32)
    mask[0, ..., 11:] = mask[1] = np.finfo(np.float32).min  # which no half can hold
    shares = c.op("Softmax", c.op("Add", c.op("MatMul", query, key), c.given(mask)))
    c.expect(c.op("MatMul", shares, value))


FAMILIES = {
    **cpu.FAMILIES,
    **cuda_families.FAMILIES,
    layers: {"conv", "matmul", "depthwise", "pool", "concat", "attention", "normalize"},
}
del FAMILIES[cpu.winograd_convolutions], FAMILIES[cpu.strided_winograd_convolutions]
FOR_WARPGROUPS = [
    (cuda_families.half_products, "fp16", "warpgroup"),
    (cuda_families.half_products, "tf32", "warpgroup"),
    (cuda_families.half_products, "bf16", "warpgroup"),
    (cuda_families.half_attentions, "fp16", "warpgroup_attention"),
    (cuda_families.half_attentions, "bf16", "warpgroup_attention"),
]
every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)


def card():
    return f"cuda -arch=sm_{tvm.cuda().compute_version.replace('.', '')}"


@needs_gcc
@every_family
def test_emulated_rules_agree_with_onnx_runtime(family, tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, Machine.named("sm_61"))
    family(c := Cases(seed=61, opset=20))
    kernels = c.check(tmp_path)
    assert rules(kernels) >= FAMILIES[family]
    assert {kernel.origin for kernel in kernels} == {"ruled"}


@pytest.mark.gpu
@every_family
@pytest.mark.parametrize("precision", TOLERANCES)
def test_rules_agree_with_onnx_runtime(family, precision, tmp_path):
    family(c := Cases(seed=list(precision.encode()), opset=20))
    kernels = c.check(tmp_path, card(), precision=precision, tolerance=TOLERANCES[precision])
    used = rules(kernels)
    assert used.union(*(ON_HOPPER.get(rule, ()) for rule in used)) >= FAMILIES[family]


@pytest.mark.gpu
@pytest.mark.parametrize(("arch", "precision"), [(61, "fp32"), (61, "fp16"), (75, "fp16"), (80, "fp16")])
def test_attention_for_older_cards_is_right_as_ptx(arch, precision, tmp_path):
    if int(card().rpartition("_")[2]) < arch:
        pytest.skip("the card is older than this PTX")
    if arch < 75 and not (nvrtc.version() or "").startswith("12."):
        pytest.skip("needs the extra `cuda`")
    cuda_families.attentions(c := Cases(seed=arch, opset=20))
    kernels = c.check(tmp_path, f"cuda -arch=compute_{arch}", "default", precision, TOLERANCES[precision])
    assert "attention" in rules(kernels) and "softmax" not in rules(kernels)


@pytest.mark.gpu
@pytest.mark.parametrize(("family", "precision", "rule"), FOR_WARPGROUPS)
def test_hopper_uses_its_warpgroups(family, precision, rule, tmp_path):
    family(c := Cases(opset=20))
    kernels = c.check(tmp_path, card(), precision=precision, tolerance=TOLERANCES[precision])
    assert (rule in rules(kernels)) == card().endswith("sm_90")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_amperes_kernels_are_right_as_ptx(precision, tmp_path):
    layers(c := Cases(opset=20))
    c.check(tmp_path, "cuda -arch=compute_80", "default", precision, TOLERANCES[precision])


@pytest.mark.gpu
def test_bf16_holds_what_fp16_cannot(tmp_path):
    c = Cases()
    y = c.op("MatMul", c.input(64, 64), c.random(64, 64) * np.float32(1e6))
    c.expect(c.op("MatMul", c.op("Relu", y), c.random(64, 64) * np.float32(1e-9)))
    c.check(tmp_path, card(), precision="bf16", tolerance=TOLERANCES["bf16"])


@pytest.mark.gpu
@pytest.mark.parametrize("target", [None, "cuda -arch=compute_80"])
def test_tf32_rounds_both_sides_so_that_errors_do_not_add_up(target, tmp_path):
    c = Cases()
    x, weights = np.abs(c.random(64, 1024)), np.abs(c.random(1024, 64))
    c.expect(c.op("MatMul", c.given(x), weights))
    (result,) = c.run(tmp_path, target or card(), precision="tf32")[1]
    assert np.mean(result / (x.astype(float) @ weights)) == pytest.approx(1, abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("schedule", ["default", "stock"])
def test_operators_without_a_rule_are_right(schedule, tmp_path):
    c = Cases()
    x = c.op("Conv", c.input(1, 3, 5, 6, 7), c.input(4, 3, 2, 2, 2), auto_pad="SAME_UPPER")
    c.expect(c.op("Softplus", c.op("Relu", x)), c.op("ArgMax", x, axis=1), c.op("CumSum", x, np.int64(2)))
    c.expect(c.op("Pad", c.op("Tanh", c.input(2, 9)), [0, 1, 0, 2], mode="reflect"))
    c.check(tmp_path, card(), schedule)


def beyond_dlight(c):
    """Kernels that come with threads for only some of their work, or that dlight cannot schedule rightly."""
    x, places = c.input(5, 3), c.given(np.array([[4, 0, 1]]))
    c.expect(c.op("ScatterElements", x, places, c.input(1, 3)), c.op("ReduceProd", x))
    c.expect(c.op("ScatterND", x, c.op("Transpose", places), c.input(3, 3)))
    c.expect(c.op("CumSum", x, np.int64(0), exclusive=1))
    c.expect(c.op("ScatterElements", c.input(7), c.given(np.arange(50) % 7), c.input(50), reduction="add"))
    regions = c.given(np.float32([[0, 1, 8, 7], [2.5, 2, 4, 9]]))
    c.expect(c.op("RoiAlign", c.input(1, 2, 10, 10), regions, [0, 0], output_height=2, output_width=3))
    c.expect(c.op("Conv", c.input(2, 4, 4), c.input(4, 1, 4), group=4))  # dlight's GEMV gets this wrong


@needs_nvrtc
def test_kernels_beyond_dlight_compile_and_the_slow_ones_say_so(tmp_path):
    beyond_dlight(c := Cases())
    target = from_config("cuda -arch=sm_75")
    kernels = build.build(c.save(tmp_path / "model.onnx"), target, "default", tmp_path / "model.so")
    slow = [kernel.operators for kernel in kernels if kernel.origin == "unscheduled"]
    assert slow == [("ScatterElements",), ("RoiAlign",)]


@pytest.mark.gpu
def test_kernels_beyond_dlight_are_right(tmp_path):
    beyond_dlight(c := Cases())
    c.check(tmp_path, card())


@pytest.mark.gpu
def test_a_replayed_graph_follows_its_inputs(tmp_path):
    c = Cases()
    x = y = c.input(3, 700)
    weights = [c.random(700, 700) / 26 for _ in range(4)]
    for matrix in weights:
        y = c.op("Tanh", c.op("MatMul", y, matrix))
    c.expect(y)
    c.run(tmp_path, card())
    library = tvm.runtime.load_module(str(tmp_path / "model.so"))
    assert "cuda_graph.run_or_capture" in library["as_text"]()
    main = tvm.relax.VirtualMachine(library, tvm.cuda())["main"]
    kept = tvm.runtime.tensor(c.feed[x], tvm.cuda())
    for call in range(5):
        expected = c.random(3, 700)
        result = main(kept.copyfrom(expected) if call % 2 else tvm.runtime.tensor(expected, tvm.cuda()))
        for matrix in weights:
            expected = np.tanh(expected @ matrix)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)


def test_shared_weights_are_packed_again_for_a_result_of_another_type(tmp_path):
    c = Cases()
    x, weights = c.input(512, 256), c.weights(256, 256)
    for _ in range(4):
        x = c.op("Tanh", c.op("MatMul", x, weights))
    c.expect(x)
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_90"}, host="llvm")
    backend, packed = build.backend_of(target), []

    class Recorded(Weights):
        def value(self, array, opaque=False):
            packed.append(array.tobytes())
            return super().value(array, opaque)

    steps = build.planned(build.read(c.save(tmp_path / "m.onnx")), backend, backend.machine(target, "fp16"))
    assemble(*steps, backend, target, "fp16", {}, Recorded())
    # The first product reads floats and the last writes them. The two between share one copy.
    assert len(packed) == len(set(packed)) == 3
