import io
import re
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

import orchestrator
from orchestrator.history import compare_model, compare_runs
from orchestrator.history.comparing import rank_job
from orchestrator.history.facts import unfairness
from orchestrator.report.terminal import trends
from orchestrator.report.terminal.comparisons import standings_summary
from orchestrator.request import milliseconds, percentage
from orchestrator.store import Store
from tests import support
from tests.history.made import disturbed, observed, orch, orch_json, paired, submit, untuned
from tests.store.sample_values import FAILED, cell, outcome


def codes(line):
    return [warning["code"] for warning in orch_json(line)["warnings"]]


@pytest.fixture
def releases():
    submit((cell(), outcome(10)), (cell("bert"), outcome(40)), (cell(batch=8), outcome(50)), v="1")
    submit((cell("bert", weights="w2"), outcome(160)), (cell(), outcome(10)), (cell(batch=8), FAILED), v="2")


@pytest.fixture
def sweep():
    times = {"p4": {1: 5, 8: 9.95, 16: 16}, "t4": {1: 12, 8: 16, 16: 20}}
    submit(
        *(
            (
                cell(device=device, batch=batch),
                observed(ms, power_w=70, inferences_per_second_per_watt=batch * 2.0),
            )
            for device, by_batch in times.items()
            for batch, ms in by_batch.items()
        )
    )


@pytest.mark.parametrize("refs", ["job:1 job:2", "tag:v=1 tag:v=2", "JOB:1 latest", "old.json job:2"])
def test_sets_of_runs_are_compared_cell_by_cell(releases, refs):
    orch("export job:1 --out old.json")
    found = orch_json(f"compare {refs}")
    assert [(each["a"], each["b"], each["ratio"]) for each in found["comparisons"]] == [(2, 4, 4), (1, 5, 1)]
    assert (found["ratio"], found["only_a"], found["only_b"]) == (pytest.approx(2), [3], [6])
    shown = orch(f"compare {refs}").words
    assert "weights w1 -> w2 (in bert b1 on p4)" in shown and "run 6 of B failed" in shown


def test_a_file_from_another_database_is_not_taken_for_the_same_job():
    submit((cell(), outcome(10)), db="other.db")
    orch("export --db other.db --out other.json")
    submit((cell(), outcome(10.7)))
    [pair] = orch_json("compare other.json 1")["comparisons"]
    assert (pair["interleaved"], pair["verdict"], pair["warnings"]) == (False, "inconclusive", [])
    assert orchestrator.get_run("other.json").outcome.measurement.latency_ms.median == 10


def test_jobs_on_different_devices_pair_by_workload_but_never_across_workloads():
    submit((cell(), outcome(10)), (cell(batch=8), outcome(50)))
    submit((cell(device="t4", batch=8), outcome(25)))
    submit((cell(batch=16), outcome(90)))
    assert orchestrator.compare("job:1", "job:2").ratio == 0.5
    assert orch("compare job:2 job:3").status == 4


def test_a_cold_cache_is_other_work():
    submit((cell(), outcome(10)), (cell(device="t4"), outcome(20, worker="t4")))
    submit((cell(), outcome(12)))
    before = compare_runs(1, 3).comparison
    for ms in (30, 60, 90):
        submit((cell(), observed(ms, cold_cache=True)))
    assert compare_runs(1, 3).comparison == before
    assert [[run.id for run in each.ranked] for each in compare_model("resnet50").rankings] == [[6], [3, 2]]
    assert "DIFFERENT WORKLOADS: runs 3 and 4 differ in cold cache" in orch("compare 3 4").words
    assert orch("compare job:2 job:3").status == 4


@pytest.mark.parametrize(
    ("other", "words"),
    [(untuned(20), "is tuned, and run 2 on t4 is not")]
    + [(disturbed(20, code), f"disturbed ({code})") for code in ("throttled", "gpu_shared", "busy_host")],
)
def test_an_unfair_comparison_says_so(other, words):
    submit((cell(), outcome(10)), (cell(device="t4"), other))
    for line in ("compare 1 2", "compare 2 1", "compare resnet50"):
        assert "UNFAIR" in orch(line).words and words in orch(line).words and "unfair" in codes(line)


def test_runs_with_other_input_values_are_an_unfair_pair():
    other = replace(cell(), workload=replace(cell().workload, inputs_hash="other"))
    for where in (cell(), cell(), other):
        submit((where, outcome(10)))
    for line in ("compare 1 {}", "gate {} --baseline job:1"):
        assert "UNFAIR: runs 1 and 3 had different input values" in orch(line.format(3)).words
        assert "UNFAIR" not in orch(line.format(2)).words


def test_the_gain_of_tuning_on_one_device_is_a_fair_question():
    submit((cell(), outcome(10)), (cell(schedule="default"), untuned(20)))
    assert codes("compare 1 2") == []


def test_a_jobs_table_and_compare_give_one_interval():
    for _ in range(6):
        runs = submit((cell(), outcome(10)), (cell(device="t4"), outcome(11, worker="t4")))
    assert rank_job(runs)[0].pairs[0].comparison == orchestrator.compare(runs[0].id, runs[1].id)


@pytest.mark.parametrize("subject", ["", "a b c", "a,b,c", "job:1"])
def test_geometric_mean_is_over_the_workloads_that_both_devices_ran(subject):
    times = {("a", "p4"): 10, ("a", "t4"): 20, ("b", "p4"): 1, ("b", "t4"): 8, ("c", "p4"): 1000}
    submit(*((cell(*where), outcome(ms, worker=where[1])) for where, ms in times.items()))
    p4, t4 = orch_json(f"compare {subject}")["matrix"]["columns"]
    assert (p4["device"], t4["runs"], t4["geometric_mean"]["ratio"]) == ("p4", [2, 4, None], pytest.approx(4))
    shown = orch(f"compare {subject} --devices t4,p4").words
    assert "c b1 - 1000 geometric mean 1.00x 0.25x" in shown and "over 2 workloads" in shown


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        ("", {"p4": 16, "t4": 16}),
        ("--max-latency 10ms", {"p4": 1, "t4": None}),
        ("--max-latency 10 --percentile p50", {"p4": 8, "t4": None}),
        ("--max-latency 0.018s --devices t4", {"t4": 8}),
    ],
)
def test_best_batch_has_the_most_throughput_within_the_limit(sweep, flags, best):
    found = orch_json(f"compare resnet50 {flags}")["best_batches"]
    assert {each["device"]: each["batch"] for each in found} == best


def test_throughput_per_watt_and_per_price_where_known(sweep):
    Path("orch.toml").write_text("[devices.p4]\nprice = 200\n")
    found = orch_json("compare resnet50")["best_batches"]
    assert [(each["throughput_per_watt"], each["throughput_per_price"]) for each in found] == [
        (32, 5),
        (32, None),
    ]
    assert "few_samples" in codes("compare resnet50 --max-latency 10")
    assert "unknown" in orch("compare resnet50 --max-latency 10").words
    assert "unknown" not in orch("compare resnet50 --max-latency 10 --percentile 50").words
    Path("orch.toml").write_text("[devices.p4\n")
    assert codes("compare resnet50") == ["no_prices"]


def test_prices_come_from_a_hub_and_a_silent_one_is_not_waited_for(sweep, monkeypatch, tmp_path):
    tracker = f"[tracker]\nport = {support.free_port()}\n"
    Path("hub.toml").write_text(f"{tracker}[devices.t4]\nprice = 400\n")
    Path("orch.toml").write_text(tracker)
    hub_home = {"ORCH_HOME": str(tmp_path / "hub"), "PATH": "/usr/bin:/bin", "ORCH_LOCK_DIR": str(tmp_path)}
    support.orch("tracker", "start", "--config", "hub.toml", env=hub_home)
    try:
        support.eventually(lambda: compare_model("resnet50").choices[0][1].per_price == 2, timeout=20)
    finally:
        support.orch("tracker", "stop", env=hub_home)
    monkeypatch.setattr("orchestrator.history.prices._HUB_PATIENCE_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        Path("orch.toml").write_text(f"[tracker]\nport = {silent.getsockname()[1]}\n")
        assert [each.per_price for each in compare_model("resnet50").choices[0]] == [None, None]


def test_changes_are_shown_with_what_differs_there():
    for n, ms in enumerate([10, 10.1, 9.9, 10, 13, 13.1, 12.9, 13]):
        submit((cell(weights=f"w{n // 4}"), outcome(ms)), (cell(batch=8), outcome(50) if n else FAILED))
    [change] = orch_json("history --changes")["changes"]
    assert (change["before"], change["after"], change["ratio"]) == (7, 9, pytest.approx(1.3))
    assert "10.00 -> 13.00 ms, 1.30x" in (shown := orch("history --changes").words) and "w0 -> w1" in shown
    assert "6 ok runs" in orch("history --changes --job 1").stderr


@pytest.mark.parametrize(
    ("terminal", "encoding", "drawn"),
    [(True, "utf-8", True), (True, "ascii", False), (False, "utf-8", False)],
)
def test_bars_and_sparklines_only_where_they_can_be_shown(sweep, monkeypatch, terminal, encoding, drawn):
    monkeypatch.setenv("TERM", "xterm")
    submit((cell(), outcome(7)))
    views = standings_summary(compare_model("resnet50")), trends.trends(orchestrator.list_runs())
    for view in (*views, trends.run_shape(orchestrator.get_run(1))):
        console = Console(file=io.TextIOWrapper(io.BytesIO(), encoding), width=80, force_terminal=terminal)
        lines = ["".join(part.text for part in line) for line in console.render_lines(view, pad=False)]
        assert "".join(lines).isascii() != drawn and all(len(line) <= 80 for line in lines)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compare 1 2 3", "just two"),
        ("compare 1 resnet50", "does not name a run"),
        ("compare gone.json 1", "cannot read gone.json"),
        ("compare 1 2 --max-latency 5", "go with models"),
        ("compare resnet50 --max-latency 0", "above zero"),
        ("compare resnet50 --max-latency nan", "such as 10ms"),
        ("compare resnet50 --percentile 97", "50, 90, 95, 99, 100"),
        ("gate 1 --baseline 1 --threshold 0.05", "could mean 5% or 0.05%"),
        ("gate 1 --baseline 1 --threshold=-5%", "such as 5%"),
        ("gate 9 --baseline 1", "no run"),
        ("gate 1 --baseline a.json --junit a.json", "overwritten"),
    ],
)
def test_bad_input_names_the_fix(sweep, line, words):
    result = orch(line)
    assert result.status == 2 and words in str(result.exception)


def test_amounts_as_people_type_them():
    assert [percentage(text) for text in ("5%", "5", " 0.5 %", "0")] == [0.05, 0.05, 0.005, 0]
    assert [milliseconds(text) for text in ("10", "10 MS", ".5s", "500us")] == [10, 10, 500, 0.5]


@pytest.mark.parametrize(
    ("runtime", "threads", "unfair"), [("tvm", 2, False), ("torch", 1, False), ("torch", 2, True)]
)
def test_pairing_excuses_a_busy_host_only_where_both_sides_suffer_alike(runtime, threads, unfair):
    busy = disturbed(10, "busy_host")
    busy = replace(busy, worker=replace(busy.worker, threads=threads))
    submit((cell(), busy), (cell("other", runtime=runtime), busy))
    with Store.open() as store:
        assert bool(unfairness(store.run(1), store.run(2), paired=True)) == unfair


@pytest.mark.parametrize("line", ["compare 1 2", "compare job:1 job:2", "compare"])
def test_every_ratio_to_a_baseline_says_what_it_was_allowed(line):
    for own in (True, False):
        peer = observed(20, exported_program=own, compiled=False, cuda_graph=True, tf32=False)
        submit(
            *[
                each
                for name in "ab"
                for each in ((cell(name), outcome()), (cell(name, runtime="torch"), peer))
            ]
        )
    assert ", not compiled, CUDA graph, no TF32." in orch(line).words
    assert "allowed" in {each["what"] for each in orch_json("compare 2 6")["differences"]}


@pytest.mark.parametrize(("ms", "said"), [(17.2, False), (20, True)])
def test_medians_that_disagree_with_the_paired_ratio_are_explained(ms, said):
    ratios = [1.69, 1.70, 1.71, 1.72, 1.73]
    submit((cell(), paired(outcome(10), 0, ratios)), (cell(runtime="torch"), paired(outcome(ms), 1, ratios)))
    assert ("The medians of runs 1 and 2 differ by 2.00x" in orch("compare 1 2").words) == said


@pytest.mark.parametrize("subjects", ["1 2", "job:1 job:2", "", "--json job:1 job:2"])
def test_markdown_has_the_tables_and_warnings_with_names_as_text(subjects):
    name = "<b>*a*|\\|[x](y)@me"
    for _ in range(2):
        submit((cell(name, name), outcome(10)), (cell(name, "t4"), disturbed(20, "throttled")))
    assert orch(f"compare {subjects} --markdown out/pr.md").stdout == orch(f"compare {subjects}").stdout
    page = MarkdownIt("commonmark").enable("table").render(Path("out/pr.md").read_text())
    assert ">20.00</td>" in page and "<li>throttled: run" in page and "█" not in page
    assert "&lt;b&gt;*a*|" in page and not re.search("<(b|em|a)[ >]", page)


@pytest.mark.parametrize("file", ["a.json", "17", "model.onnx", "home/orch.db"])
def test_markdown_does_not_overwrite_a_subject(releases, file):
    assert "--markdown summary.md" in str(orch(f"compare --markdown {file} job:1").exception)
