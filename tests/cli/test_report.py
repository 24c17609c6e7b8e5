import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from orchestrator import text
from orchestrator.cli.main import app
from orchestrator.errors import InputError
from orchestrator.history import compare
from orchestrator.store import Store
from tests.profiling.samples import profile
from tests.store.sample_values import FAILED, cell, outcome, submit
from tests.support import error_line


def orch(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def report(*arguments):
    said = orch("report", *arguments, "--out", "page.html")
    assert (said.exit_code, said.stdout) == (0, "")
    html = Path("page.html").read_text(encoding="utf-8")
    data = json.loads(re.search('id="data">(.*?)</script>', html)[1])
    assert said.stderr.splitlines()[:-1] == data["leftOut"]
    return data


def ids(*arguments):
    return [run["id"] for run in report(*arguments)["runs"]]


@pytest.fixture
def runs():
    with Store.open() as store:
        submit(
            store, (cell(device="1080ti"), outcome(5, worker="b")), (cell("bert"), FAILED), tags={"v": "1"}
        )
        for ms in (10, 12, 9):
            submit(store, (cell(), outcome(ms)))


def test_an_empty_history_gets_one_line_and_no_file():
    assert "no runs yet" in error_line("report", status=4)
    assert not [path for path in Path().rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", [5, 4, 3, 2, 1]),
        ("--model BERT", [2]),
        ("latest job:1 1", [5, 2, 1]),
        ("tag:v=1 latest --device P4 --status ok --since 1d", [5]),
        ("job:1 job:2 --tag v=1 --runtime tvm --model resnet50 --job 1 --until today", [1]),
    ],
)
def test_refs_and_filters_choose_the_runs(runs, line, expected):
    assert ids(*line.split()) == expected


def test_a_limit_keeps_each_cells_last_result_and_says_so(runs):
    data = report("--limit", "1")
    assert [run["id"] for run in data["runs"]] == [5, 1] and "newest 1," in data["leftOut"][0]
    assert ids("--limit", "1", "--device", "p4") == [5]
    assert ids("--limit", "1", "job:1", "job:2", "job:3") == [4, 1]


def test_a_ratio_is_the_one_that_compare_gives(runs):
    (found,) = report()["runs"][0]["against"].values()
    assert re.findall(r"[\d.]+", found["ratio"]) == re.findall(r"[\d.]+", text.ratio(compare(1, 5)))


def test_a_files_runs_keep_their_own_samples_and_count_once(runs):
    orch("export", "--format", "json", "--out", "ours.json")
    assert ids("ours.json", "job:1") == [5, 4, 3, 2, 1]
    with Store.open("other.db") as store:
        submit(store, (cell(device="t4"), outcome(70)))
    ours, theirs = (run for run in report("1", "ours.json", "--db", "other.db")["runs"] if run["id"] == 1)
    assert [round(run["spread"]["box"][2]) for run in (ours, theirs)] == [70, 5]


def test_a_files_profiles_are_shown(runs):
    with Store.open() as store:
        run = store.run(5)
        store.profiles.add(replace(profile(), run=5, cell=run.cell, artifact=run.outcome.artifact))
    orch("export", "--format", "json", "--out", "ours.json")
    made = report("ours.json", "--db", "empty.db")
    assert [run["id"] for run in made["runs"] if "profile" in run] == [5, 4, 3]


def test_prices_come_from_the_fleet_file(runs):
    Path("orch.toml").write_text("[devices.1080ti]\nprice = 400\n")
    assert [run["perPrice"] for run in report("1", "5")["runs"]] == [None, pytest.approx(0.5)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--out .", "is a folder"),
        ("--out absent/page.html", "no folder"),
        ("--out home/orch.db", "not a web page"),
        ("--limit 99999999", "at most"),
        ("nonsense", "does not name a run"),
        ("latest --since someday", "as a date"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(runs, line, cause):
    with pytest.raises(InputError, match=cause):
        orch("report", *line.split())
    assert ids() == [5, 4, 3, 2, 1]
