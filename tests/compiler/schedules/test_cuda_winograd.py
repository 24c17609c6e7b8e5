"""Winograd's method on CUDA: that it is right on odd shapes, and where it is chosen."""

import re
from dataclasses import replace

import pytest

from orch_worker.hardware import nvrtc
from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.specs import Conv, Spec, Window
from orchestrator.compiler.records import Choice
from orchestrator.compiler.schedules import scratch
from orchestrator.compiler.schedules.backend import Backend
from orchestrator.compiler.schedules.candidates import buffers, resolved
from orchestrator.compiler.schedules.cuda import BACKEND, conv, embed, winograd
from orchestrator.compiler.schedules.cuda.kernel import Program
from orchestrator.compiler.schedules.cuda.machine import Machine
from tests.compiler.cases import Cases, rules
from tests.compiler.schedules import test_cpu as cpu
from tests.compiler.schedules.emulator import emulate
from tests.compiler.schedules.test_cuda import card, needs_gcc
from tests.compiler.test_cuda_build import needs_nvrtc

PASCAL = Machine.named("sm_61")
PLAIN = Conv(Window((3, 3), (1, 1), (1, 1), (1, 1), (1, 1)), 1)
FRAME_SIZE = re.compile(rb"\x04\x11\x08\x00.{4}(.{4})", re.DOTALL)  # a kernel's local memory, in a cubin


def layer(batch, channels, side, core=PLAIN, dtype="float32"):
    image = Access.dense((batch, channels, side, side), BACKEND.image_order, dtype)
    return Spec(core, (image,), image)


def odd_convolutions(c):
    """In a chain, so that each finds the scratch memory as the one before left it."""
    x = c.op("Conv", c.image(2, 17, 9, 14), c.weights(24, 17, 3, 3), c.weights(24), pads=[0, 1, 2, 0])
    y = c.op("Conv", c.op("Relu", x), c.random(18, 24, 3, 3) / 15, pads=[1] * 4)
    c.expect(c.op("Relu", c.op("Add", y, c.input(2, 18, 9, 13))))


def force(monkeypatch, size):
    default = Backend.select

    def select(backend, spec, machine):
        (rule,) = (rule for rule in backend.rules if rule.name == "winograd")
        found = ((rule, params) for params in winograd.space(spec, machine) if params.size == size)
        return next(found, None) or default(backend, spec, machine)

    monkeypatch.setattr(Backend, "select", select)


@needs_gcc
@pytest.mark.parametrize("size", [2, 4])
def test_emulated_winograd_agrees_with_onnx_runtime(size, tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, PASCAL)
    force(monkeypatch, size)
    odd_convolutions(c := Cases())
    used = rules(c.check(tmp_path, tolerance=1e-5))
    assert "winograd" in used and "conv" not in used


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2, 4])
def test_winograd_agrees_with_onnx_runtime(size, tmp_path, monkeypatch):
    force(monkeypatch, size)
    odd_convolutions(c := Cases())
    cpu.winograd_convolutions(c)
    used = rules(c.check(tmp_path, card()))
    assert "winograd" in used and "conv" not in used


@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_61", "sm_90"])
def test_winograd_compiles_without_spills(arch):
    rule, params = BACKEND.select(spec := layer(16, 256, 27), Machine.named(arch))
    cubin = nvrtc.compile_cuda(embed.source(Program.of(rule.emit(spec, params))), arch)
    assert FRAME_SIZE.findall(cubin) == [bytes(4)] * 3


@pytest.mark.parametrize(
    ("spec", "rule"),
    [
        pytest.param(layer(16, 256, 28), "winograd", id="many channels and patches"),
        pytest.param(layer(1, 512, 7), "conv", id="waits for its weights"),
        pytest.param(layer(16, 16, 112), "conv", id="waits for its transforms"),
    ],
)
def test_winograd_is_chosen_only_where_it_clearly_wins(spec, rule):
    assert BACKEND.select(spec, PASCAL)[0].name == rule


def test_winograd_is_no_candidate_for_other_convolutions_or_precisions():
    windows = [replace(PLAIN.window, **{field: (2, 2)}) for field in ("size", "stride", "dilation")]
    cores = [*(Conv(each, 1) for each in windows), replace(PLAIN, groups=2), replace(PLAIN, transposed=True)]
    specs = [*(layer(16, 256, 28, core) for core in cores), layer(16, 256, 28, dtype="int8")]
    assert not any(winograd.space(spec, PASCAL) for spec in [*specs, layer(512, 256, 56)])
    for machine in (Machine.named("sm_61", "fp16"), Machine.named("sm_80", "tf32")):
        assert not winograd.space(layer(16, 256, 28), machine)


def test_as_a_candidate_it_takes_the_buffers_of_the_direct_kernel():
    spec = layer(16, 256, 28)
    ours, direct = (rule.emit(spec, rule.choose(spec, PASCAL)) for rule in (winograd, conv))
    image, _, out = buffers(scratch.self_contained(ours))
    assert (image, out) == buffers(direct)[::2]


def test_a_tuning_record_can_choose_either_algorithm():
    large, small = layer(16, 256, 28), layer(1, 512, 7)
    for spec, name, params in [
        (large, "conv", conv.choose(large, PASCAL)),
        (small, "winograd", winograd.space(small, PASCAL)[0]),
    ]:
        rule, found = resolved(BACKEND, PASCAL, spec, Choice.of(name, params))
        assert (rule.name, found) == (name, params)
