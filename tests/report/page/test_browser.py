"""What the page says, in a real browser."""

import json
from dataclasses import replace

import pytest

from orchestrator.report.page import data
from orchestrator.report.page.data import Source, page_data
from orchestrator.values import Kernel, RunWarning, Traffic, Worker
from tests.profiling.samples import profile
from tests.report.page.test_data import changed, cold, generating, loaded, lossy, observed, runs_of
from tests.store.sample_values import FAILED, cell, outcome, wrong

MODEL = "</script><!--<script><img src=x onerror=alert(1)> $data ${script} \u2028 é"
DEVICE = "<a href='x'>&lt;%{x}"
RUNTIME = "$<b>$"
TAG = "<svg onload=alert(1)>"


@pytest.fixture
def opened(shown):
    return lambda *results, **source: shown(page_data(Source(runs_of(*results), **source), MODEL))


def texts(page, selector):
    return [" ".join(each.split()) for each in page.locator(selector).all_inner_texts()]


def barred(page, section):
    """The figures of the bars of each card."""
    cards = page.locator(f"#{section} .card").all()
    return [[round(float(each.split()[0])) for each in texts(card, ".figures b")] for card in cards]


def drawn(page, section, axis):
    """The values of each trace of each chart."""
    for chart in page.locator(f"#{section} .chart").all():
        chart.scroll_into_view_if_needed()
        chart.locator(".main-svg").first.wait_for()
    script = f"charts => charts.map(chart => chart.data.map(trace => trace.{axis}.map(Math.round)))"
    return page.locator(f"#{section} .chart").evaluate_all(script)


def choose(page, name, value):
    page.click(f"#filter-{name} summary")
    page.locator(f"#filter-{name}").get_by_label(value, exact=True).click()
    page.keyboard.press("Escape")


def test_filters_choose_what_is_ranked_and_drawn(opened):
    page = opened(
        (cell(device="p4"), outcome(40), {"release": "1.3"}),
        (cell(device="1080ti"), outcome(50), {"release": "1.3"}),
        (cell(device="p4"), outcome(20)),
        (cell(device="1080ti"), outcome(10)),
        (cell(device="t4"), outcome(20.1)),
        (cell(device="p4", batch=8), outcome(80)),
        (cell(device="p4"), cold(33)),
        (cell(device="t4"), wrong(1)),
        (cell("bert", "p4", "onnxruntime"), FAILED),
    )
    answer = page.locator("#comparison .answer p").first
    assert barred(page, "comparison") == [[10, 20, 20], [], [80], [33]]
    assert answer.inner_text() == "1080ti · tvm is fastest. Measured on 2026-03-01."
    latency, throughput = map(sorted, drawn(page, "batch", "y"))
    assert (latency, throughput) == ([[10], [20], [20, 80]], [[50], [50, 100], [100]])
    assert drawn(page, "history", "y") == [[[40, 20], [50, 10]]]
    assert "the kernel crashed" in page.inner_text("#trouble")
    assert "2026-03-01 18:00" in page.locator("tr.run").first.inner_text()  # 09:00 UTC

    choose(page, "tag", "release=1.3")
    assert barred(page, "comparison") == [[40, 50]] and answer.inner_text().startswith("p4 · tvm is fastest.")
    page.click("#clear")
    choose(page, "runtime", "tvm")
    for name, value in (("device", "p4"), ("device", "t4"), ("batch", "1"), ("precision", "fp32")):
        choose(page, name, value)
    assert answer.inner_text().startswith("Inconclusive between p4 · tvm and t4 · tvm.")
    choose(page, "model", "bert")
    assert page.inner_text("main") == "No run matches these filters."


def test_names_stay_text_in_the_page_and_in_the_charts(opened):
    def result(ms):
        usual = outcome(ms, warnings=(RunWarning(TAG, MODEL),))
        kernels = (Kernel(TAG, "ruled", (DEVICE,), MODEL, 3, 4096),)
        worker = Worker(TAG, TAG, 1, {"gpu": TAG}, {"driver": f"{TAG}{ms // 1}"})
        return replace(usual, artifact=replace(usual.artifact, kernels=kernels), worker=worker)

    page = opened(
        (cell(MODEL, "__proto__"), replace(FAILED, error=MODEL, error_code=TAG)),
        (cell(MODEL, DEVICE, RUNTIME, batch=2), result(30)),
        *((cell(MODEL, DEVICE, RUNTIME), result(ms), {"k": TAG}) for ms in [10] * 8 + [15] * 8),
    )
    label = f"{DEVICE} · {RUNTIME}"
    assert page.inner_text("h3") == MODEL.replace("\u2028", "\\u2028") + ", batch 1"
    assert page.text_content("#comparison .name")[1:] == label
    assert texts(page, "#overview th") == ["model", "__proto__", DEVICE]
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".js-plotly-plot").count() == 3
    assert f"software.driver {TAG}10 → {TAG}15" in page.inner_text("#history")
    page.locator("#batch .point").first.hover(force=True)
    assert page.text_content("#batch .hovertext tspan.line") == label

    choose(page, "tag", f"k={TAG}")
    choose(page, "device", DEVICE)
    page.locator("tr.run a").first.click()
    page.reload()
    assert page.inner_text("#count") == "16 of 18 runs"
    name, operators, _, *rest = page.locator("dialog td").all_inner_texts()
    assert (name, operators, rest) == (TAG, DEVICE, ["ruled", "3", "4,096"])
    assert page.locator("a:not([href^='#']), img, [onload], [onerror]").count() == 0
    assert len(json.loads(page.text_content("#data"))["runs"]) == 18


def test_a_run_with_a_profile_shows_its_kernels_times(opened):
    page = opened((cell(), outcome()), profile=lambda run: profile())
    assert "ok, profiled" in page.inner_text("tr.run")
    page.locator("tr.run a").first.click()
    first = page.locator("dialog tbody tr").first.locator("td").all_inner_texts()
    assert first[:7] == ["3.000", "75.0%", "20.0", "20%", "ruled", "2", "Conv, Relu"]
    assert "add up to 4.000 ms, and the whole took 4.400 ms" in page.inner_text("dialog")


def test_many_workloads_are_drawn_a_few_at_a_time(opened):
    page = opened(*((cell(f"model{n}", batch=batch), outcome()) for n in range(4) for batch in (1, 2)))
    assert len(barred(page, "comparison")) == 6
    page.locator("#comparison").get_by_text("Show more (2 not shown)").click()
    assert len(barred(page, "comparison")) == 8 and page.is_hidden("#comparison .more")
    assert not page.locator("#batch .chart").last.inner_html()  # still out of view
    assert page.locator("#fidelity, #tokens, #load").count() == 0


def test_failures_and_dates_stand_with_the_answer(opened):
    page = opened(
        (cell(), outcome(10)),
        *[(cell(device="t4"), outcome(20))] * 168,
        (cell(), wrong()),
        (cell(device="t4", batch=64), replace(FAILED, error_code="out_of_memory")),
        (cell("bert"), FAILED),
    )
    assert texts(page, "#overview td") == [
        "bert batch 1, fp32, input 1x3x224x224",
        "tvm, batch 1: failed (crash) in run 172 on 2026-03-08.",
        "",
        "resnet50 batch 1, fp32, input 1x3x224x224",
        "10.00 ms fastest tvm, 2026-03-01 tvm, batch 1: wrong in run 170 on 2026-03-08.",
        "20.00 ms 2.00× (1.79–2.24) tvm, 2026-03-08 "
        "tvm, batch 64: failed (out_of_memory) in run 171 on 2026-03-08.",
    ]
    assert texts(page, "#comparison .answer")[:2] == [
        "p4 · tvm is fastest. Measured on 2026-03-01. "
        "The newest on p4 · tvm: wrong in run 170 on 2026-03-08.",
        "No run has a result. The newest on p4 · tvm: failed (crash) in run 172 on 2026-03-08.",
    ]
    assert "Batch 64 on t4 · tvm: failed (out_of_memory)" in page.inner_text("#batch")


def test_a_device_is_named_though_its_runtimes_tie(opened):
    page = opened(
        (cell(), outcome(10)), (cell(runtime="torch"), outcome(10.1)), (cell(device="pi"), outcome(90))
    )
    assert "p4 is the fastest device. Inconclusive between tvm and torch." in page.inner_text(".answer")
    assert texts(page, ".best") == ["10.00 ms fastest tvm"]


def test_a_ratio_past_the_limit_says_that_it_has_no_interval(opened, monkeypatch):
    monkeypatch.setattr(data, "MOST_PAIRS", 0)
    page = opened((cell(), outcome(10)), (cell(device="pi"), outcome(90)))
    assert texts(page, ".ratio") == ["lowest median", "9.00× (no interval)"] and not texts(page, ".best")


def test_a_history_goes_on_through_a_new_graph(opened):
    page = opened(*[(cell(graph="a"), outcome(10))] * 20, *[(cell(graph="b"), outcome(12))] * 20)
    assert drawn(page, "history", "y") == [[[10] * 20 + [12] * 20, [12]]]
    assert "+20% p4 · tvm, from run 21" in page.inner_text("#history")
    assert "graph a → b" in page.inner_text("#history")
    assert texts(page, "#overview a") == ["12.00 ms"] and barred(page, "comparison") == [[12], [10]]
    assert "another graph since" in texts(page, ".answer")[1]


def test_speed_stands_against_fidelity_and_tokens_have_their_rates(opened):
    page = opened(
        (cell(), outcome(30)),
        (cell(device="t4"), outcome(5)),
        (changed(cell(), precision="int8"), lossy(10, 25.4)),
        generating(cell("lm"), 80, 25),
        generating(cell("lm", "t4"), 200, 10),
    )
    assert drawn(page, "fidelity", "y") == [[[25]]] and drawn(page, "fidelity", "x") == [[[10]]]
    assert texts(page, "#fidelity td") == ["●p4 · tvm, int8", "10.00", "3.00× (2.68–3.36)", "25.4", "75.0%"]
    assert texts(page, "#tokens .figures") == [
        "first token in 200.0 ms, 640.0 prompt tokens/s 100.0 tokens/s",
        "first token in 80.00 ms, 1,600 prompt tokens/s 40.00 tokens/s",
    ]


def test_latency_stands_against_rate_and_apart_from_compute_times(opened):
    page = opened(
        (cell(), outcome(4)),
        *(loaded(cell(), *each) for each in [(150, 99), (150, 30), (50, 10), (5, None), (400, 900, 1.6)]),
        loaded(changed(cell(), precision="int8"), 50, 7),
    )
    assert drawn(page, "load", "x") == [[[50, 150]], [[50]]] and drawn(page, "load", "y") == [
        [[10, 30]],
        [[7]],
    ]
    p99s = ["unknown", "10.00 (9.00–12.00)", "30.00 (27.00–36.00)", "overloaded", "7.000 (6.300–8.400)"]
    assert texts(page, "#load td:nth-child(4)") == p99s
    assert texts(page, "#overview a") == ["4.000 ms"] and barred(page, "comparison") == [[4]]
    assert "at 150/s" in page.inner_text("#history")
    assert texts(page, "tr.run td:nth-child(10)") == [""] * 6 + ["250.0"]


def test_each_line_under_load_has_its_own_mark_in_the_table(opened):
    page = opened(*(loaded(cell(batch=batch), rate, 10) for batch in (1, 8) for rate in (50, 150)))
    drawn(page, "load", "x")
    symbols = page.locator("#load .chart").evaluate("(node) => node.data.map((each) => each.marker.symbol)")
    assert symbols == ["circle", "diamond"] and texts(page, "#load td .mark") == [*"●●◆◆"]
    assert "p4 Xeon, 2 threads" in page.inner_text("#devices")


def test_a_search_is_told_from_a_run_at_the_rate_that_it_found(opened):
    place, result = loaded(cell(), 150, 12)
    page = opened((changed(place, traffic=Traffic(1, None, 50)), result), loaded(cell(), 150, 5))
    assert sorted(texts(page, "#load td:first-child")) == [
        "●p4 · tvm, batch 1, 1 stream",
        "●p4 · tvm, batch 1, 1 stream, at the top rate within 50 ms",
    ]


def test_a_baseline_is_shown_with_what_it_was_allowed(opened):
    place, ours = generating(cell("lm"), 80, 25)
    theirs = observed(400, first_token_ms=50, next_token_ms=50, compiled=False, cuda_graph=True, tf32=False)
    page = opened((place, ours), (replace(place, runtime="torch", schedule=None), theirs))
    for section in ("comparison", "tokens"):
        assert texts(page, f"#{section} li") == ["p4 · torch: not compiled, CUDA graph, no TF32."]


def test_runs_are_sorted_searched_and_linked(opened):
    page = opened(
        (cell(), outcome(9)),
        (cell("bert"), FAILED),
        (cell(), outcome(100), {"v": "1"}),
        (cell(), outcome(20)),
    )
    ids = "tr.run td:first-child"
    for expected in ("1432", "3412"):
        page.locator("#runs").get_by_text("median ms").click()
        assert texts(page, ids) == list(expected)
    for words, expected in (("kernel CRASHED", "2"), ("v=1", "3"), ("resnet p4", "341")):
        page.fill("#runs input", words)
        assert texts(page, ids) == list(expected)
    page.reload()
    assert texts(page, ids) == list("341")
    page.goto(page.locator("tr.run a").first.evaluate("link => link.href"))
    assert page.inner_text("dialog h3") == "Run 3: resnet50, batch 1, fp32, p4 · tvm"
    page.get_by_text("Close").click()
    assert page.is_hidden("dialog") and "run=" not in page.url
    page.goto(page.url.partition("#")[0] + "#run=99&sort=%25&model=gone&section=%22")
    assert page.inner_text("dialog h3") == "This page has no run 99." and "gone" in page.inner_text(
        "#filters"
    )
