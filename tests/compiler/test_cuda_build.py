"""CUDA artifacts, as built on a machine that need have no GPU."""

import itertools
import struct
import sys
import tempfile
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orch_worker.hardware import nvrtc
from orch_worker.host import locks
from orch_worker.host.cache import Cache
from orchestrator import models
from orchestrator.compiler.build import build, planned, read
from orchestrator.compiler.graph.access import Access
from orchestrator.compiler.graph.specs import Attention, Spec
from orchestrator.compiler.records import Tuning
from orchestrator.compiler.schedules.cuda import BACKEND, lowering, tiling
from orchestrator.compiler.schedules.cuda.kernel import Program
from orchestrator.compiler.schedules.cuda.machine import MAX_THREADS, PORTABLE_SHARED, Machine
from orchestrator.compiler.search import extract_tasks
from orchestrator.compiler.search.compile import compile_all
from orchestrator.compiler.search.values import CompileSetup
from orchestrator.compiler.target.targets import from_config, known
from orchestrator.errors import BuildError
from tests.compiler.cases import Cases, rules
from tests.compiler.schedules import cuda_families

needs_nvrtc = pytest.mark.skipif(
    not (nvrtc.version() or "").startswith("12."), reason="needs the extra `cuda`"
)
ELF_CUDA = 190


def cubin_architectures(library):
    """Read from the header of each ELF file for a GPU inside `library`."""
    headers = (b"\x7fELF" + part[:60] for part in library.split(b"\x7fELF")[1:])
    return [header[48] for header in headers if struct.unpack_from("<H", header, 18) == (ELF_CUDA,)]


@pytest.fixture
def built(tmp_path):
    """Builds a model with kernels of ours and of TVM's, and returns its kernels and its bytes."""
    c = Cases()
    x = c.op("Relu", c.op("MatMul", c.input(128, 128), c.weights(128, 128)))
    c.expect(c.op("Sin", c.op("MatMul", x, c.weights(128, 128))))
    graph, out = c.save(tmp_path / "model.onnx"), tmp_path / "model.so"

    def run(target, schedule="default", precision="fp32"):
        kernels = build(graph, known(target) or from_config(target), schedule, out, precision)
        return kernels, out.read_bytes()

    return run


@needs_nvrtc
def test_resnet50_compiles_to_a_cubin_for_sm_61(tmp_path):
    cache = Cache(tmp_path / "cache")
    _, files = models.prepare(*models.load_model("resnet50", cache), cache)
    kernels = build(files.graph.path, known("p4"), "default", tmp_path / "resnet50.so")
    cache.close()
    library = (tmp_path / "resnet50.so").read_bytes()
    assert cubin_architectures(library) == [61]
    assert b"__global__" not in library and b"cuda_graph.run_or_capture" in library
    assert {kernel.origin for kernel in kernels} == {"ruled"}
    assert sum(kernel.calls for kernel in kernels) == 56


@needs_nvrtc
@pytest.mark.parametrize(
    ("name", "number"), [("p4", 61), ("v100", 70), ("t4", 75), ("a100", 80), ("h100", 90)]
)
def test_fp16_compiles_for_every_known_card(built, name, number):
    assert cubin_architectures(built(name, precision="fp16")[1]) == [number, number]


@needs_nvrtc
@pytest.mark.parametrize(
    ("arch", "precision", "tensor_cores"), [(61, "fp16", False), (70, "fp16", True), (90, "fp32", False)]
)
def test_a_virtual_architecture_gives_ptx_with_tensor_cores_only_for_fp16(
    built, arch, precision, tensor_cores
):
    _, library = built(f"cuda -arch=compute_{arch}", precision=precision)
    assert library.count(f".target sm_{arch}".encode()) == 2 and not cubin_architectures(library)
    assert (b"mma.sync" in library) == tensor_cores
    assert (b"cvt.rn.f16.f32" in library) == (precision == "fp16")


@needs_nvrtc
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_stock_has_a_cubin_too_but_no_graph(built, precision):
    kernels, library = built("h100", "stock", precision)
    assert cubin_architectures(library) == [90] and b"cuda_graph" not in library
    assert sum(kernel.calls for kernel in kernels if "matmul" in kernel.name) == 2


@needs_nvrtc
@pytest.mark.parametrize(
    ("rows", "precision", "overlaps"),
    [
        pytest.param([256, 128, 64], "fp32", False, id="tiled products"),
        pytest.param([256, 128, 64, 1], "fp32", False, id="tiled products and a classifier"),
        pytest.param([256, 1], "fp32", True, id="a prompt and a token"),
        pytest.param([256, 128, 64], "tf32", True, id="warpgroups"),
    ],
)
def test_kernels_overlap_unless_tiled_products_would_crowd(rows, precision, overlaps, tmp_path, monkeypatch):
    compile_cuda = nvrtc.compile_cuda
    monkeypatch.setattr(nvrtc, "compile_cuda", lambda source, _: compile_cuda(source, "compute_90a"))
    c = Cases()
    for count in rows:
        c.expect(c.op("MatMul", c.input(count, 128), c.weights(128, 128)))
    build(c.save(tmp_path / "model.onnx"), known("h100"), "default", out := tmp_path / "model.so", precision)
    ptx = out.read_bytes()
    assert ptx.count(b"griddepcontrol.wait") >= len(rows)
    assert (b"griddepcontrol.launch_dependents" in ptx) == overlaps


@pytest.mark.parametrize(("precision", "rows", "overlap"), [("fp32", 1, 0), ("fp16", 256, 1)])
def test_a_tunes_candidates_overlap_alike_whatever_shares_their_library(
    precision, rows, overlap, tmp_path, monkeypatch
):
    monkeypatch.setattr(nvrtc, "version", lambda: None)
    monkeypatch.setattr(locks, "occupy_one_core", lambda: None)
    monkeypatch.setattr(tempfile, "tempdir", None)
    c, link, setup = Cases(), Mock(), CompileSetup(known("h100"), precision, 1, tmp_path)
    c.expect(c.op("MatMul", c.input(rows, 256), c.weights(256, 256)))
    (space,) = extract_tasks.run(link, c.save(tmp_path / "model.onnx"), setup.target, precision, Tuning())
    rivals = [choice for choices in space.by_rule for choice in (choices[0], choices[-1])]
    for choices in [rivals, *([each] for each in rivals)]:
        library = compile_all(link, setup, space.subject, choices)[0].library.path.read_bytes()
        assert b"#define OVERLAP %d" % overlap in library


def test_without_nvrtc_the_artifact_holds_source_that_needs_no_header(built, monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: None)
    kernels, library = built("p4")
    assert "matmul" in rules(kernels) and not cubin_architectures(library)
    ours = library[library.index(b"// What every kernel uses") :].partition(b"\0")[0]
    assert ours.count(b"__global__") == 2 and b"#include" not in ours


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"slices": 64}, r"needs \d+ threads .* allows 1024"),
        ({"depth": 1024}, "shared memory .* allows 49152"),
    ],
)
def test_a_kernel_past_the_limits_of_the_card_is_refused(built, monkeypatch, change, cause):
    usual = tiling.Tiling(32, 32, 32, 4, 4, slices=1, splits=1, stages=1, tensor_cores=False, half=False)
    monkeypatch.setattr(tiling, "choose", lambda *_: replace(usual, **change))
    with pytest.raises(BuildError, match=cause):
        built("p4")


def test_fp16_on_a_cpu_is_refused(built):
    with pytest.raises(BuildError, match=r"^fp16 needs a CUDA target.*--precision fp32$"):
        built("llvm", precision="fp16")


@needs_nvrtc
def test_under_stock_a_reduction_that_only_tvms_last_resort_takes_is_unscheduled(tmp_path):
    c = Cases()
    x = c.op("Conv", c.input(1, 3, 33, 31), c.weights(32, 3, 3, 3))
    c.expect(c.op("MaxPool", x, kernel_shape=[2, 2]))
    kernels = build(c.save(tmp_path / "model.onnx"), known("h100"), "stock", tmp_path / "model.so")
    assert {k.name: k.origin for k in kernels} == {"conv2d": "ruled", "max_pool2d": "unscheduled"}


@needs_nvrtc
def test_a_kernel_that_tvms_rule_for_reductions_spoils_gets_its_last_resort(tmp_path):
    c = Cases()
    c.expect(c.op("Conv", c.input(1, 3, 5, 6, 7), c.input(6, 1, 2, 2, 2), group=3))
    kernels = build(c.save(tmp_path / "model.onnx"), known("h100"), "default", tmp_path / "model.so")
    assert "unscheduled" in {kernel.origin for kernel in kernels}


def test_attention_takes_memory_in_proportion_to_its_tokens(tmp_path):
    def stored(tokens):
        c = Cases()
        c.expect(cuda_families.attend(c, c.input, tokens, tokens))
        _, plan = planned(read(c.save(tmp_path / "model.onnx")), BACKEND, Machine.named("sm_61"))
        return sum(step.spec.out.size for step in plan.steps)

    assert stored(8192) == 16 * stored(512)


@pytest.mark.parametrize("arch", ["sm_61", "sm_75", "sm_86", "sm_90"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_attention_of_any_size_has_a_kernel_that_fits_the_card(arch, precision):
    machine = Machine.named(arch, precision)
    for size, value_size in itertools.product((1, 8, 255, 256), repeat=2):
        keys, values = (Access.dense((2, 300, n), dtype=f"float{precision[2:]}") for n in (size, value_size))
        rule, params = BACKEND.select(spec := Spec(Attention(1.0), (keys, keys, values), values), machine)
        assert max(each.shared for each in Program.of(rule.emit(spec, params))) <= machine.shared


@needs_nvrtc
@pytest.mark.parametrize(("arch", "warpgroups"), [("sm_90", True), ("compute_90", False), ("sm_75", False)])
def test_only_a_cubin_for_hopper_has_warpgroups(arch, warpgroups, tmp_path):
    cuda_families.decoder(c := Cases(opset=20))
    target = from_config(f"cuda -arch={arch}")
    kernels = build(c.save(tmp_path / "model.onnx"), target, "default", tmp_path / "model.so", "fp16")
    assert rules(kernels) >= ({"warpgroup", "warpgroup_attention"} if warpgroups else {"matmul", "attention"})


@needs_nvrtc
def test_a_model_that_is_float16_itself_compiles(tmp_path):
    c = Cases()
    c.expect(c.op("MatMul", *(c.given(np.ones((128, 128), np.float16)) for _ in "ab")))
    build(c.save(tmp_path / "model.onnx"), known("h100"), "default", tmp_path / "model.so")
    assert cubin_architectures((tmp_path / "model.so").read_bytes()) == [90]


def test_tvms_own_kernels_are_held_to_the_limits_too(built, monkeypatch):
    monkeypatch.setattr(lowering, "MAX_THREADS", 16)
    with pytest.raises(BuildError, match=r"_kernel needs \d+ threads .* allows 16"):
        built("p4", "stock")


@needs_nvrtc
@pytest.mark.parametrize(
    ("source", "arch", "cause"),
    [
        ("", "pascal", "not a CUDA architecture"),
        ("", "sm_11", "does not know the architecture sm_11"),
        ("#include <absent.h>", "sm_61", "lacks the header absent.h; pip install"),
        ("int x = y;", "sm_61", '"y" is undefined'),
    ],
)
def test_nvrtc_fails_in_one_line(source, arch, cause):
    with pytest.raises(nvrtc.NvrtcError, match=cause) as caught:
        nvrtc.compile_cuda(source, arch)
    assert "\n" not in str(caught.value)


def test_a_missing_nvrtc_names_its_package(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    assert nvrtc.version() is None
    with pytest.raises(nvrtc.NvrtcError, match="nvidia-cuda-nvrtc-cu12"):
        nvrtc.compile_cuda("", "sm_61")


@settings(max_examples=25)
@given(
    st.tuples(*[st.integers(1, 9) | st.integers(1, 50_000)] * 4),
    st.sampled_from([1, 2, 4, 8]),
    st.sampled_from([1, 8]),
    st.sampled_from(["sm_61", "sm_70", "sm_75", "sm_86", "sm_90"]),
    st.sampled_from(["fp32", "fp16"]),
)
def test_every_shape_has_a_tiling_that_fits_the_card(sizes, left, right, arch, precision):
    machine = Machine.named(arch, precision)
    chosen = tiling.choose(tiling.Problem(*sizes, left, right, left == right == 8), machine)
    assert chosen.threads <= MAX_THREADS and chosen.threads % 32 == 0
    assert chosen.shared <= (machine.shared if precision == "fp16" else PORTABLE_SHARED)


@needs_nvrtc
@pytest.mark.parametrize(("widths", "graph"), [((40,), True), ((40, 90), False)])
def test_scratch_memory_that_could_move_stays_out_of_a_graph(widths, graph, tmp_path):
    c = Cases()
    for width in widths:
        x = c.op("MatMul", c.op("MatMul", c.input(1, 8, 5, 16), c.weights(16, 16)), c.weights(16, width))
        c.expect(c.op("MatMul", c.op("CumSum", x, np.int64(3)), c.weights(width, 4)))
    build(c.save(tmp_path / "model.onnx"), known("p4"), "default", tmp_path / "model.so")
    assert (b"cuda_graph.run_or_capture" in (tmp_path / "model.so").read_bytes()) == graph


@needs_nvrtc
@pytest.mark.parametrize(
    ("arch", "precision"), [("compute_80", "tf32"), ("compute_80", "bf16"), ("sm_90", "bf16")]
)
def test_ampere_and_later_multiply_in_tf32_and_bf16(arch, precision, tmp_path):
    cuda_families.decoder(c := Cases(opset=20))
    target, out = from_config(f"cuda -arch={arch}"), tmp_path / "model.so"
    build(c.save(tmp_path / "model.onnx"), target, "default", out, precision)
    content = out.read_bytes()
    assert (b"orch_bfloat16" in content) == (precision == "bf16")
    assert arch == "sm_90" or (f".{precision}.{precision}.".encode() in content and b".f16" not in content)


@pytest.mark.parametrize(("card", "schedule"), [("t4", "default"), ("a100", "stock")])
def test_bf16_is_refused_where_it_would_not_be_what_runs(card, schedule, tmp_path):
    cuda_families.decoder(c := Cases(opset=20))
    with pytest.raises(BuildError, match=r"bf16 needs .*; use --precision fp16"):
        build(c.save(tmp_path / "model.onnx"), known(card), schedule, tmp_path / "model.so", "bf16")
