import os
import re
from dataclasses import replace
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import orchestrator
from orchestrator.history.gate import judge_against_old
from orchestrator.history.refs import Selection
from orchestrator.home import home
from orchestrator.report.export.gate import markdown
from orchestrator.report.terminal.gate import explanation
from orchestrator.values import NEW_TOKENS, OLD, RunWarning, TensorSpec
from tests import support
from tests.history.made import disturbed, observed, orch, orch_json, paired, served, submit
from tests.store.sample_values import FAILED, cell, outcome, wrong

BASE, BERT = (cell(), outcome(10)), (cell("bert"), outcome(40))


def results(line):
    return [each["result"] for each in orch_json(line)["cells"]]


@pytest.mark.parametrize(
    ("job", "expected", "status"),
    [
        ([(cell(), outcome(10.4)), BERT], ["passed", "passed"], 0),
        ([(cell(), outcome(5)), BERT], ["passed", "passed"], 0),
        ([(cell(), outcome(10.7)), BERT], ["inconclusive", "passed"], 0),
        ([(cell(weights="w2"), outcome(12)), BERT], ["regression", "passed"], 3),
        ([(cell(), outcome(12))], ["regression", "missing"], 3),
        ([BASE], ["passed", "missing"], 4),
        ([BASE, BERT, (cell("new"), outcome())], ["passed", "passed", "missing"], 4),
        ([(cell(), FAILED), BERT], ["missing", "passed"], 4),
        ([(cell(), wrong()), BERT], ["missing", "passed"], 4),
        ([(cell(), observed(10, cold_cache=True)), BERT], ["missing", "passed", "missing"], 4),
        ([(cell(device="t4"), outcome()), BERT], ["missing", "passed", "missing"], 4),
    ],
)
def test_each_cell_gets_a_result_and_the_worst_decides(job, expected, status):
    submit(BASE, BERT)
    submit(*job)
    assert (results("gate 2 --baseline job:1"), orch("gate 2 --baseline job:1").status) == (expected, status)


def loaded(rate, batch_ms, utilization=0.5, search=30.0, **changes):
    where, result = served(rate, search=search)
    measured = result.measurement
    load, phases = (
        replace(measured.load, utilization=utilization),
        replace(measured.phases_ms, end_to_end=batch_ms),
    )
    return where, replace(result, measurement=replace(measured, load=load, phases_ms=phases), **changes)


@pytest.mark.parametrize(
    ("old", "new", "expected", "status", "words"),
    [
        (loaded(400, 2), loaded(390, 2), "passed", 0, "run 2 held 390.0/s, and run 1 held 400/s"),
        (loaded(400, 2), loaded(280, 2.6), "regression", 3, "a batch takes 1.30x as long"),
        (loaded(400, 2), loaded(200, 2.1), "inconclusive", 0, "--rate 400"),
        (loaded(400, 2, warnings=(RunWarning("busy_host", ""),)), loaded(400, 2), "missing", 4, "disturbed"),
        (loaded(400, 2, search=None), loaded(400, 4, 1.6, None), "regression", 3, "serve only 250.0/s"),
        (loaded(400, 2, search=None), loaded(400, 2, 1.01, None), "missing", 4, "was overloaded"),
    ],
)
def test_search_or_overload_is_judged_by_its_rate(old, new, expected, status, words):
    submit(old)
    submit(new)
    done = orch("gate 2 --baseline job:1 --junit gate.xml")
    assert (results("gate 2 --baseline job:1"), done.status) == ([expected], status) and words in done.words
    assert ElementTree.parse("gate.xml").getroot().get("errors") == str(int(status == 4))
    assert orch("gate 2 --baseline job:1 --strict").status == (4 if expected == "inconclusive" else status)


def test_a_runner_with_no_history_finds_a_fifth_in_one_of_many_cells():
    others = [(cell(f"m{n}"), outcome()) for n in range(19)]
    submit(BASE, *others, db="main.db")
    orch("export --db main.db --out main.json")
    submit((cell(), outcome(12)), *others)
    done = support.orch("gate", "latest", "--baseline", "main.json", status=3)
    assert "1 of 20 cells slower by more than 5%" in " ".join(done.stdout.split())
    assert orch("gate latest --baseline main.json --threshold 25%").status == 0


def test_more_comparisons_need_more_evidence():
    others = [(cell(f"m{n}"), outcome()) for n in range(19)]
    submit(BASE, *others)
    submit((cell(), outcome(11.3)), *others)
    assert results("gate 2 --baseline 1 --allow-missing")[:2] == ["regression", "skipped"]
    assert results("gate 2 --baseline job:1")[:2] == ["inconclusive", "passed"]


def test_allow_missing_excuses_neither_a_failure_nor_an_empty_comparison():
    submit(BASE, BERT)
    submit(BASE)
    submit(BASE, (cell("bert"), FAILED))
    submit((cell("new"), outcome()))
    assert [orch(f"gate {job} --baseline job:1 --allow-missing").status for job in (2, 3, 4)] == [0, 4, 4]


@pytest.mark.parametrize("code", ["throttled", "gpu_shared", "busy_host"])
def test_a_disturbed_run_is_no_baseline(code):
    submit(BASE, branch="main")
    submit((cell(), disturbed(15, code)), branch="main")
    submit((cell(), outcome(15)))
    alone = orch("gate 3 --baseline job:2")
    assert alone.status == 4 and code in alone.words
    [found] = orch_json("gate 3 --baseline tag:branch=main")["cells"]
    assert (found["baseline_run"], found["result"]) == (1, "regression")


def test_neither_disturbed_repeats_nor_a_lasting_step_hide_a_regression():
    for result in (*[outcome(10)] * 4, disturbed(30, "throttled")):
        submit((cell(), result))
    for _ in range(4):
        submit((cell(), outcome(12)))
        assert orch("gate latest --baseline job:1").status == 3
    assert orch("gate 6 --baseline job:1").status == 3


def test_a_job_is_never_its_own_baseline():
    submit(BASE, branch="main")
    orch("export --out own.json")
    for ref in ("tag:branch=main", "latest", "tag:a=b", "job:1", "1", "own.json"):
        result = orch(f"gate 1 --baseline {ref}")
        assert result.status == 4 and "no runs of any other job" in result.words
    submit((cell(), outcome(15)), branch="main")
    orch("export --out all.json")
    for ref in ("tag:branch=main", "latest", "all.json"):
        assert orch(f"gate latest --baseline {ref}").status == 3
    assert [orch(f"gate tag:branch=main --baseline job:{job}").status for job in (1, 2)] == [3, 4]


def test_a_new_graph_is_held_to_the_newest_old_one_and_says_so():
    submit((cell(graph="oldest"), outcome(99)), branch="main")
    submit(BASE, branch="main")
    submit((cell(graph="deeper"), outcome(12)))
    result = orch("gate 3 --baseline tag:branch=main")
    assert result.status == 3 and "DIFFERENT WORKLOADS: runs 2 and 3 differ in graph" in result.words
    assert results("gate 3 --baseline tag:branch=main") == ["regression"]


def test_files_hold_every_cell_and_names_stay_text():
    name = "a|b <img src=x> `c` *d* [e](f) @team :tada: www.example.com &amp;\x1b"
    submit((cell(name), outcome(10)), BERT, BASE)
    submit((cell(name), outcome(20)), (cell("bert"), replace(FAILED, error=name)), BASE, **{name: name})
    assert orch("gate 2 --baseline job:1 --markdown out/pr.md --junit out/junit.xml").status == 3
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [case[0].tag for case in suite] == ["failure", "error", "skipped"]  # the last is undecided
    page = MarkdownIt().enable("table").render(Path("out/pr.md").read_text())
    assert not re.search("<img|<a |<em", page) and page.count("<td") == 15
    shown = name.replace("\x1b", "\\x1b")
    assert shown in suite[0].get("name") and unescape(re.sub("<.*?>", "", page)).count(shown) >= 3


@pytest.mark.parametrize("flag", ["--markdown", "--junit"])
def test_files_replace_neither_the_database_nor_the_baseline(flag, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    submit(BASE)
    orch("export --out main.json")
    submit(BASE)
    for taken in (home() / "orch.db", "~/main.json"):
        assert orch("gate 2 --baseline main.json", flag, taken).status == 2
    assert orch("gate 2 --baseline main.json").status == 0


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_regression_fails_and_is_written_though_nobody_reads_the_output(flags):
    submit(BASE)
    submit((cell(), outcome(20)))
    reader, writer = os.pipe()
    os.close(reader)
    line = ("gate", "2", "--baseline", "job:1", "--markdown", "pr.md", *flags)
    with support.background(support.ORCH, *line, stdout=writer) as process:
        os.close(writer)
        assert process.wait() != 0
    assert "Regression" in Path("pr.md").read_text()


def test_every_json_field_is_documented():
    for ms in (10, 10, 10, 20, 20, 20):
        submit((cell(), outcome(ms)), (cell(device="t4"), outcome()))
    documented = set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs/reference/json.md").read_text()))

    def fields(value):
        if isinstance(value, dict):
            return {*value, *(name for key in value if key != "runs" for name in fields(value[key]))}
        return {name for item in value for name in fields(item)} if isinstance(value, list) else set()

    for line in ("gate 6 --baseline job:1", "compare job:1 job:6", "compare", "history --changes"):
        assert fields(orch_json(line)) <= documented


def test_an_undecided_cell_is_never_called_passed_and_strict_exits_4():
    submit((cell(), outcome(10)))
    submit((cell(), outcome(10.1)))
    lenient, strict = orch("gate 2 --baseline job:1"), orch("gate 2 --baseline job:1 --strict")
    assert (lenient.status, strict.status) == (0, 4)
    assert "Undecided" in lenient.words and "passed" not in lenient.words.lower()
    assert "no runs that it was submitted --against" in str(orch("gate 2").exception)


@pytest.mark.parametrize(("mhz", "status"), [(1100, 3), (900, 4)])
def test_a_card_at_its_power_limit_is_a_baseline_while_its_clock_is_the_same(mhz, status):
    capped = observed(10, throttle_reasons=["power_cap"], gpu_clock_mhz=1113)
    submit((cell(), replace(capped, warnings=(RunWarning("throttled", "as 8780d6d stored it"),))))
    submit((cell(), observed(20, throttle_reasons=["power_cap"], gpu_clock_mhz=mhz)))
    result = orch("gate 2 --baseline job:1")
    assert (result.status, "1113 MHz" in result.words) == (status, status == 4)


def old_and_new(ms, ratios=()):
    """A job that was submitted --against a model of 10 ms. With `ratios`, its rounds were paired."""
    results = [(cell("old", graph="g"), outcome(10)), (cell("new", graph="g"), outcome(ms))]
    if ratios:
        results = [(where, paired(result, side, ratios)) for side, (where, result) in enumerate(results)]
    old, new = submit(*results)
    runs = replace(old, tags=OLD), new
    return judge_against_old(Selection("job", "job 1", runs), 0.05)


def test_old_and_new_that_took_whole_rounds_in_turn_get_no_allowance_between_jobs():
    (found,) = old_and_new(10).cells
    assert found.pair.interleaved and (found.result, found.undecided) == ("passed", False)


@pytest.mark.parametrize(
    ("ratio", "result", "undecided"),
    [
        (1.01, "passed", False),
        (1.049, "passed", True),
        (1.051, "inconclusive", True),
        (1.09, "regression", False),
    ],
)
def test_a_paired_cell_is_decided_only_by_an_interval_that_clears_the_threshold(ratio, result, undecided):
    (found,) = old_and_new(10 * ratio, [ratio + step / 200 for step in range(-2, 3)]).cells
    assert (found.result, found.undecided) == (result, undecided)
    assert ("with this --threshold" in explanation(found)) == undecided


def test_markdown_says_why_the_medians_and_the_paired_ratio_disagree():
    assert "The medians of runs 1 and 2 differ by 1.10x" in markdown(old_and_new(11, [1.6] * 5))


def test_runs_in_place_of_an_id_get_one_short_line():
    runs = submit(BASE)
    for given in ((runs,), (runs[0],), (1, runs)):
        with pytest.raises(orchestrator.InputError, match=r"^.{,60}; give .*\.job.{,20}$"):
            orchestrator.gate(*given)


def generated(first_ms, next_ms):
    inputs = TensorSpec("prompt", (1, 128), "int64"), TensorSpec(NEW_TOKENS, (1, 101), "int64")
    times = {"first_token_ms": first_ms, "next_token_ms": next_ms}
    rounds = {f"round_{name}": [ms * (1 + n / 1000) for n in range(5)] for name, ms in times.items()}
    chat = replace(cell("chat"), workload=replace(cell("chat").workload, inputs=inputs))
    return chat, observed(first_ms + 100 * next_ms, **times, **rounds)


@pytest.mark.parametrize(
    ("first_ms", "next_ms", "result"),
    [(51, 10.2, "passed"), (70, 10, "regression"), (70, 5, "regression"), (10, 12, "regression")],
)
def test_a_generation_regresses_if_either_of_its_parts_does(first_ms, next_ms, result):
    submit(generated(50, 10))
    submit(generated(first_ms, next_ms))
    (found,) = orch_json("gate 2 --baseline job:1")["cells"]
    ratios = [each["ratio"] for each in found["comparison"]["generation"].values()]
    assert (found["result"], ratios) == (result, pytest.approx([first_ms / 50, next_ms / 10]))
    assert "first token next token" in orch("gate 2 --baseline job:1").words
