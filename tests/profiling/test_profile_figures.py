from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orch_worker.protocol import FaultError, WorkerInfo
from orch_worker.tasks.profiling import Recorder
from orch_worker.tasks.profiling_cuda import without_events
from orchestrator.measure.kernels import time_kernels
from orchestrator.measure.remote import OurWorker
from orchestrator.measure.values import KernelTimes
from orchestrator.profiling.breakdown import kernel_times
from orchestrator.profiling.diff import difference, side_by_side
from orchestrator.profiling.warnings import Evidence, warnings_of
from orchestrator.report.export.trace import trace
from orchestrator.values import Blob, Kernel, ProfileRound, sum_ms, whole_ms
from tests.profiling.samples import CONV, DENSE, TAKE, profile


def names(lines):
    return [[kernel and kernel.name for kernel in line] for line in lines]


def test_a_kernel_has_the_time_of_all_its_calls_and_the_sum_is_not_scaled():
    conv, dense, take = kernel_times(profile())
    assert (conv.calls, conv.ms, conv.share, conv.gflops, conv.of_peak) == (2, 3.0, 0.75, 20.0, 0.2)
    assert (dense.origin, dense.gflops, take.gflops, take.of_peak) == ("tuned", 8.0, None, None)
    assert (sum_ms(profile()), whole_ms(profile())) == (4.0, 4.4)


@pytest.mark.parametrize(
    ("name", "ms", "share"),
    [
        ("conv_0", 0.15, None),
        ("conv_winograd_0", 0.15, 2),
        ("conv_winograd_0", 0.05, None),
        ("strassen_0", 0.27, 10 / 9),
        ("strassen_0", 0.25, None),
        ("inner_product_0", 0.25, 1.2),
        ("inner_product_0", 0.15, None),
        ("int8_conv", 0.15, 2),
    ],
)
def test_a_share_of_the_peak_that_a_kernel_cannot_reach_is_withheld(name, ms, share):
    (found,) = kernel_times(profile((Kernel(name, "ruled", ("Conv",), "", 1, CONV.flops), ms)))
    assert found.of_peak == pytest.approx(share)


def test_a_call_that_the_artifact_does_not_describe_still_counts():
    known = profile()
    bare = replace(known, artifact=replace(known.artifact, kernels=()))
    slowest = kernel_times(bare)[0]
    assert (slowest.name, slowest.ms, slowest.origin) == ("conv_0", 3.0, None)


def test_kernels_match_by_key_then_by_what_they_are_and_never_by_name_alone():
    renamed, half = replace(CONV, name="conv_7", shapes="other"), replace(DENSE, name="m", key="fp16")
    namesake = Kernel("conv_0", "ruled", ("Conv",), "1x9", 1, 5, "another")
    other = profile((renamed, 4.0), (half, 1.0), (namesake, 0.1), (TAKE, 0.2))
    assert names(side_by_side([profile(), other])) == [
        ["conv_0", "conv_7"],
        ["matmul_1", "m"],
        ["take", "take"],
        [None, "conv_0"],
    ]


KERNELS = st.builds(
    Kernel,
    st.sampled_from("abcd"),
    st.just("ruled"),
    st.sampled_from([(), ("Conv",)]),
    st.sampled_from("xy"),
    st.just(1),
    st.just(0),
    st.sampled_from(["", "k1", "k2"]),
)


@given(st.lists(st.lists(KERNELS, min_size=1, unique_by=lambda each: each.name), min_size=1, max_size=4))
def test_every_kernel_stands_on_exactly_one_line(artifacts):
    lines = names(side_by_side([profile(*((kernel, 1.0) for kernel in each)) for each in artifacts]))
    for column, kernels in enumerate(artifacts):
        assert sorted(filter(None, (line[column] for line in lines))) == sorted(k.name for k in kernels)


def test_a_difference_names_the_kernel_that_changed_and_adds_up():
    after = profile((CONV, 1.0), (DENSE, 1.5), (CONV, 2.0))
    found = difference(profile(), after)
    dense, take, conv = found.kernels
    assert (dense.ms, dense.comparison.ratio, dense.comparison.verdict) == (1.0, 3.0, "slower")
    assert (take.ms, take.b, take.comparison, conv.comparison.verdict) == (-0.5, None, None, "same")
    assert sum(each.ms for each in found.kernels) == sum_ms(after) - sum_ms(profile())


def test_a_small_change_needs_interleaved_rounds():
    before, after = profile((CONV, 1.0)), profile((CONV, 1.04))
    assert difference(before, after).whole.verdict == "slower"
    assert difference(before, replace(after, lease="later")).whole.verdict == "inconclusive"


def test_a_time_too_short_for_the_clock_has_no_ratio_and_no_rate():
    nothing = profile((CONV, 0.0), (DENSE, 1.0))
    assert difference(nothing, profile()).kernels[0].comparison is None
    assert kernel_times(nothing)[-1].gflops is None


@given(st.lists(st.floats(1e-6, 1e-3), min_size=1, max_size=9), st.floats(0, 5e-6))
def test_the_cost_of_an_event_is_found_and_taken_off(kernels, event):
    twice = kernels * 2
    groups = [sum(twice[at : at + 8]) + event for at in range(0, len(twice), 8)]
    assert without_events([each + event for each in twice], groups) == pytest.approx(twice)


def test_calls_that_are_captured_as_a_graph_are_recorded_once():
    import tvm_ffi

    recorder, function = Recorder(), tvm_ffi.convert(lambda: None)

    def call(name, *inside):
        recorder(function, name, True, None)
        for each in inside:
            call(each)
        recorder(function, name, False, None)

    call("first")
    call("vm.builtin.cuda_graph.run_or_capture", *["a", "vm.builtin.reshape", "a", "b"] * 2)
    call("last")
    assert [each.name for each in recorder.calls] == ["first", "a", "a", "b", "last"]


class Card(OurWorker):
    """A worker on which some methods fail."""

    def __init__(self, **faults):
        self.info, self.faults = WorkerInfo("w", hardware={"gpu": "Tesla P4"}), faults

    def upload(self, blob, on_progress):
        return 0

    def run_task(self, task):
        if code := self.faults.get(method := task.options["method"]):
            raise FaultError(code, f"{method} broke")
        return {"names": ["k"], "calls_ms": [1.0], "whole_ms": 1.0, "passes": 3}


def test_a_method_that_fails_gives_way_to_the_next_and_says_so(tmp_path):
    blob = Blob(tmp_path, "0", 0)
    found = time_kernels(Card(graph="crash"), blob, blob)
    (warning,) = warnings_of(Evidence(profile(), [found], None, None))
    assert (found.method, warning.code) == ("stream", "rough_method") and "graph broke" in warning.message
    with pytest.raises(FaultError, match="graph broke"):
        time_kernels(Card(graph="out_of_memory"), blob, blob)
    with pytest.raises(FaultError, match="graph broke"):
        time_kernels(Card(graph="runtime", stream="crash", loop="crash"), blob, blob)


@pytest.mark.parametrize(("whole", "codes"), [(4.6, []), (4.8, ["unaccounted"]), (3.4, ["unaccounted"])])
def test_a_sum_far_from_the_whole_is_a_warning(whole, codes):
    made = profile((CONV, 4.0), rounds=(ProfileRound(whole, (4.0,), 3),))
    rounds = [KernelTimes(made.calls, (4.0,), whole, 3, "clock")]
    assert [each.code for each in warnings_of(Evidence(made, rounds, None, None))] == codes


def test_a_trace_lays_the_calls_end_to_end_in_microseconds():
    events = trace([profile(), profile(device="t4")])["traceEvents"]
    slices = [
        (each["name"], each["ts"], each["dur"]) for each in events if each["ph"] == "X" and each["pid"] == 2
    ]
    assert slices == [
        ("resnet50", 0, 4400),
        ("Conv+Relu", 0, 1000),
        ("Gemm", 1000, 500),
        ("Conv+Relu", 1500, 2000),
        ("Gather", 3500, 500),
    ]
