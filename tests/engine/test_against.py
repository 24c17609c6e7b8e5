"""The input values of the old side of --against."""

import numpy as np
import onnx
import onnx.parser
import pytest

from orch_worker.host.cache import Cache
from orchestrator.deploy.prebuilt import Prebuilt
from orchestrator.engine import against
from orchestrator.engine.plan import prepare_workloads
from orchestrator.engine.prepared import Prepared
from orchestrator.errors import InputError
from orchestrator.request import Request
from tests.store.sample_values import outcome

TOP = "top (float[1, 6] x, int64[1] k) => (float[1, ?] y) { y, i = TopK(x, k) }"
TABLE = """words (int64[40] ids) => (float[40] y) <float[{}] table = {{{}}}> {{ y = Gather(table, ids) }}"""
X = np.arange(6, dtype="float32")[None]


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "own-cache", 2**30) as opened:
        yield opened


@pytest.fixture
def prepare(tmp_path, cache):
    def prepared(graph, **values):
        onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> {graph}'), model)
        np.savez(given, **values)
        request = Request((str(model),), inputs=str(given) if values else None).checked()
        return prepare_workloads(request, 1, cache)[0]

    model, given = tmp_path / "m.onnx", tmp_path / "given.npz"
    return prepared


def built(model):
    prebuilt = Prebuilt(outcome().artifact, model.files.feed, "onnxruntime")
    return Prepared(model.workload, model.files, model.files.graph, prebuilt, warnings=model.warnings)


def held(old, new):
    """What `old`, as a built folder, becomes beside `new`."""
    return against._matched([built(old)], [new], "old")[0]


def table(rows):
    return TABLE.format(rows, ", ".join(["1.0"] * rows))


def test_an_old_library_runs_on_the_new_values_and_is_checked_only_on_its_own(prepare):
    old, new = prepare(TOP, x=X, k=[3]), prepare(TOP, x=-X, k=[3])
    found = held(old, new)
    assert (found.files.feed, found.workload.inputs_hash) == (new.files.feed, new.workload.inputs_hash)
    assert found.prebuilt.expected is None and held(old, old).prebuilt.expected


def test_a_library_that_was_compiled_for_other_values_is_refused(prepare):
    with pytest.raises(InputError, match=r"cannot take the new model's .?k.?; give the --inputs"):
        held(prepare(TOP, x=X, k=[3]), prepare(TOP, x=X, k=[2]))


def test_seeded_indices_go_only_to_the_same_graph(prepare):
    old = prepare(table(4), ids=np.zeros(40, "int64"))
    same, larger, chosen = prepare(table(4)), prepare(table(50)), prepare(table(50), ids=np.ones(40, "int64"))
    assert held(old, larger).files.feed == old.files.feed
    assert [held(old, new).files.feed for new in (same, chosen)] == [same.files.feed, chosen.files.feed]


def test_an_old_model_runs_on_the_values_of_a_new_folder(prepare, cache, tmp_path):
    new = built(prepare(TOP, x=X, k=[3]))
    (old,) = against.from_model(
        Request(("folder",), against=str(tmp_path / "m.onnx")).checked(), [new], cache
    )
    assert old.workload.inputs_hash == new.workload.inputs_hash
