"""A tiny model, and databases for it from stock MetaSchedule."""

import contextlib
import json
import logging
import sys
import types

import numpy as np
import onnx
import tvm
from onnx.helper import make_node
from tvm import relax
from tvm.ir.utils import derived_object
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule.builder import local_builder

from tests.support import save_model

WORKLOADS, RECORDS = "database_workload.json", "database_tuning_record.json"
INFERENCE = (relax.transform.DecomposeOpsForInference(), relax.transform.CanonicalizeBindings())
ZERO = relax.get_pipeline("zero")
STATIC_SHAPE_TUNING = (*INFERENCE, ZERO)
FIRST_DENSE = [[1, 512], [512, 32], [32], [1, 32]]


def network(path):
    """A convolution with batch norm, and two dense layers."""
    rng = np.random.default_rng(0)
    shapes = {"c": (8, 4, 3, 3), "w": (32, 512), "wb": (32,), "u": (32, 16), **dict.fromkeys("gbmv", (8,))}
    weights = {name: rng.uniform(-1, 1, shape).astype("float32") for name, shape in shapes.items()}
    nodes = [
        make_node("Conv", ["x", "c"], ["conv"], pads=[1, 1, 1, 1]),
        make_node("BatchNormalization", ["conv", "g", "b", "m", "v"], ["normal"]),
        make_node("Relu", ["normal"], ["image"]),
        make_node("Flatten", ["image"], ["flat"]),
        make_node("Gemm", ["flat", "w", "wb"], ["dense"], transB=1),
        make_node("MatMul", ["dense", "u"], ["y"]),
    ]
    return save_model(path, nodes, {"x": [1, 4, 8, 8]}, {"y": [1, 16]}, {**weights, "v": abs(weights["v"])})


def _cut(model, target, passes, weights_as_inputs):
    module, _ = relax.frontend.detach_params(
        from_onnx(onnx.load(model), keep_params_in_input=weights_as_inputs)
    )
    with target:
        return tvm.transform.Sequential(list(passes))(module)


@contextlib.contextmanager
def without_intrinsics():
    """MetaSchedule imports every tensor intrinsic, which takes many seconds. These targets use none."""
    name, empty = "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin")
    sys.modules.setdefault(name, empty)
    try:
        yield
    finally:
        if sys.modules[name] is empty:
            del sys.modules[name]


@derived_object
class _Builder(ms.builder.PyBuilder):
    def build(self, build_inputs):
        built = (local_builder.default_build(each.mod, each.target, None) for each in build_inputs)
        return [ms.builder.BuilderResult(local_builder.default_export(each), None) for each in built]


def tuned(model, folder):
    """Really build and time a candidate for each kernel, on this CPU."""
    target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
    logging.getLogger("tvm.s_tir.meta_schedule").handlers.clear()  # TVM fails on pytest's, which lack names
    runner = ms.runner.LocalRunner(120, ms.runner.EvaluatorConfig(min_repeat_ms=0))
    try:
        with without_intrinsics():
            module = _cut(model, target, STATIC_SHAPE_TUNING, False)
            ms.relax_integration.tune_relax(
                module, {}, target, str(folder), 100, 1, num_trials_per_iter=1, builder=_Builder(),
                runner=runner, cost_model="random", strategy="replay-trace", seed=1,
            )  # fmt: skip
    finally:
        runner.pool.shutdown()
    return folder


def sampled(model, folder, target, passes=STATIC_SHAPE_TUNING, weights_as_inputs=False):
    """MetaSchedule's candidate for each kernel, stored as if it had taken a millisecond."""
    target = tvm.target.Target(target)
    folder.mkdir()
    database = ms.database.JSONDatabase(work_dir=str(folder))
    with without_intrinsics():
        for task in ms.relax_integration.extract_tasks(
            _cut(model, target, passes, weights_as_inputs), target
        ):
            options = {"space_generator": "post-order-apply", "search_strategy": "replay-trace"}
            context = ms.TuneContext(
                task.dispatched[0], target=target, num_threads=1, rand_state=1, **options
            )
            context.pre_tuning(1, 1)
            (candidate,) = context.generate_measure_candidates()
            workload = database.commit_workload(task.dispatched[0])
            record = ms.database.TuningRecord(
                candidate.sch.trace, workload, [1e-3], target, candidate.args_info
            )
            database.commit_tuning_record(record)
    return folder


def load(folder):
    return [
        [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for name in (WORKLOADS, RECORDS)
    ]


def save(folder, workloads, records):
    folder.mkdir(parents=True)
    for name, values in ((WORKLOADS, workloads), (RECORDS, records)):
        (folder / name).write_text("".join(f"{json.dumps(value)}\n" for value in values))
    return folder


def shapes_of(record):
    return [shape for _, _, shape in record[1][3]]


def without_first_dense(source, folder):
    workloads, records = load(source)
    return save(folder, workloads, [record for record in records if shapes_of(record) != FIRST_DENSE])
