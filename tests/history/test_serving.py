"""Which option `orch recommend` chooses, and why the others lose."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import recommending
from orchestrator.errors import InputError, NoAnswerError
from orchestrator.history.serving import HOURLY, PURCHASE, Demand, advise
from orchestrator.jobs.job import list_cells
from orchestrator.report.terminal.serving import choice
from orchestrator.request import Request
from orchestrator.store import Store
from orchestrator.values import Accuracy, Fidelity, Load, RunWarning
from tests.history.made import served
from tests.store import sample_values
from tests.support import dense_model, error_line, orch, orch_json

DEMAND = Demand(500, 30)


def stored(*results):
    with Store.open(None) as store:
        return sample_values.submit(store, *results)[::-1]


def reasons(advice):
    return {each.run.cell.device: each.reason for each in (*advice.options, *advice.ruled_out)}


def test_hourly_prices_rank_and_are_never_held_against_purchases():
    runs = stored(
        *(served(rate, device=name) for name, rate in {"a": 300, "b": 100, "c": 900, "d": 900}.items())
    )
    advice = advise(runs, DEMAND, {HOURLY: {"a": 2, "b": 0.36}, PURCHASE: {"c": 0.01, "a": 0.01}})
    assert [(each.run.cell.device, each.devices) for each in advice.options][:2] == [("b", 5), ("a", 2)]
    assert [each.cost_per_million(DEMAND) for each in advice.options[::2]] == [pytest.approx(1), None]
    unranked = "has no price_per_hour, so its cost is not ranked"
    assert reasons(advice) == {"b": None, "a": "costs 2.22x as much", "c": unranked, "d": unranked}


def test_each_loser_is_told_why():
    good, lossy = {"accuracy": Accuracy(0.8, 50)}, {"fidelity": Fidelity(12, 0.9, None, 1)}
    slow = replace(sample_values.outcome(45).measurement, **good)
    runs = stored(
        served(600, device="best", quality=good),
        served(600, 29, device="unsure", quality=good),
        served(600, device="lossy", precision="int8", quality=lossy),
        served(600, device="unscored"),
        served(600, device="inaccurate", quality={"accuracy": Accuracy(0.5, 50)}),
        (sample_values.cell(device="slow"), sample_values.outcome(45, measurement=slow)),
        served(600, device="wrong", quality=good),
        (sample_values.cell(device="wrong"), replace(sample_values.wrong(), error="they differ; diagnose")),
    )
    assert reasons(advise(runs, Demand(500, 30, 20, 0.75), {})) == {
        "best": None,
        "unsure": "not searched, as it could not cost less",
        "lossy": "its SNR of 12.0 dB is under 20",
        "unscored": "has no accuracy; add --measure and --dataset",
        "inaccurate": "its accuracy of 50.0% is under 75.0%",
        "slow": "a batch alone takes 45 ms",
        "wrong": "gave wrong outputs: they differ",
    }


def test_rate_that_held_is_promised_only_until_a_later_run_breaks_it():
    runs = stored(served(100), served(400), served(300, p99=50))

    @given(st.floats(0.1, 1e6), st.permutations(runs))
    def check(rate, newest_first):
        order = [run.outcome.measurement.load.rate_per_s for run in newest_first]
        held = 400 if order.index(400) < order.index(300) else 100
        (option,) = advise(newest_first, Demand(rate, 30), {}).options
        assert option.devices - 1 < rate / held <= option.devices

    check()


def test_measuring_searches_the_most_promising_first_and_prunes_the_hopeless(monkeypatch):
    times = {"quick": 2, "middling": 4, "slow": 10, "too-slow": 40}
    cells = [sample_values.cell(device=name) for name in times]
    monkeypatch.setattr("orchestrator.jobs.job.list_cells", lambda *_, **__: cells)
    searched = []

    def submit(job):
        (name,) = job.devices
        if not job.max_latency:
            return stored((sample_values.cell(device=name), sample_values.outcome(times[name])))
        searched.append(name)
        return stored(served({"quick": 130, "middling": 180}[name], search=30.0, device=name))

    for _ in range(2):
        advice, _ = recommending.recommend(Request(("resnet50",)), Demand(450, 30), None, None, submit)
        assert searched == ["quick", "middling"]
    assert reasons(advice)["quick"] == "needs 4 devices, not 3"


def measuring(monkeypatch, cells, answer, demand=DEMAND, **flags):
    """The advice with --measure, and the jobs that it submitted. `answer` gives a job's result."""
    monkeypatch.setattr("orchestrator.jobs.job.list_cells", lambda *_, **__: cells)
    jobs = []

    def submit(job):
        jobs.append(job)
        stored(answer(job))

    return recommending.recommend(Request(("resnet50",), **flags), demand, None, None, submit)[0], jobs


def test_low_rate_that_once_held_is_not_taken_for_the_highest(monkeypatch):
    cell = sample_values.cell()
    advice = advise(stored((cell, sample_values.outcome(2)), served(20)), DEMAND, {})
    assert advice.options[0].devices == 25 and "may find a cheaper way" in choice(advice)
    for searches in (1, 0):
        advice, jobs = measuring(monkeypatch, [cell], lambda _: served(400, search=30.0))
        assert (len(jobs), advice.options[0].devices) == (searches, 2) and "cheaper" not in choice(advice)


def test_search_that_was_disturbed_is_made_again(monkeypatch):
    cell, outcome = served(100, search=30.0)
    stored((cell, replace(outcome, warnings=(RunWarning("busy_host", "stop it"),))))
    stored((sample_values.cell(), sample_values.outcome(2)))
    advice, _ = measuring(monkeypatch, [sample_values.cell()], lambda _: served(400, search=30.0))
    assert advice.options[0].held.rate_per_s == 400


def flooded():
    cell, outcome = served(1000)
    load = Load(1000, 1, 5000, 200, 5, *[None] * 6)
    return cell, replace(outcome, measurement=replace(outcome.measurement, load=load))


def with_one_thread():
    cell, outcome = served(100)
    return cell, replace(outcome, worker=replace(outcome.worker, threads=1))


LOST = replace(sample_values.FAILED, error="it is down; start it", error_code="unreachable")


@pytest.mark.parametrize(
    ("later", "held"),
    [
        ([served(100)], [400]),
        ([served(100, search=30.0)], [100]),
        ([served(100, search=25.0)], [400]),
        ([flooded()], []),
        ([with_one_thread()], [100]),
        ([(served(400)[0], LOST)], [400]),
        ([(served(400)[0], sample_values.FAILED)], []),
        ([(served(400, streams=2)[0], sample_values.FAILED)], [400]),
        ([(sample_values.cell(), sample_values.wrong()), (sample_values.cell(), LOST)], []),
    ],
)
def test_later_runs_that_take_back_a_rate(later, held):
    runs = [run for each in (served(400), *later) for run in stored(each)][::-1]
    assert [each.held.rate_per_s for each in advise(runs, DEMAND, {}).options] == held


def test_search_that_could_not_run_gives_its_error_and_fix(monkeypatch):
    def answer(job):
        search = served(1, search=30.0)[0], LOST
        return search if job.max_latency else (sample_values.cell(), sample_values.outcome(2))

    advice, _ = measuring(monkeypatch, [sample_values.cell()], answer)
    assert reasons(advice) == {"p4": "failed: it is down; start it"}


def test_snr_of_random_inputs_passes_no_limit_until_samples_are_given(monkeypatch):
    search = served(600, precision="int8", search=30.0)
    cell = replace(search[0], workload=replace(search[0].workload, traffic=None))
    plain = sample_values.outcome(2)
    scored = replace(plain, measurement=replace(plain.measurement, fidelity=Fidelity(35, 1, None, 1)))
    runs = stored(search, (cell, replace(scored, warnings=(RunWarning("uncalibrated", "random"),))))
    assert "--calibration" in reasons(advise(runs, Demand(500, 30, 20), {}))["p4"]
    flags = {"precisions": ("int8",), "calibration": "images"}
    advice, jobs = measuring(monkeypatch, [cell], lambda _: (cell, scored), Demand(500, 30, 20), **flags)
    assert ([job.calibration for job in jobs], reasons(advice)) == (["images"], {"p4": None})


def test_a_float_cell_is_scored_without_the_images_that_calibrate():
    request = Request(("m",), precisions=("fp32", "int8"), calibration="data/0", dataset="data")
    own = recommending._of_cells(request, [sample_values.cell()]).checked()
    assert (own.precisions, own.calibration) == (("fp32",), "data/0")


def test_history_alone_answers_only_for_the_shapes_and_devices_that_were_named(monkeypatch):
    small, outcome = served(900)
    inputs = (replace(small.workload.inputs[0], shape=(1, 3, 64, 64)),)
    stored(served(100), (replace(small, workload=replace(small.workload, inputs=inputs)), outcome))
    monkeypatch.setattr("orchestrator.jobs.job.list_cells", lambda *_, **__: [sample_values.cell()])
    request = Request(("resnet50",), shapes={"input.1": (1, 3, 224, 224)})
    advice, (warning,) = recommending.recommend(request, DEMAND, None, None, None)
    assert advice.options[0].devices == 5 and "1x3x224x224" in warning.message
    with pytest.raises(NoAnswerError, match="on p5 fit"):
        recommending.recommend(replace(request, devices=("p4", "p5")), DEMAND, None, None, None)


def test_half_precision_is_tried_only_on_the_cards_beside_a_cpu():
    Path("orch.toml").write_text(
        '[devices.cpu]\ntarget = "llvm"\n[devices.card]\ntarget = "cuda -arch=sm_75"'
    )
    request = Request(
        (str(dense_model("small.onnx", width=8)),), ("cpu", "card"), precisions=("fp32", "fp16")
    )
    cells = {(each.device, each.workload.precision) for each in list_cells(request, None, skip_unfit=True)}
    assert cells == {("cpu", "fp32"), ("card", "fp32"), ("card", "fp16")}
    with pytest.raises(InputError, match="fp16 needs a GPU"):
        list_cells(replace(request, devices=("cpu",)), None, skip_unfit=True)


def test_command_measures_searches_and_answers():
    Path("orch.toml").write_text("[devices.cpu]\nprice_per_hour = 0.36\nworkers = [{ threads = 1 }]")
    asked = "recommend", dense_model("small.onnx", width=8), "--rate", "1", "--devices", "cpu"
    assert "--max-latency 30ms" in error_line(*asked)
    asked += "--runtimes", "onnxruntime", "--max-latency", "20s"
    assert "add --measure" in error_line(*asked, status=4)
    (option,) = orch_json(*asked, "--measure", "--max-time", "0.1")["options"]
    assert (option["run"], option["device"], option["devices_needed"]) == (2, "cpu", 1)
    assert option["cost_per_million"] == pytest.approx(100) and option["load"]["p99_ci_high_ms"] <= 20_000
    orch(*asked, "--min-accuracy", "50%", "--markdown", "advice.md", status=4)
    assert "(run 2): has no accuracy" in Path("advice.md").read_text()
