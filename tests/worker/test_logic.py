import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orch_worker import protocol, sampling
from orch_worker.host import cores


@given(st.lists(st.integers(1, 4), min_size=1, max_size=6), st.integers(4, 16))
def test_workers_share_cores_only_when_there_are_too_few(threads, size):
    shares = cores.share_out([(count, None) for count in threads], range(size))
    assert [len(set(share)) for share in shares] == threads
    assert len({core for share in shares for core in share}) == min(size, sum(threads))


def test_named_cores_are_left_to_their_worker():
    assert cores.share_out([(1, None), (None, [0])], [0, 1]) == [[1], [0]]


@given(st.floats(1e-9, 100), st.floats(0.02, 1))
def test_every_sample_is_long_enough_and_single_where_it_can_be(call_s, sample_s):
    number, repeat = sampling.plan(call_s, sample_s)
    assert 1 <= repeat <= sampling.MAX_SAMPLES
    assert number == 1 if call_s >= sampling.SHORTEST_SAMPLE_S else number > 1


class Preempted(sampling.HostTimed):
    """Each call works for 1 ms, and is off its core for 10 ms more."""

    def __init__(self):
        self.facts = {}

    def run(self):
        end = time.thread_time() + 0.001
        while time.thread_time() < end:
            pass
        time.sleep(0.01)

    def copy_in(self):
        pass

    def copy_out(self):
        return []


@pytest.mark.parametrize("one_thread", [True, False])
def test_paired_samples_of_one_thread_also_come_net_of_the_time_off_the_core(one_thread):
    request = protocol.RoundRequest("tvm", "model", "feed", sample_s=0.02, timeout_s=60)
    reply, _ = sampling.measure(Preempted, request, turns=lambda _: iter([None] * 5), one_thread=one_thread)
    assert len(reply.samples_ms) == 5
    assert min(reply.samples_ms) >= 11
    assert len(reply.net_ms) == (5 if one_thread else 0)
    assert not one_thread or 1 <= min(reply.net_ms) < 6


@given(st.text(), st.binary())
def test_a_message_survives_the_wire(holder, payload):
    kind, fields, rest = protocol.decode(protocol.encode(protocol.Hello(holder), payload))
    assert protocol.build(protocol.REQUESTS[kind], {**fields, "from_a_later_release": 1}).holder == holder
    assert rest == payload


def test_a_fault_is_raised_on_the_other_side():
    with pytest.raises(protocol.FaultError, match="it broke") as fault:
        protocol.decode(protocol.encode(protocol.FaultError("crash", "it broke")))
    assert fault.value.code == "crash"
