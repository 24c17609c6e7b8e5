"""Any parameters that a search may try must be right, not only those that a rule picks."""

import pytest

from orchestrator.compiler.schedules.backend import Backend
from orchestrator.compiler.schedules.cuda.machine import Machine
from tests.compiler.cases import TARGETS, Cases, rules
from tests.compiler.schedules import test_cpu as cpu
from tests.compiler.schedules import test_cuda as cuda
from tests.compiler.schedules.emulator import emulate


def draw_candidates(monkeypatch, c):
    """Returns a list that tells, for each kernel, whether the draw was not the default."""
    default, changed = Backend.select, []

    def select(backend, spec, machine):
        spaces = [(rule, found) for rule in backend.rules if (found := rule.candidates(spec, machine))]
        rule, found = c.pick(*spaces)
        drawn = rule, c.pick(*found)
        changed.append(drawn != default(backend, spec, machine))
        return drawn

    monkeypatch.setattr(Backend, "select", select)
    return changed


@pytest.mark.parametrize(
    "family", [cuda.layers, cpu.convolutions, cpu.winograd_convolutions, cpu.strided_winograd_convolutions]
)
def test_cpu_candidates_are_right(family, tmp_path, monkeypatch):
    family(c := Cases(seed=6, opset=20))
    changed = draw_candidates(monkeypatch, c)
    c.check(tmp_path)
    assert any(changed)


@pytest.mark.parametrize("target", TARGETS)
def test_strassens_candidates_are_right(target, tmp_path, monkeypatch):
    c, default = Cases(), Backend.select

    def select(backend, spec, machine):
        (rule,) = (rule for rule in backend.rules if rule.name == "strassen")
        found = rule.candidates(spec, machine)
        return (rule, c.pick(*found)) if found else default(backend, spec, machine)

    monkeypatch.setattr(Backend, "select", select)
    for rows, depth, columns in [(49, 192, 192), (197, 202, 334), (400, 256, 194)]:
        x = c.op("Transpose", c.input(depth, rows)) if rows == 400 else c.input(rows, depth)
        y = c.op("Add", c.op("MatMul", x, c.weights(depth, columns)), c.input(rows, columns))
        c.expect(c.op("Relu", y), note=f"{rows=}")
    assert rules(c.check(tmp_path, target)) == {"strassen"}


@cuda.needs_gcc
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_emulated_cuda_candidates_are_right(precision, tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, Machine.named("sm_61", precision))
    cuda.layers(c := Cases(opset=20))
    changed = draw_candidates(monkeypatch, c)
    c.check(tmp_path, tolerance=cuda.TOLERANCES[precision])
    assert any(changed)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", cuda.TOLERANCES)
@pytest.mark.parametrize("arch", ["compute_75", "card"])
def test_cuda_candidates_are_right(arch, precision, tmp_path, monkeypatch):
    if (arch, precision) == ("compute_75", "bf16"):
        arch = "compute_80"
    if arch != "card" and int(cuda.card().rpartition("_")[2]) < int(arch[-2:]):
        pytest.skip("the card is older than this PTX")
    cuda.layers(c := Cases(seed=list(arch.encode()), opset=20))
    changed = draw_candidates(monkeypatch, c)
    target = cuda.card() if arch == "card" else f"cuda -arch={arch}"
    c.check(tmp_path, target, precision=precision, tolerance=cuda.TOLERANCES[precision])
    assert any(changed)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("family", "precision"), [case[:2] for case in cuda.FOR_WARPGROUPS])
def test_tensor_core_candidates_are_right(family, precision, seed, tmp_path, monkeypatch):
    family(c := Cases(seed, opset=20))
    changed = draw_candidates(monkeypatch, c)
    c.check(tmp_path, cuda.card(), precision=precision, tolerance=cuda.TOLERANCES[precision])
    assert any(changed)
