"""Faults, with a real hub and workers on this machine."""

import contextlib
import json
import os
import signal
import time

import psutil
import pytest

from orch_worker.host import cores, locks
from orch_worker.tracker_client import TrackerClient
from orchestrator.fleet import directory
from orchestrator.fleet.hub import control, files
from tests.support import ORCH, alive, background, error_line, eventually, orch, orch_json, rounds_of, submit

LONG_ROUND = ("--sustain", "2s")  # the others can all be over before one is caught


@pytest.fixture
def hub(config):
    config.write_text(config.read_text() + "[devices.box]\nworkers = [{ threads = 1 }]\n")
    orch("workers", "up")
    return control.status()


def box():
    return directory.read(control.status().address)["box"]


def worker_pid():
    return control.status().workers[0].pid


@contextlib.contextmanager
def measuring(model, *flags):
    """A submit that is in its first rounds."""
    with background(ORCH, "submit", model, "--json", "--max-time", "4", *flags) as command:
        next(line for line in command.stderr if line.startswith("rounds"))
        yield command


def runs_of(command):
    return json.loads(command.communicate(timeout=90)[0])["runs"]


def signal_a_round(how):
    def send():
        round_, *partners = rounds_of(worker_pid()) or [None]
        if round_ and not partners and round_.cpu_times().user > 0.03:
            round_.suspend()
            while round_.status() != psutil.STATUS_STOPPED:
                if not alive([round_]):
                    return None
            if round_.io_counters().write_count:  # it has replied already, so the next one is tried
                return round_.resume()
            round_.send_signal(how)
            if how != signal.SIGSTOP:
                with contextlib.suppress(psutil.NoSuchProcess):
                    round_.resume()
            return round_

    return eventually(send)


@pytest.mark.parametrize("victim", ["worker", "agent", "hub"])
def test_a_killed_part_is_replaced_and_the_run_finishes(hub, model, victim):
    with measuring(model, *LONG_ROUND) as command:
        worker = psutil.Process(worker_pid())
        doomed = [worker, *worker.children(recursive=True)]
        ancestors = worker.parents()  # the agent's forker, the agent, the hub
        {"worker": worker, "agent": ancestors[1], "hub": ancestors[2]}[victim].kill()
        (run,) = runs_of(command)
    assert (run["status"], run["attempts"] > 1) == ("ok", True)
    assert not alive(doomed)
    assert len(orch_json("history")["runs"]) == 1
    eventually(lambda: box().free == 1, 10)


def test_a_restarted_tracker_keeps_the_lease_and_the_queue(hub, model):
    with (
        measuring(model) as first,
        background(ORCH, "submit", model, "--json", "--max-time", "0.2") as second,
    ):
        eventually(lambda: box().queued == 1 or second.poll() is not None)
        os.kill(hub.tracker_pid, signal.SIGKILL)
        runs = runs_of(first) + runs_of(second)
    assert [run["status"] for run in runs] == ["ok", "ok"] and runs[0]["attempts"] == 1
    eventually(lambda: control.status().tracker_pid != hub.tracker_pid and box().free == 1, 10)


def test_a_crashed_kernel_fails_its_run_alone_and_is_not_retried(hub, model):
    with measuring(model, "--schedule", "auto,default", *LONG_ROUND) as command:
        signal_a_round(signal.SIGSEGV)
        crashed, fine = sorted(runs_of(command), key=lambda run: run["status"])
    assert (crashed["error_code"], crashed["attempts"], fine["status"]) == ("crash", 1, "ok")
    assert "SIGSEGV" in crashed["error"]
    eventually(lambda: box().free == 1, 10)


def test_a_side_that_dies_in_a_paired_round_leaves_the_other_its_result(hub, model):
    def kill_a_waiting_side():
        with contextlib.suppress(psutil.NoSuchProcess):
            if len(sides := rounds_of(worker_pid())) == 2:
                (session := sides[0].parent().parent()).suspend()  # so that no side gets a turn meanwhile
                eventually(lambda: session.status() == psutil.STATUS_STOPPED)
                try:
                    for side in (each for each in sides if each.status() == psutil.STATUS_STOPPED):
                        side.send_signal(signal.SIGSEGV)
                        return side
                finally:
                    session.resume()

    with measuring(model, "--schedule", "auto,default", "--max-time", "3") as command:
        eventually(kill_a_waiting_side)
        crashed, fine = sorted(runs_of(command), key=lambda run: run["status"])
    assert (crashed["error_code"], fine["status"], fine["attempts"]) == ("crash", "ok", 1)


def test_a_hung_run_ends_at_its_limit(hub, model):
    with measuring(model, "--run-timeout", "4", *LONG_ROUND) as command:
        hung = signal_a_round(signal.SIGSTOP)
        (run,) = runs_of(command)
    assert run["error_code"] == "timeout" and not alive([hung])
    eventually(lambda: box().free == 1, 10)


def test_a_killed_controller_frees_even_a_hung_worker(hub, model):
    with measuring(model, *LONG_ROUND) as command:
        hung = signal_a_round(signal.SIGSTOP)
        assert "job 1" in orch_json("devices")["devices"][0]["workers"][0]["holder"]
        command.kill()
        eventually(lambda: box().free == 1 and not alive([hung]), 10)


def test_a_stall_between_controller_and_worker_is_not_the_runs_time(hub, model):
    with measuring(model, "--run-timeout", "3") as command:
        family = psutil.Process(command.pid).children(recursive=True)
        for process in alive(family):
            process.suspend()
        past_the_limit = time.monotonic() + 3
        eventually(lambda: not rounds_of(worker_pid()) and time.monotonic() > past_the_limit)
        for process in alive(family):
            process.resume()
        (run,) = runs_of(command)
    assert (run["status"], run["attempts"]) == ("ok", 1)


def test_a_grant_that_nobody_uses_is_offered_again(hub):
    with TrackerClient(hub.address) as client:
        client.request("box", "a no-show", 0)
        assert client.grant(5)
    assert box().free == 0
    eventually(lambda: box().free == 1, 15)


def test_the_queue_shows_who_waits_by_priority_and_forgets_who_left(hub, model):
    assert orch("workers", "drain", "box").stdout == "box@local: drained\n"
    assert box().free == 0
    with contextlib.ExitStack() as stack:
        for name, priority in [("low", 0), ("high", 5)]:
            stack.enter_context(TrackerClient(hub.address)).request("box", name, priority)
        with background(ORCH, "submit", model, "--priority", "3") as command:
            waiting = next(line for line in command.stderr if line.startswith("queue"))
            assert "position 2 of 3" in waiting and "drained" in waiting
    eventually(lambda: box().queued == 0, 10)


def test_a_drained_worker_finishes_its_lease_and_stays_drained_until_restored(hub, model):
    with measuring(model) as command:
        orch("workers", "drain")
        (run,) = runs_of(command)
    assert (run["status"], run["attempts"]) == ("ok", 1)
    before = orch_json("tracker", "status")["pid"]
    orch("tracker", "restart")
    assert orch_json("tracker", "status")["pid"] not in (before, None)
    eventually(lambda: [worker.state for worker in box().workers] == ["drained"])
    said = orch("submit", model, "--runtimes", "onnxruntime", "--queue-timeout", "3", status=4)
    assert (said.stdout + said.stderr).count("drained, so on the hub run: orch workers up box") == 1
    device = orch_json("devices")["devices"][0]
    assert (device["free"], device["busy"], device["down"]) == (0, 0, 1)
    orch("workers", "up", "box")
    assert submit(model)[0]["status"] == "ok"


def test_another_homes_work_on_the_same_core_is_waited_for(hub, model):
    submit(model)
    (held,) = locks.acquire(locks.core_names(cores.physical()[:1]))
    with background(ORCH, "submit", model, "--json", "--max-time", "0.2") as command:
        eventually(lambda: box().workers[0].state == "waiting")
        assert not rounds_of(worker_pid())
        os.close(held)
        assert runs_of(command)[0]["status"] == "ok"


def test_down_restart_and_stop_leave_nothing_behind(hub, model):
    before = worker_pid()
    orch("workers", "restart")
    assert worker_pid() != before and not psutil.pid_exists(before)
    orch("workers", "down", "box")
    assert "orch workers up box" in submit(model, status=4)[0]["error"]
    assert "serving" in orch("workers", "logs").stdout and "serving" in orch("tracker", "logs").stdout
    family = psutil.Process(control.keeper_pid()).children(recursive=True)
    orch("tracker", "stop")
    eventually(lambda: not alive(family), 10)
    assert "orch tracker start" in error_line("tracker", "status", status=4)


def test_a_bad_edit_of_the_config_does_not_stop_the_fleet(hub, config):
    good = config.read_text()
    config.write_text(good + "wat = [")
    assert "not valid TOML" in eventually(lambda: files.read_status().error)
    assert box().free == 1
    config.write_text(good + "[devices.impossible]\nworkers = [{ cores = [9999] }]\n")
    assert "no core 9999" in orch("workers", "up", status=4).stderr
    assert control.status().workers[0].pid == hub.workers[0].pid


def test_a_hub_that_is_killed_while_its_config_has_a_typo_returns_on_the_last_good_one(hub, config):
    config.write_text(config.read_text() + "[devices\n")
    psutil.Process(hub.tracker_pid).parent().parent().kill()
    status = eventually(lambda: (now := control.status()).started != hub.started and now)
    assert "not valid TOML" in status.error
    eventually(lambda: box().free)


def test_a_hub_whose_home_is_deleted_ends_itself(hub, private_home):
    keeper = psutil.Process(control.keeper_pid())
    family = [keeper, *keeper.children(recursive=True)]
    private_home.rename(private_home.with_name("deleted"))
    eventually(lambda: not alive(family))
