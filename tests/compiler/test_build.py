import errno
import gc
import importlib.util
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper

from orchestrator.compiler.build import build
from orchestrator.compiler.target import toolchain
from orchestrator.compiler.target.targets import from_hardware
from orchestrator.errors import BuildError
from tests.compiler.cases import Cases, rules

needs_cross = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the extra `cross`")
ELF_AARCH64 = (183).to_bytes(2, "little")


@pytest.fixture
def network():
    c = Cases()
    x = c.op("Relu", c.op("Conv", c.input(1, 3, 33, 31), c.weights(34, 3, 3, 3)))
    x = c.op("Conv", x, c.weights(32, 34, 3, 3), pads=[1] * 4)
    x = c.op("MaxPool", c.op("Conv", x, c.weights(32, 1, 3, 3), group=32), kernel_shape=[2, 2])
    x = c.op("MatMul", c.op("Flatten", c.op("GlobalAveragePool", x)), c.weights(32, 10))
    c.expect(c.op("LogSoftmax", x))
    return c


def failure(c, folder, target="llvm", schedule="default"):
    with pytest.raises(BuildError) as caught:
        c.run(folder, target, schedule)
    assert "\n" not in str(caught.value)
    assert not (folder / "model.so").exists()
    return str(caught.value)


def test_stock_is_right_and_all_unscheduled(network, tmp_path):
    kernels = network.check(tmp_path, schedule="stock")
    assert {kernel.origin for kernel in kernels} == {"unscheduled"}
    assert sum(kernel.calls for kernel in kernels if "conv2d" in kernel.name) == 3


def test_the_artifact_runs_on_the_runtime_alone_and_alike_on_any_thread_count(network, tmp_path, capfd):
    _, (expected,) = network.run(tmp_path, schedule="auto")
    assert capfd.readouterr().out == ""
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "model.so"}
    np.save(tmp_path / "x.npy", *network.feed.values())
    code = (
        "import numpy, tvm, tvm.runtime.vm as vm;"
        "main = vm.VirtualMachine(tvm.runtime.load_module('./model.so'), tvm.cpu())['main'];"
        "numpy.save('y.npy', main(tvm.runtime.tensor(numpy.load('x.npy'))).numpy())"
    )
    env = {**os.environ, "TVM_USE_RUNTIME_LIB": "1", "TVM_NUM_THREADS": "5", "TVM_BIND_THREADS": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), expected)


@needs_cross
@pytest.mark.parametrize("system", ["Linux", "Darwin"])
def test_neon_compiles_and_links_from_any_machine(network, tmp_path, system):
    target, out = from_hardware({"arch": "aarch64", "os": system}), tmp_path / "arm.so"
    kernels = build(network.save(tmp_path / "model.onnx"), target, "default", out)
    assert rules(kernels) == {"conv", "winograd", "depthwise", "pool", "reduce", "matmul", "softmax"}
    header = out.read_bytes()[:20]
    assert header[18:] == ELF_AARCH64 if system == "Linux" else header[:8].hex() == "cffaedfe0c000001"


@needs_cross
def test_with_no_c_compiler_the_extra_links(network, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    network.check(tmp_path)


def test_with_no_linker_at_all_the_error_names_the_extra(network, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    message = failure(network, tmp_path)
    assert "no C compiler" in message and ".[cross]" in message


@pytest.mark.parametrize("schedule", ["default", "stock"])
def test_one_message_lists_every_unsupported_operator(tmp_path, schedule):
    c = Cases()
    x, out = c.input(2, 2), helper.make_tensor_value_info("y", TensorProto.FLOAT, [])
    body = helper.make_graph([helper.make_node("Multinomial", [x], ["y"])], "body", [], [out])
    c.expect(c.op("Relu", x, domain="org.example"))
    c.expect(c.op("If", c.given(True), then_branch=body, else_branch=body))
    message = failure(c, tmp_path, schedule=schedule)
    assert "Multinomial, org.example.Relu" in message and "--runtimes onnxruntime" in message


def test_a_form_that_tvm_cannot_convert_is_named_and_prints_nothing(tmp_path, capfd):
    c = Cases()
    c.expect(c.op("Conv", c.input(1, 1, 3, 3, 3, 3), c.weights(1, 1, 2, 2, 2, 2)))
    assert 'the Conv node "Conv0:0" (1x1x3x3x3x3' in failure(c, tmp_path)
    gc.collect()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswel", 'did you mean "haswell"'),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+v8.2a,-sve,+noen", 'no mattr "noen"'),
        ("opencl -mtriple=x86_64-linux-gnu -mattr=+avx2,-neon", 'no mattr "neon" for x86_64'),
        ("nvidia/tesla-p44", 'did you mean "nvidia/tesla-p4'),
        ("llvm -opt-level=high", "TVM rejects the target"),
        ("llvm -mtriple=x86_64-pc-windows-msvc", "cannot link"),
        ("llvm -mtriple=arch64-linux-gnu", 'did you mean "aarch64"'),
        ("vulkan", "built with USE_VULKAN=ON"),
        ("cuda", "names no architecture"),
        ("cuda -arch=sm_61 -libs=cudnn", "--runtimes tvm,torch,onnxruntime"),
    ],
)
def test_a_target_that_cannot_be_built_is_refused_with_its_cause(network, tmp_path, target, cause):
    assert cause in failure(network, tmp_path, target)


def test_a_full_disk_is_found_before_llvm_writes(network, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4096))
    with pytest.raises(OSError) as caught:
        network.run(tmp_path)
    assert caught.value.errno == errno.ENOSPC


def test_a_disk_that_fills_while_linking_is_reported_as_such(tmp_path):
    command = (sys.executable, "-c", "raise SystemExit('ld: final link failed: No space left on device')")
    with pytest.raises(OSError) as caught:
        toolchain.link([toolchain.Linker(command, "")], [], tmp_path / "out.so")
    assert caught.value.errno == errno.ENOSPC
