"""Weights that stay in 4, 8 or 16 bits, against ONNX Runtime."""

from dataclasses import replace

import hypothesis
import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

from orchestrator.compiler.build import build
from orchestrator.compiler.schedules import BACKENDS, cpu
from orchestrator.compiler.schedules.cpu import machine, tiles
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target.targets import from_config
from tests.compiler.cases import TARGETS, Cases, rules
from tests.compiler.schedules import test_cuda as cuda
from tests.compiler.schedules.emulator import emulate
from tests.compiler.schedules.test_spaces import draw_candidates
from tests.compiler.test_cuda_build import needs_nvrtc

MICROSOFT = {"domain": "com.microsoft"}


def codes(c, *shape, dtype=np.uint8):
    limits = ml_dtypes.iinfo(dtype)
    return c.rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def n_bits(c, x, depth, columns, block=32, bits=4, zeros=False, bias=False):
    blocks = -(-depth // block)
    given = [codes(c, columns, blocks, block * bits // 8), c.random(columns, blocks) / 8]
    given += [
        codes(c, columns, -(-blocks * bits // 8)) if zeros else "",
        "",
        c.random(columns) if bias else "",
    ]
    return c.op("MatMulNBits", x, *given, K=depth, N=columns, bits=bits, block_size=block, **MICROSOFT)


def quantized_products(c):
    c.expect(
        n_bits(c, c.op("Tanh", n_bits(c, c.input(1, 1, 96), 96, 208, bias=True)), 208, 3, 64, zeros=True)
    )
    c.expect(n_bits(c, c.op("Transpose", c.input(512, 3, 2), perm=[1, 2, 0]), 512, 53, 256, 8, zeros=True))
    for dtype, scales, given in (
        (ml_dtypes.int4, (64, 4), {"axis": 1, "block_size": 16}),
        (np.int8, (64,), {"axis": 0}),
        (np.uint8, (), {}),
    ):
        stored = codes(c, 64, 64, dtype=dtype), c.random(*scales), codes(c, *scales, dtype=dtype)
        weights = c.op("DequantizeLinear", *stored, **given)
        c.expect(c.op("Gemm", c.input(2, 64), weights, transB=1), note=str(dtype))


def other_forms(c):
    """Those that do not stay packed, or not everywhere."""
    c.expect(n_bits(c, c.input(2, 19, 64), 64, 70, zeros=True), n_bits(c, c.input(1, 40), 40, 9, 16))
    given = codes(c, 5, 2, 8), c.random(5, 2), c.random(5, 2) + 8
    c.expect(c.op("MatMulNBits", c.input(1, 32), *given, K=32, N=5, block_size=16, **MICROSOFT))
    across = c.op("DequantizeLinear", codes(c, 32, 32), c.random(32, 2), axis=1, block_size=16)
    c.expect(c.op("MatMul", c.input(1, 32), across))
    bytes_by_columns = c.given(codes(c, 1, 32)), codes(c, 32, 5), "", codes(c, 5)
    c.expect(c.op("Cast", c.op("MatMulInteger", *bytes_by_columns), to=1))
    rows = c.given(np.array([[0, 6, -2]]))
    for *given, bits in (
        (codes(c, 7, 24), c.random(7, 3), codes(c, 7, 2), 4),
        (codes(c, 7, 32), c.random(7, 2), "", 8),
        (codes(c, 7, 32, dtype=ml_dtypes.int4), c.random(7, 2), codes(c, 7, 2, dtype=ml_dtypes.int4), 4),
        (codes(c, 7, 20, dtype=ml_dtypes.uint4), c.random(7, 2), "", 4),
    ):
        given.insert(1, rows)
        c.expect(c.op("GatherBlockQuantized", *given, bits=bits, block_size=16, **MICROSOFT))


def check(c, folder, *how, **tolerance):
    quantized_products(c)
    count = len(c.nodes)
    other_forms(c)
    kernels = c.check(folder, *how, **tolerance)
    products = sum(node.op_type in ("Gemm", "MatMulNBits") for node in c.nodes[:count])
    assert sum(each.calls for each in kernels if each.name.startswith("packed")) >= products
    assert {each.origin for each in kernels} == {"ruled"}


@pytest.mark.parametrize("target", TARGETS)
def test_quantized_weights_agree_with_onnx_runtime(target, tmp_path):
    check(Cases(opset=21), tmp_path, target)


@cuda.needs_gcc
def test_emulated_candidates_agree_with_onnx_runtime(tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, Machine.named("sm_61"))
    draw_candidates(monkeypatch, c := Cases(opset=21))
    check(c, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_quantized_weights_are_right_on_a_card(precision, tmp_path):
    check(Cases(opset=21), tmp_path, cuda.card(), "default", precision, tolerance=cuda.TOLERANCES[precision])


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_75"])
def test_a_library_holds_four_bit_weights_in_under_a_byte(target, tmp_path):
    c = Cases(opset=21)
    c.expect(n_bits(c, c.input(1, 1024), 1024, 1024))
    build(c.save(tmp_path / "m.onnx"), from_config(target), "default", tmp_path / "m.so")
    assert (tmp_path / "m.so").stat().st_size < 1024 * 1024


@needs_nvrtc
def test_every_form_compiles_for_a_card(tmp_path):
    other_forms(c := Cases(opset=21))
    kernels = build(
        c.save(tmp_path / "m.onnx"), from_config("cuda -arch=sm_90"), "default", tmp_path / "m.so"
    )
    assert {each.origin for each in kernels} == {"ruled"}


@pytest.mark.parametrize("target", TARGETS[:2])
def test_weights_are_halved_only_if_no_value_changes(target, tmp_path):
    c, kinds = Cases(), (np.float16, ml_dtypes.bfloat16)
    exact = [c.random(64, 520).astype(kind).astype(np.float32) for kind in kinds]
    inexact = exact[0][:, 1:].copy()
    inexact[-1, -1] = 0.1
    c.expect(*(c.op("MatMul", c.input(1, 64), weights) for weights in (*exact, inexact)))
    kernels = c.check(tmp_path, target, tolerance=1e-6)
    assert [rules([each]) for each in kernels] == [{"packed"}, {"packed"}, {"matmul"}]


MACHINES = st.sampled_from([machine.AVX512, machine.AVX2, machine.NEON, machine.BASELINE])


@hypothesis.given(MACHINES, st.integers(1, 9), st.integers(10, 600), st.integers(1, 700))
def test_a_part_finds_its_columns_in_the_weights_of_a_step(cpu, batch, rows, columns):
    step, best = (tiles.choose_tile(each, columns, cpu) for each in (batch, rows))
    assert tiles.sharing(step, batch, columns, cpu.generating(batch), tiles.choose_tile) == step
    assert tiles.sharing(best, rows, columns, cpu, tiles.choose_tile) == best
    tile = tiles.sharing(best, rows, columns, cpu.generating(batch), tiles.choose_tile)
    if tile != best:
        weights, seen = np.arange(3 * columns).reshape(3, columns), set()
        packed = tiles.pack_panels(weights, step).ravel()
        for panel, vector in np.ndindex(tile.panels(columns), tile.vectors):
            at, column = tile.start(panel, 3, 2) + vector * tile.lanes, tile.column(panel, vector, columns)
            assert np.array_equal(packed[at : at + tile.lanes], weights[2, column : column + tile.lanes])
            seen.update(range(column, column + tile.lanes))
        assert seen == set(range(columns))


@pytest.mark.parametrize(
    "machine", [machine.AVX512, machine.AVX2, machine.NEON], ids=["wide", "avx2", "neon"]
)
def test_every_kind_of_weights_is_right_in_the_layout_of_a_step(machine, tmp_path, monkeypatch):
    machine = replace(machine, dots=(("int16", "portable", 4),), halves=("bfloat16",)).generating(1)
    monkeypatch.setitem(BACKENDS, "llvm", replace(cpu.BACKEND, machine=lambda *_: machine))
    chosen, sharing = [], tiles.sharing
    monkeypatch.setattr(tiles, "sharing", lambda *given: chosen.append(sharing(*given)) or chosen[-1])
    c, columns = Cases(opset=21), 12 * machine.lanes - 3
    x, weights = c.input(1, 47, 768), c.random(768, columns)
    c.expect(c.op("Tanh", c.op("MatMul", x, weights)), n_bits(c, x, 768, columns, zeros=True))
    c.expect(c.op("MatMul", x, weights.astype(ml_dtypes.bfloat16).astype(np.float32)))
    c.expect(c.op("MatMulInteger", c.given(codes(c, 47, 32)), codes(c, 32, 45)))
    c.check(tmp_path)
    assert len(chosen) == 4 and all(isinstance(each, tiles.Part) for each in chosen)
