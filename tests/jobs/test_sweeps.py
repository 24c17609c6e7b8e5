"""--sweep over named dimensions, and dimensions that are sums."""

from pathlib import Path

import onnx
import onnx.parser
import pytest

import orchestrator
from orchestrator.errors import InputError
from orchestrator.jobs.job import list_cells
from orchestrator.jobs.rerun import plan_rerun
from orchestrator.jobs.suite import load_suite
from orchestrator.request import Request, parse_sweeps
from orchestrator.store import Store
from orchestrator.text import cell_labels
from tests.support import dense_model, orch


def step(total="total_length"):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]>
    step (float[batch, length] x, float[batch, past_length] cache, float[batch, t] mask) => (float[?, ?] y) {
        all = Concat<axis = 1>(cache, x)
        y = Mul(all, mask)
    }""")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = total
    onnx.save(model, "step.onnx")
    return "step.onnx"


def cells(*sweeps, models=("step.onnx",), **options):
    return list_cells(Request(models, ("local",), sweeps=parse_sweeps(sweeps), **options).checked(), None)


def sizes(found):
    return [tuple(each.shape[1] for each in cell.workload.inputs) for cell in found]


@pytest.mark.parametrize("total", ["total_length", "past_length + length", "past_length + 1"])
def test_sweeps_combine_and_sums_are_worked_out(total):
    step(total)
    assert sizes(cells("length=1,4", "past_length=0,8")) == [(1, 0, 1), (1, 8, 9), (4, 0, 4), (4, 8, 12)]
    assert sizes(cells(f"{total}=5,6", shapes={"length": (2,)})) == [(2, 3, 5), (2, 4, 6)]


def test_a_model_without_the_dimension_runs_once_and_labels_tell_the_others_apart():
    found = cells("length=1,4", models=(step(), dense_model("dense.onnx")), shapes={"past_length": (2,)})
    assert cell_labels(found) == [
        "step on local (tvm), input 1x1,1x3",
        "step on local (tvm), input 1x4,1x6",
        "dense on local (tvm)",
    ]


@pytest.mark.parametrize(
    ("sweeps", "options", "said"),
    [
        (["length=1x4"], {}, "cannot read --sweep"),
        (["lenght=1,4"], {}, 'did you mean "length"'),
        (["length=1,4"], {}, "SIZE: --shape past_length=SIZE$"),
        (["batch=1,4"], {"batches": (2,)}, "both set the batch"),
        (["length=4"], {"shapes": {"x": (1, 3)}}, "--shape x=1x3 and --sweep length=4 disagree"),
        (["length=4", "total_length=3"], {}, "make it 4 or more"),
    ],
)
def test_a_bad_sweep_is_refused(sweeps, options, said):
    with pytest.raises(InputError, match=said):
        cells(*sweeps, models=(step(),), **options)


def test_a_suite_sweeps_and_flags_override_it():
    Path("s.toml").write_text(f"""devices = "local"
    sweep = {{ length = [1, 2] }}
    shape = {{ past_length = 3 }}
    models = ["{step()}", {{ model = "step.onnx", sweep = "length=7" }}]""")

    def lengths(**flags):
        return [each[0] for each in sizes(list_cells(load_suite(Path("s.toml"), flags)[0], None))]

    assert lengths() == [1, 2, 7]
    assert lengths(sweeps={"length": (5, 6)}) == [5, 6]
    assert lengths(shapes={"length": (9,)}) == [9]


def test_each_size_is_measured_shown_and_planned_again_by_itself():
    sweep = {"length": [2, 5], "past_length": 1}
    runs = orchestrator.submit(step(), devices="local", sweep=sweep, runtimes="onnxruntime", max_time=0.1)
    assert sizes(run.cell for run in runs) == [(2, 1, 3), (5, 1, 6)]
    assert [run.outcome.check.status for run in runs] == ["passed", "passed"]
    assert all(shapes in orch("history").stdout for shapes in ("1x2,1x3", "1x5,1x6"))
    with Store.open() as store:
        again, change = plan_rerun(runs[1], store.job(runs[1].job), None)
    assert (list_cells(again, None), change) == ([runs[1].cell], None)
