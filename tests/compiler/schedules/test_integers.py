"""Quantized models: every integer product is exact, on each kind of CPU and GPU.

Scales are powers of two, so ONNX Runtime's float operators give exactly the right values.
"""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from orch_worker.hardware import nvrtc
from orchestrator.compiler import build
from orchestrator.compiler.schedules import cpu
from orchestrator.compiler.schedules.cpu.machine import BASELINE
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target.targets import from_config
from tests.compiler.cases import TARGETS, Cases, can_run, rules
from tests.compiler.schedules.emulator import emulate
from tests.compiler.schedules.test_cpu import geometry
from tests.compiler.schedules.test_cuda import card, needs_gcc
from tests.compiler.schedules.test_spaces import draw_candidates

MICROSOFT = "com.microsoft"
VNNI = [
    pytest.param("llvm -mcpu=x86-64-v4 -mattr=+avx512vnni", id="vnni", marks=can_run("avx512_vnni")),
    pytest.param("llvm -mcpu=x86-64-v3 -mattr=+avxvnni", id="avx-vnni", marks=can_run("avx_vnni")),
]


def integers(c, dtype, *shape, reach=256):
    low = np.iinfo(dtype).min + (256 - reach) // 2
    return c.rng.integers(low, low + reach, shape).astype(dtype)


def grid(c, scale):
    """A scale and a zero point, which is at an end, in the middle or anywhere."""
    dtype = np.dtype(c.pick("int8", "uint8"))
    return scale, np.array(np.iinfo(dtype).min + c.pick(0, 128, c.integer(1, 255)), dtype)


def rounded(c, x, scale=2**-5):
    parameters = grid(c, scale)
    return c.op("DequantizeLinear", c.op("QuantizeLinear", x, *parameters), *parameters)


def weights(c, *shape, axis=0):
    scales = c.pick(2**-7, np.exp2(c.rng.integers(-9, -6, shape[axis])).astype("float32"))
    return c.op("DequantizeLinear", integers(c, "int8", *shape, reach=c.pick(128, 256)), scales, axis=axis)


def convolutions(c):
    for groups, channels, filters in [(1, 3, 23), (1, 9, 1), (1, 32, 70), (3, 4, 5), (7, 1, 1), (20, 1, 1)]:
        window, sizes = geometry(c, c.pick(1, 2, 2))
        x = rounded(c, c.pick(c.input, c.image)(c.integer(1, 2), groups * channels, *sizes))
        w = weights(c, groups * filters, channels, *window["kernel_shape"])
        y = c.op(
            "Conv", x, w, integers(c, "int8", groups * filters).astype("float32") / 8, group=groups, **window
        )
        c.expect(c.pick(y, rounded(c, y, 0.25)), note=f"{groups=} {channels=} {filters=} {sizes=} {window}")


def products(c):
    for m, k, n in [(1, 13, 3), (29, 64, 50), (7, 300, 17)]:
        c.expect(
            c.op("MatMul", rounded(c, c.input(2, m, k)), weights(c, k, n, axis=1)), note=f"{m=} {k=} {n=}"
        )
    x = rounded(c, c.op("Transpose", c.input(24, 5)))
    c.expect(
        c.op("Gemm", x, weights(c, 19, 24), np.arange(19, dtype="float32"), transB=1, alpha=0.5, beta=2.0)
    )


def residual_block(c):
    x = rounded(c, c.image(1, 16, 9, 7))
    y = rounded(c, c.op("Relu", c.op("Conv", x, weights(c, 8, 16, 1, 1))))
    y = rounded(c, c.op("Conv", y, weights(c, 16, 8, 3, 3), pads=[1] * 4), 0.125)
    y = c.op("QuantizeLinear", c.op("Add", y, x), *grid(c, 0.25))
    c.expect(c.op("Transpose", y, perm=[0, 2, 3, 1]))


def wide_layers(c):
    """Sizes that Hopper's copy engine can fetch: a first layer, a residual block, and a deep product."""
    x = rounded(c, c.input(2, 3, 29, 34))
    x = c.op("Conv", x, weights(c, 48, 3, 7, 7), pads=[3] * 4, strides=[2, 2])
    same = grid(c, 0.25)
    x = c.op("DequantizeLinear", c.op("QuantizeLinear", x, *same), *same)
    x = c.op("QuantizeLinear", c.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4), *same)
    x = c.op("DequantizeLinear", x, *same)
    y = rounded(c, c.op("Conv", x, weights(c, 80, 48, 3, 3), pads=[1] * 4), 4.0)
    c.expect(rounded(c, c.op("Add", rounded(c, c.op("Conv", y, weights(c, 48, 80, 1, 1)), 16.0), x), 16.0))
    c.expect(c.op("Conv", x, weights(c, 20, 48, 1, 1), strides=[2, 2]))
    c.expect(c.op("MatMul", rounded(c, c.input(70, 1024)), weights(c, 1024, 132, axis=1)))


def operators(c):
    """The QOperator and dynamic forms. Weights have seven bits, as ONNX Runtime's kernels may saturate."""
    given, made = (2**-5, np.uint8(120)), (0.25, np.uint8(128))
    x = c.op("MaxPool", c.given(integers(c, "uint8", 1, 8, 12, 10)), kernel_shape=[2, 2])
    w = integers(c, "int8", 12, 8, 3, 3, reach=128), np.full(12, 2**-6, "float32"), np.zeros(12, "int8")
    y = c.op("QLinearConv", x, *given, *w, *made, np.arange(12, dtype="int32") * 99, pads=[1] * 4)
    y = c.op("QLinearAdd", y, *made, y, *made, *made, domain=MICROSOFT)
    y = c.op("QLinearConcat", *made, y, *made, x, *made, axis=1, domain=MICROSOFT)
    w = integers(c, "int8", 9, 5, reach=128), 2**-8, np.int8(0)
    c.expect(c.op("QLinearMatMul", y, *made, *w, *made))
    c.expect(
        c.op("QGemm", c.op("Reshape", y, [-1, 9]), *made, *w, np.arange(5, dtype="int32"), domain=MICROSOFT)
    )

    values = np.clip(c.random(2, 6, 5, 9), -2, 1.984375)  # so that the scale is 1/64
    q, scale, zero = c.op("DynamicQuantizeLinear", c.given(values), outputs=3)
    sums = c.op("MatMulInteger", q, integers(c, "int8", 9, 21, reach=128), zero)
    c.expect(c.op("Mul", c.op("Cast", sums, to=1), scale))
    c.expect(c.op("ConvInteger", q, integers(c, "uint8", 4, 6, 2, 2), zero, np.uint8(128), pads=[1] * 4))
    rows = c.op("Gather", integers(c, "uint8", 30, 11), c.given(np.array([[3, 29]])))
    c.expect(c.op("DequantizeLinear", rows, *given))


def unsigned_weights(c):
    """Less their zero points, they fit no byte."""

    def unsigned(*shape, axis=0):
        zeros = integers(c, "uint8", shape[axis])
        scales = np.full(zeros.shape, 2**-8, "float32")
        return c.op("DequantizeLinear", integers(c, "uint8", *shape), scales, zeros, axis=axis)

    c.expect(
        c.op("Conv", rounded(c, c.input(2, 3, 9, 8)), unsigned(8, 3, 3, 3), pads=[1] * 4, strides=[2, 2])
    )
    c.expect(c.op("MatMul", rounded(c, c.input(2, 5, 48)), unsigned(48, 12, axis=1)))
    c.expect(c.op("Gemm", rounded(c, c.input(5, 30)), unsigned(7, 30), transB=1))


def every_family(c):
    for family in (convolutions, products, residual_block, wide_layers, operators, unsigned_weights):
        family(c)
    return c


def check(c, folder, target="llvm"):
    kernels = every_family(c).check(folder, target, tolerance=0)
    assert rules(kernels) >= {"int8_conv", "int8_matmul", "int8_depthwise"}
    assert rules(kernels).isdisjoint({"conv", "matmul", "depthwise", "winograd"})


@pytest.mark.parametrize("target", [*TARGETS, *VNNI])
def test_on_this_cpu(target, tmp_path):
    check(Cases(seed=list(target.encode())), tmp_path, target)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_any_candidate_with_the_bytes_of_vnni_and_of_arm(dtype, tmp_path, monkeypatch):
    machine = replace(BASELINE, dots=((dtype, "portable", 4), ("int16", "portable", 4)))
    monkeypatch.setitem(build.BACKENDS, "llvm", replace(cpu.BACKEND, machine=lambda *_: machine))
    draw_candidates(monkeypatch, c := Cases(seed=list(dtype.encode())))
    check(c, tmp_path)


@needs_gcc
@pytest.mark.parametrize("arch", [61, 75])
def test_any_candidate_on_an_emulated_card(arch, tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, Machine.named(f"sm_{arch}"))
    joined = replace(build.BACKENDS["llvm"], thin_rows=lambda _: 1 + (arch > 61))  # as Hopper does
    monkeypatch.setitem(build.BACKENDS, "llvm", joined)
    draw_candidates(monkeypatch, c := Cases(seed=arch))
    check(c, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("arch", [None, 61, 75, 80])
def test_on_a_card(arch, tmp_path):
    if arch and (int(card().rpartition("_")[2]) < arch or not (nvrtc.version() or "").startswith("12.")):
        pytest.skip("needs a card that is as new as this PTX, and the extra `cuda`")
    check(Cases(seed=arch or 0), tmp_path, f"cuda -arch=compute_{arch}" if arch else card())


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_any_candidate_on_a_card(seed, tmp_path, monkeypatch):
    draw_candidates(monkeypatch, c := Cases(seed=seed))
    wide_layers(c)
    c.check(tmp_path, card(), tolerance=0)


def test_a_residual_block_needs_no_kernel_for_its_requantization(tmp_path):
    residual_block(c := Cases())
    kernels = c.check(tmp_path, tolerance=0)
    assert [kernel.name for kernel in kernels] == ["elementwise_0", "int8_matmul_1", "int8_conv_2"]


@pytest.mark.parametrize("target", TARGETS[:2])
def test_winograd_is_exact_at_the_ends_of_the_range(target, tmp_path):
    c, expected = Cases(), []
    for channels, side, reach in [(34, 21, 255), (112, 22, 127), (300, 9, 255)]:
        x, w = (c.rng.integers(0, 2, shape) for shape in [(1, channels, side, side), (40, channels, 3, 3)])
        x[..., :6, :], w[0], w[1] = 1, 0, 1
        x, w = x * 255, w * reach
        c.expect(c.op("ConvInteger", c.given(x.astype("uint8")), w.astype("uint8")))
        patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
        expected.append(np.einsum("ncyxij,fcij->nfyx", patches, w, optimize=True).astype("float32"))
    kernels, results = c.run(tmp_path, target)
    assert sum(kernel.name.startswith("int8_winograd") for kernel in kernels) == 3
    assert all(map(np.array_equal, results, expected))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v4 -mattr=+avx512vnni", r"\svpdpbusd.*zmm"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v3 -mattr=+avxvnni", r"\{vex\} vpdpbusd.*ymm"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v4", r"vpmaddubsw.*zmm"),
    ],
)
def test_each_x86_gets_its_own_instruction(target, instruction, tmp_path):
    c = Cases()
    for reach in (128, 256):
        c.expect(
            c.op(
                "MatMulInteger",
                c.given(integers(c, "uint8", 9, 32)),
                integers(c, "int8", 32, 64, reach=reach),
            )
        )
    build.build(c.save(tmp_path / "model.onnx"), from_config(target), "default", out := tmp_path / "model.so")
    assert re.search(
        instruction, subprocess.run(["objdump", "-d", out], capture_output=True, text=True).stdout
    )


@pytest.mark.skipif(not (nvrtc.version() or "").startswith("12."), reason="needs the extra `cuda`")
@pytest.mark.parametrize(("arch", "instruction"), [(61, b"dp4a"), (75, b"m8n8k16"), (80, b"m16n8k32")])
def test_each_card_gets_its_own_instruction(arch, instruction, tmp_path):
    residual_block(c := Cases())
    target = from_config(f"cuda -arch=compute_{arch}")
    build.build(c.save(tmp_path / "model.onnx"), target, "default", out := tmp_path / "model.so")
    assert instruction in out.read_bytes()


@pytest.mark.skipif(not nvrtc.version(), reason="needs the extra `cuda`")
def test_hopper_multiplies_bytes_in_warpgroups(tmp_path):
    wide_layers(c := Cases())
    target = from_config("cuda -arch=sm_90")
    kernels = build.build(c.save(tmp_path / "model.onnx"), target, "default", tmp_path / "model.so")
    assert "int8_warpgroup" in rules(kernels) and rules(kernels).isdisjoint({"int8_conv", "int8_matmul"})
