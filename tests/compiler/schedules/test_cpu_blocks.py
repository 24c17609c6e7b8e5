"""How often a CPU's product passes over its weights."""

import math

import pytest

from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.specs import Conv, MatMul, Spec, Window
from orchestrator.compiler.schedules.cpu import BACKEND
from orchestrator.compiler.schedules.cpu.machine import AVX512, Machine
from orchestrator.compiler.target.resolve import resolve
from orchestrator.compiler.target.targets import from_config
from tests.compiler.cases import Cases, can_run, rules

XEON = "llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v4"
(MATMUL,) = (rule for rule in BACKEND.rules if rule.name == "matmul")
(CONV,) = (rule for rule in BACKEND.rules if rule.name == "conv")


def product(rows, depth, columns):
    return Spec(MatMul(), (Access.dense((rows, depth)),), Access.dense((rows, columns)))


def machine(target):
    return Machine.of(resolve(from_config(target)))


@pytest.mark.parametrize(
    ("target", "shape", "passes"),
    [
        (XEON, (128, 3072, 768), 1),
        (XEON, (1024, 3072, 768), 4),
        (XEON, (1536, 512, 512), 12),
        (f"{XEON} -model=zen", (128, 3072, 768), 3),
    ],
)
def test_a_xeon_seldom_passes_over_weights_that_outgrow_its_cache(target, shape, passes):
    tiling = MATMUL.choose(product(*shape), machine(target))
    assert math.ceil(shape[0] / (tiling.block * tiling.tile.rows)) == passes


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_integers_block_for_the_cache_since_their_target_may_be_a_zens(dtype):
    assert machine(f"{XEON} -mattr=+avx512vnni").multiplying(dtype).pass_rows == 0


def test_a_record_that_blocks_for_the_cache_still_fits_on_a_xeon():
    spec = product(128, 3072, 768)
    assert set(MATMUL.candidates(spec, AVX512)) <= set(MATMUL.candidates(spec, machine(XEON)))


def test_a_transposed_convolution_prefetches_only_if_a_tune_says_so():
    window = Window((2, 2), (2, 2), (1, 1), (0, 0), (0, 0))
    small, large = Access.dense((1, 256, 32, 32)), Access.dense((1, 256, 64, 64))
    down, up = Spec(Conv(window, 1), (large,), small), Spec(Conv(window, 1, transposed=True), (small,), large)
    assert CONV.choose(down, AVX512).prefetch
    assert not CONV.choose(up, AVX512).prefetch
    assert {tiling.prefetch for tiling in CONV.candidates(up, AVX512)} == {False, True}


@can_run("avx512f", "avx512vl", "avx512bw")
def test_long_blocks_are_right(tmp_path):
    c = Cases()
    for rows in (131, 601):
        c.expect(c.op("MatMul", c.input(rows, 1100), c.weights(1100, 370)))
    c.expect(c.op("Conv", c.image(1, 300, 41, 39), c.weights(340, 300, 2, 2), strides=[2, 2]))
    assert rules(c.check(tmp_path, XEON)) >= {"matmul", "conv"}
