"""Many small cases in one ONNX graph, so that one build checks them all against ONNX Runtime."""

import platform
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tvm
from onnx import helper, numpy_helper

from orchestrator.compiler.build import build
from orchestrator.compiler.target.targets import from_config


def can_run(*flags):
    info = Path("/proc/cpuinfo")
    present = set(info.read_text().split()) if info.exists() else set()
    return pytest.mark.skipif(not present.issuperset(flags), reason=f"this CPU lacks {flags[0]}")


# On x86-64, bare llvm has NEON's width. On ARM it is NEON.
TARGETS = [
    pytest.param("llvm -mcpu=x86-64-v4", id="avx512", marks=can_run("avx512f", "avx512vl", "avx512bw")),
    pytest.param("llvm -mcpu=x86-64-v3", id="avx2", marks=can_run("avx2", "fma", "bmi2")),
    pytest.param("llvm", id=f"plain-{platform.machine()}"),
]


class Cases:
    def __init__(self, seed=0, opset=17):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.initializers, self.feed, self.outputs = [], [], {}, {}

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def given(self, value):
        name = f"input.{len(self.feed)}"
        self.feed[name] = np.asarray(value)
        return name

    def input(self, *shape):
        return self.given(self.random(*shape))

    def image(self, batch, channels, *sizes):
        """An input that is already channels-last, as the output of a convolution is."""
        rank = len(sizes) + 2
        return self.op(
            "Transpose", self.input(batch, *sizes, channels), perm=[0, rank - 1, *range(1, rank - 1)]
        )

    def constant(self, value):
        value = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.initializers.append(numpy_helper.from_array(value, f"constant{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape):
        return self.constant(self.random(*shape))

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"{kind}{len(self.nodes)}:{i}" for i in range(outputs)]
        inputs = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def expect(self, *names, note=""):
        self.outputs.update(dict.fromkeys(names, note))

    def save(self, path):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "cases", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in {node.domain for node in self.nodes} - {""}]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return path

    def run(self, folder, target="llvm", schedule="default", precision="fp32"):
        """Build and run. Returns the kernels and the outputs."""
        library = folder / "model.so"
        kernels = build(self.save(folder / "model.onnx"), from_config(target), schedule, library, precision)
        device = tvm.cuda() if target.startswith("cuda") else tvm.cpu()
        machine = tvm.relax.VirtualMachine(tvm.runtime.load_module(str(library)), device)
        results = machine["main"](*(tvm.runtime.tensor(value, device) for value in self.feed.values()))
        return kernels, [result.numpy() for result in (results if len(self.outputs) > 1 else [results])]

    def check(self, folder, target="llvm", schedule="default", precision="fp32", tolerance=5e-5):
        """Compare every output with ONNX Runtime's, and return the kernels."""
        kernels, results = self.run(folder, target, schedule, precision)
        self.compare(folder, results, tolerance)
        return kernels

    def compare(self, folder, results, tolerance):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        expected = onnxruntime.InferenceSession(folder / "model.onnx", options).run(None, self.feed)
        wrong = [
            f"{name} {note}"
            for (name, note), result, reference in zip(self.outputs.items(), results, expected, strict=True)
            if not _agree(result, reference, tolerance)
        ]
        assert not wrong, "\n".join(wrong)


def _agree(result, reference, tolerance):
    if (result.shape, result.dtype) != (reference.shape, reference.dtype):
        return False
    scale = np.abs(reference[np.isfinite(reference)].astype(float)).max(initial=0)
    return np.allclose(result, reference, rtol=0, atol=tolerance * scale, equal_nan=True)


def rules(kernels):
    """The names of the rules that made `kernels`."""
    return {kernel.name.rpartition("_")[0] for kernel in kernels}
