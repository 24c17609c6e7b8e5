from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.report.page import data, findings
from orchestrator.report.page.data import Source, page_data
from orchestrator.report.page.labels import MAX_TEXT, clip
from orchestrator.values import NEW_TOKENS, Fidelity, Load, Round, Run, RunWarning, TensorSpec, Traffic
from tests.history.made import observed
from tests.profiling.samples import profile
from tests.store.sample_values import FAILED, PHASES, cell, outcome, wrong


def runs_of(*results):
    """A job for each (cell, outcome) or (cell, outcome, tags), given oldest first; returned newest first."""
    start = datetime(2026, 3, 1, tzinfo=UTC)
    return [
        Run(n, n, place, result, dict(*tags), "ci", "orch submit x", start + timedelta(hours=n), None)
        for n, (place, result, *tags) in enumerate(results, 1)
    ][::-1]


def page(*results):
    return page_data(Source(runs_of(*results)))


def cold(ms=10.0):
    warm = outcome(ms)
    return replace(warm, measurement=replace(warm.measurement, telemetry={"cold_cache": True}))


def changed(place, **workload):
    return replace(place, workload=replace(place.workload, **workload))


def lossy(ms, snr_db):
    plain = outcome(ms)
    return replace(plain, measurement=replace(plain.measurement, fidelity=Fidelity(snr_db, 0.99, 0.75, 32)))


def loaded(place, rate, p99, utilization=0.5):
    """A run under load, whose p50 is 5 ms. With no `p99`, it had too few requests."""
    tail = (p99, p99 * 0.9, p99 * 1.2) if p99 else (None,) * 3
    plain, load = outcome(5), Load(rate, 1, 900, rate, utilization, 5, 4.9, 5.1, *tail)
    result = replace(plain, measurement=replace(plain.measurement, load=load))
    return changed(place, traffic=Traffic(1, rate, None)), result


def generating(place, first_ms, next_ms):
    inputs = TensorSpec("ids", (1, 128), "int64"), TensorSpec(NEW_TOKENS, (1, 8), "int64")
    return changed(place, inputs=inputs), observed(
        first_ms + 7 * next_ms, first_token_ms=first_ms, next_token_ms=next_ms
    )


def tokens(batch, length):
    return changed(cell(batch=batch), inputs=(TensorSpec("ids", (batch, length), "int64"),))


def test_only_ok_runs_have_times_or_ratios():
    failed, mistaken, ok = page((cell(), outcome()), (cell(device="a"), wrong()), (cell(), FAILED))["runs"]
    assert ok["ms"]["median"] == pytest.approx(10) and ok["rate"]["median"] == pytest.approx(100)
    assert ok["rate"]["low"] == pytest.approx(1000 / ok["ms"]["high"])
    assert not {"ms", "rate", "spread", "against"} & {*failed, *mistaken} and "against" not in ok
    assert failed["problem"] == ("failed (crash)", "the kernel crashed")
    assert mistaken["problem"] == ("wrong", "output 0 differs by 3.5")


@pytest.mark.parametrize(
    "other",
    [
        (cell(device="b", batch=2, graph="other"), outcome()),
        (changed(cell(device="b", batch=2), precision="fp16"), outcome()),
        (cell(device="b", batch=2), cold()),
        (cell(device="b"), cold()),
        (replace(tokens(1, 128), device="b"), outcome()),
    ],
)
def test_different_work_shares_no_ratio_no_line_and_no_label(other):
    made = page((cell(), outcome()), other)
    first, second = made["workloads"]
    assert first["family"] != second["family"] and first["detail"] != second["detail"]
    assert not any("against" in run for run in made["runs"])


def test_batch_sizes_share_a_line_only_at_one_sequence_length():
    shapes = [(1, 128), (8, 128), (1, 1024), (8, 1024), (128, 128)]
    made = page(*((tokens(*shape), outcome()) for shape in shapes))
    assert [workload["family"] for workload in made["workloads"]] == [0, 0, 2, 2, 0]


def test_every_choice_of_devices_and_tag_has_its_verdict():
    made = page(
        (cell(device="a"), outcome(40), {"v": "1"}),
        (cell(device="b"), outcome(20), {"v": "1"}),
        (cell(device="a"), outcome(10)),
        (cell(device="c"), outcome(20.1)),
    )
    runs = made["runs"]
    verdicts = {
        (runs[faster]["id"], run["id"]): found["verdict"]
        for run in runs
        for faster, found in run.get("against", {}).items()
    }
    assert verdicts == {(3, 2): "slower", (3, 4): "slower", (2, 4): "inconclusive", (2, 1): "slower"}


def test_an_unfair_comparison_says_why():
    hot = outcome(20, warnings=(RunWarning("throttled", "cool it"),))
    unfair, weights = page((cell(), outcome()), (cell(device="b", weights="w2"), hot))["cautions"]
    assert "run 2" in unfair and "throttled" in unfair and "weights" in weights


def test_a_change_point_says_what_changed_and_a_cold_cache_is_none():
    before = [(cell(), outcome(10 + n / 100)) for n in range(8)]
    made = page(*before, *((cell(weights="w2"), outcome(13 + n / 100)) for n in range(8)))
    changes = {run["id"]: run["change"] for run in made["runs"] if "change" in run}
    assert changes == {9: {"size": "+30%", "slower": True, "what": ["weights w1 → w2"]}}
    assert not any("change" in run for run in page(*before, *[(cell(), cold(13))] * 8)["runs"])


def test_each_limit_is_kept_and_named(monkeypatch):
    many = [(cell(device=f"d{n}"), outcome(10 + n), {"a": "1", "b": "2", "c": "3"}) for n in range(4)]
    assert page(*many)["leftOut"] == []
    for name in ("MOST_PAIRS", "MOST_SAMPLED", "MOST_KERNELS", "MOST_TAGS"):
        monkeypatch.setattr(data, name, 2)
    made = page(*many)
    assert len(made["leftOut"]) == 4 and made["kernels"] == []
    assert [sum(field in run for run in made["runs"]) for field in ("against", "spread")] == [2, 2]
    assert made["runs"][0]["tags"] == ["a=1", "b=2"]


def test_every_profile_is_shown_or_named(monkeypatch):
    runs = runs_of(*((cell(f"m{n}", f"d{n}"), outcome()) for n in range(301)))
    source = Source(runs, profile=lambda run: replace(profile(), id=run.id))
    assert all("profile" in run for run in page_data(source)["runs"])
    monkeypatch.setattr(data, "MOST_KERNELS", 10)
    made = page_data(source)
    assert all(run["profiled"] == run["id"] for run in made["runs"])
    assert len(made["profiles"]) < 10 and any("profiles are left out" in line for line in made["leftOut"])


@pytest.mark.parametrize(("samples", "known"), [(35, False), (500, True)])
def test_a_p99_needs_its_samples(samples, known):
    plain = outcome()
    (run,) = page((cell(), replace(plain, measurement=replace(plain.measurement, samples=samples))))["runs"]
    assert run["ms"]["p99"] == (plain.measurement.latency_ms.p99 if known else None)


def test_long_names_are_cut_and_stay_distinct():
    a, b = clip("x" * 100_000 + "a"), clip("x" * 100_000 + "b")
    assert a != b and len(a) < MAX_TEXT + 20


@given(st.lists(st.integers(1, 99_999), min_size=1, max_size=300))
def test_dots_are_real_samples_from_the_least_to_the_greatest(samples):
    found = findings.spread([Round((*samples, float("nan")), 1, PHASES, 0)])
    assert set(found["dots"]) <= set(samples) and len(found["dots"]) == min(len(samples), findings.DOTS)
    assert (found["dots"][0], found["dots"][-1]) == (min(samples), max(samples))
    assert found["box"] == sorted(found["box"])
