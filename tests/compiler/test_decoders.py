"""Each runtime's loop over a cache, against one pass over all the tokens."""

import importlib
import re
import shutil
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from orch_worker import sampling
from orch_worker.decoders import PHASES
from orch_worker.hardware import nvrtc
from orch_worker.host.cache import Cache
from orch_worker.runtimes import RUNTIMES, torch_coverage
from orch_worker.sampling import Setting
from orch_worker.scenarios.generate import Generation
from orch_worker.weights import PARAMETER
from orchestrator import models
from orchestrator.compiler import build
from orchestrator.compiler.lower.weights import Weights
from orchestrator.compiler.schedules.cuda.machine import Machine
from orchestrator.compiler.target.targets import from_config
from orchestrator.models import decoders
from tests.compiler.cases import TARGETS, rules
from tests.compiler.schedules.emulator import emulate
from tests.compiler.schedules.test_cuda import card, needs_gcc
from tests.decoders import FORMS, LAYERS, decoder, logits_in_one_pass


class Case:
    def __init__(self, folder, form, batch=1, prompt=7, new=5, size=16, dtype="float32"):
        self.folder, self.path = folder, decoder(folder / "model.onnx", form, size, dtype)
        with Cache(folder / "cache", 10**9) as cache:
            model, source = models.load_model(self.path, cache)
            files = decoders.prepare(model, source, cache, batch, prompt, new)[1]
            self.graphs = {"static": files.graph.path, "dynamic": decoders.as_deployed(source, cache).path}
            self.graphs = {name: Path(shutil.copy(path, folder)) for name, path in self.graphs.items()}
            shutil.copy(source.weights.path, folder)
            self.tokens = sampling.unpack(files.feed.path)

    def build(self, target="llvm", precision="fp32"):
        out, weights = self.folder / "model.so", Weights(self.folder)
        return build.build(
            self.graphs["static"], from_config(target), "default", out, precision, weights=weights
        )

    def check(self, runtime="tvm", gpu=False, precision="fp32", tolerance=1e-4):
        model = self.folder / "model.so" if runtime == "tvm" else self.graphs[RUNTIMES[runtime].decoders]
        module = importlib.import_module(RUNTIMES[runtime].module)
        loaded = module.load_decoder(model, self.tokens, Setting(runtime, 1, gpu, precision, self.folder))
        # The second generation finds the cache full of other tokens.
        for tokens in ([np.flip(each, 1).copy() for each in self.tokens], self.tokens):
            expected = logits_in_one_pass(self.path, *tokens)
            np.testing.assert_allclose(
                Generation(loaded, *tokens).run(), expected, atol=tolerance * expected.std()
            )
        return loaded.facts


@pytest.fixture(autouse=True)
def own_threads(monkeypatch):
    monkeypatch.setattr("orch_worker.runtimes.tvm_vm.use_threads", lambda _: None)


@pytest.mark.parametrize("form", FORMS)
def test_compiled_phases_give_the_logits_of_one_pass(form, tmp_path):
    case = Case(tmp_path, form, batch=1 + FORMS.index(form) % 2, size=32 if form == "interleaved" else 16)
    kernels = case.build()
    case.check()
    writes = sum(each.calls for each in kernels if each.name.startswith("append"))
    assert writes == 2 * LAYERS * (2 if form in ("plain", "merged") else 1)
    assert ("attend" in rules(kernels)) == (form not in ("plain", "merged"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("batch", "dtype"), [(1, "float32"), (1, ml_dtypes.bfloat16), (3, "float32")])
def test_the_prompt_and_the_step_have_the_same_weights(target, batch, dtype, tmp_path, monkeypatch):
    modules, write = [], build.write_library
    monkeypatch.setattr(build, "write_library", lambda *given: (modules.append(given[0]), write(*given)))
    case = Case(tmp_path, "grouped", batch, prompt=32, size=96, dtype=dtype)
    case.build(target)
    case.check()
    prompt, step = (
        {each.name for each in modules[0][phase].params if each.name.startswith(PARAMETER)}
        for phase in PHASES
    )
    assert prompt == step and len(step) >= 2 * LAYERS


@pytest.mark.parametrize("form", FORMS)
def test_onnx_runtime_keeps_its_cache_in_place_where_it_can(form, tmp_path):
    facts = Case(tmp_path, form).check("onnxruntime")
    assert facts["cache_in_place"] == (form in ("grouped", "interleaved", "apart"))


@pytest.mark.parametrize("form", FORMS)
def test_torch_gives_the_logits_of_one_pass(form, tmp_path):
    pytest.importorskip("torch")
    case = Case(tmp_path, form, batch=2, size=32)
    assert case.check("torch")["exported_program"] is False
    assert not torch_coverage.lacking_in(case.graphs["static"])


@needs_gcc
@pytest.mark.parametrize(
    ("form", "batch", "size", "half"),
    [("grouped", 1, 48, True), ("interleaved", 2, 64, False), ("plain", 1, 16, False)],
)
def test_emulated_cuda_rules_give_the_logits_of_one_pass(form, batch, size, half, tmp_path, monkeypatch):
    emulate(monkeypatch, tmp_path, replace(Machine.named("sm_61"), half=half))
    case = Case(tmp_path, form, batch, prompt=63, new=4, size=size)  # a second block's keys begin at 64
    assert ("vector" in rules(case.build())) == (batch == 1)
    case.check(tolerance=2e-2 if half else 1e-4)


@pytest.mark.skipif(
    not (nvrtc.version() and shutil.which("cc")), reason="needs the extra `cuda`, and a linker"
)
def test_each_phase_compiles_for_a_card_as_one_cuda_graph(tmp_path, monkeypatch):
    modules, write = [], build.write_library
    monkeypatch.setattr(build, "write_library", lambda *given: (modules.append(given[0]), write(*given)))
    Case(tmp_path, "grouped", prompt=70, size=64).build("cuda -arch=sm_90", "fp16")
    for phase in ("prefill", "step"):
        script = modules[0][phase].script()
        assert script.count("cuda_graph.run_or_capture") == 1
        assert re.findall(r"^ +([a-z_]+)_\d+\(", script, re.MULTILINE) == [
            "vector"
        ]  # which fills a new tensor


def test_a_captured_part_that_only_fills_the_cache_still_has_a_result(tmp_path, monkeypatch):
    modules = []
    monkeypatch.setattr(build, "write_library", lambda module, *_: modules.append(module))
    Case(tmp_path, "merged", 1, 120, 20, 64).build("cuda -arch=sm_90")
    scripts = [modules[0][phase].script() for phase in ("prefill", "step")]
    assert "return R.tuple()" in modules[0]["prefill_cuda_graph_capture1"].script()
    results = [
        re.findall(r"ty_args=\((.*)\)$", line)[0]
        for each in scripts
        for line in each.splitlines()
        if "run_or_capture" in line
    ]
    assert len(results) == 3 and "R.Tuple," not in results


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("form", "batch"), [("grouped", 1), ("interleaved", 2), ("apart", 1), ("merged", 1)])
def test_a_card_gives_the_logits_of_one_pass(form, batch, precision, tmp_path):
    case, tolerance = Case(tmp_path, form, batch, 120, 20, 64), 3e-2 if precision == "fp16" else 1e-4
    case.build(card(), precision)
    case.check("tvm", True, precision, tolerance)
