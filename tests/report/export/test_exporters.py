import csv
import gc
import html
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orch_db import bulk_queries
from orchestrator import list_runs, to_records
from orchestrator.errors import InputError
from orchestrator.formats.flat import COLUMNS
from orchestrator.history.transfer import choose
from orchestrator.report.export import EXPORTERS
from orchestrator.report.export.as_markdown import literal
from orchestrator.store import Store, controller
from orchestrator.text import visible
from tests.history.made import orch
from tests.report.page.test_data import loaded
from tests.store.sample_history import AWKWARD, exported, fill, read_runs
from tests.store.sample_values import cell, outcome, start, submit

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_has_exact_numbers_and_no_formula(tmp_path):
    fill()
    rows, records = csv_rows(exported(tmp_path / "a.csv")), to_records(list_runs())[::-1]
    assert [list(row) for row in rows] == [list(record) for record in records]
    assert (
        float(rows[0]["median_ms"]) == records[0]["median_ms"] == outcome(1 / 3).measurement.latency_ms.median
    )
    assert (rows[0]["tag.release"], rows[0]["hardware.cores"], rows[4]["median_ms"]) == ("1.4", "[0, 1]", "")
    assert rows[4]["model"] == rows[4]["error"] == rows[4]["tag.-k"] == f"'{AWKWARD}"
    assert records[4]["model"] == AWKWARD and records[4]["tag.release"] is None


def test_flat_columns_are_documented():
    docs = (Path(__file__).parents[3] / "docs/reference/formats.md").read_text(encoding="utf-8")
    assert [name for name in COLUMNS if f"`{name}`" not in docs] == []


def test_markdown_has_a_row_for_each_run_and_no_time_for_a_wrong_one(tmp_path):
    fill()
    page = MARKDOWN.render(exported(tmp_path / "a.md").read_text(encoding="utf-8"))
    rows = [re.findall("<td.*?>(.*)</td>", row) for row in page.split("<tr>")[2:]]
    assert [row[7:9] for row in rows[:3]] == [["ok", "0.3333"], ["ok", "12.00"], ["wrong", ""]]
    assert "p99 ms</th>" in page and [row[10] for row in rows[1:3]] == ["unknown", ""]
    assert len(rows) == 7 and "<b>" not in page


def test_markdown_has_no_time_for_an_overloaded_run(tmp_path):
    place, result = loaded(cell(), 400, None, utilization=2)
    load = replace(result.measurement.load, p50_ms=None)
    with Store.open() as store:
        submit(store, (place, replace(result, measurement=replace(result.measurement, load=load))))
    assert "| ok | unknown |  | unknown | 400.0 |" in exported(tmp_path / "a.md").read_text(encoding="utf-8")
    assert orch("history").words.endswith(" ok -")


@given(st.lists(st.sampled_from([*"a_*`|[]()<>&#!~:@$ \n", "\\a", "www.", "&amp;"]), min_size=1).map("".join))
def test_any_text_stays_text_in_a_markdown_cell(words):
    page = MARKDOWN.render(f"| a | b |\n| - | - |\n| {literal(words)} | end |\n")
    first, second = re.findall("<td>(?:<code>)?([^<]*)(?:</code>)?</td>", page)
    assert (html.unescape(first).strip(), second) == (visible(words).strip(), "end")


def test_refs_and_filters_choose_what_history_would(db, tmp_path, monkeypatch):
    fill()
    with Store.open() as store:
        start(store, cell())
    monkeypatch.setattr(controller, "has_left", lambda *_: True)

    def ids(*refs, **filters):
        return [run.id for run in read_runs(exported(tmp_path / "a.json.gz", None, *refs, **filters))]

    for filters in (
        {"model": "RESNET50", "runtime": "tvm"},
        {"status": "cancelled"},
        {"status": "queued"},
        {"tags": {"-k": AWKWARD}, "since": "1h"},
        {"until": "yesterday"},
        {"job": 2**40},
        {"batch": 1},
        {"batch": 2**70},
    ):
        assert ids(**filters) == [run.id for run in list_runs(**filters)][::-1]
    assert ids("5", "job:3", "tag:release=1.4", "1") == [1, 2, 3, 5, 6, 7]
    assert ids("job:1", status="ok") == [1, 2] and ids("latest") == [8]
    assert ids(str(exported(tmp_path / "all.json")), device="t4") == [4, 5, 7]


def test_a_file_never_stands_for_the_stored_runs_with_its_ids(tmp_path):
    fill()
    exported(tmp_path / "a.json").rename("baseline")
    with Store.open() as store, pytest.raises(InputError, match="is a file"):
        choose(store, [" baseline"], {})


def test_failed_export_leaves_the_old_file_and_never_replaces_a_database(tmp_path, monkeypatch):
    fill(tmp_path / "x.csv")
    with pytest.raises(InputError, match="is a database"):
        exported(tmp_path / "x.csv", tmp_path / "x.csv")

    def full_disk(snapshot, out):
        out.write("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    monkeypatch.setitem(EXPORTERS, "csv", full_disk)
    with pytest.raises(InputError, match="No space left"):
        exported(tmp_path / "a.csv", tmp_path / "x.csv")
    assert (tmp_path / "a.csv").read_text() == "old" and not list(tmp_path.glob(".*"))


def test_export_holds_one_page_however_many_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk_queries, "_PAGE", 5)
    with Store.open() as store:
        for count in (10, 100):
            submit(store, *[(cell(), outcome())] * count)

    def peak(kind, ref):
        gc.collect()
        tracemalloc.start()
        try:
            exported(tmp_path / f"a.{kind}", None, job=ref)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for kind in ("json", "csv"):
        assert peak(kind, 2) < 2 * peak(kind, 1)
