"""From a host with nothing installed to a shared fleet, through real OpenSSH servers."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import orchestrator
from orch_worker.server.handshake import dial
from orch_worker.tracker_client import TrackerClient
from orchestrator.engine import lease
from orchestrator.engine.session import MAX_ATTEMPTS
from orchestrator.fleet.hub import control, service
from tests.sshd import Client, Sshd, needs_sshd
from tests.support import (
    ORCH,
    QUICK,
    alive,
    background,
    error_line,
    eventually,
    free_port,
    listening_addresses,
    orch,
    orch_json,
    submit,
)


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    for name in ("SSH_AUTH_SOCK", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return Client(tmp_path / "me")


@pytest.fixture
def host(tmp_path):
    with Sshd(
        tmp_path / "host", options=[f"SetEnv ORCH_LOCK_DIR={tmp_path}/host/locks HOME={tmp_path}/host/home"]
    ) as server:
        yield server


@needs_sshd
def test_one_command_takes_a_bare_host_behind_a_jump_host_into_a_shared_fleet(
    config, client, host, model, tmp_path
):
    with Sshd(tmp_path / "jump") as jump:
        client.add("gpu-a", host, jump=client.add("hub", jump))
        add = ("workers", "add", "p4", "--ssh", "gpu-a", "--threads", "1", "--runtimes", "onnxruntime")
        before = config.read_text()
        assert "add p4@gpu-a" in orch(*add, "--dry-run").stdout
        assert config.read_text() == before and not list(host.home.iterdir())

        assert "with the right outputs" in orch(*add).stdout
        written, pid = config.read_text(), control.status().workers[0].pid
        assert written.startswith("# our fleet")
        assert "with the right outputs" in orch(*add).stdout
        assert (config.read_text(), control.status().workers[0].pid) == (written, pid)

        runs = submit(model, "--devices", "p4", "--runtimes", "tvm,onnxruntime", "--rate", "200")
        assert {run["telemetry"]["load_driver"] for run in runs} == {"loadgen"}
        assert [run["check"]["status"] for run in runs] == ["passed", "passed"]
        steps = [check["step"] for check in orch_json("doctor")["checks"]]
        assert steps == ["config", "tracker", "ssh", "tunnel", "runtime", "listed", "kernel"]

        on_host = host.processes()
        ours = [*psutil.Process(control.keeper_pid()).children(recursive=True), *on_host]
        addresses = listening_addresses(ours)
        assert len(addresses) >= 4 and {each.ip for each in addresses} <= {"127.0.0.1", "::1"}

        teammate = {"env": {**os.environ, "ORCH_HOME": str(tmp_path / "laptop")}, "cwd": client.home}
        assert "p4" in orch("join", "hub", "--port", control.status().address[1], **teammate).stdout
        (run,) = json.loads(orch("submit", model, *QUICK, "--json", **teammate).stdout)["runs"]
        assert (run["device"], run["status"]) == ("p4", "ok")
        assert "run that command there" in orch("workers", "drain", status=2, **teammate).stderr

        orch("workers", "remove", "p4", "--purge")
        eventually(lambda: not alive(on_host), 15)
        assert "p4" not in config.read_text() and not list(host.home.rglob("*.so"))


@needs_sshd
def test_a_host_that_reboots_in_a_job_comes_back_and_the_job_finishes(config, client, host, model):
    orch("workers", "add", "box", "--ssh", client.add("box", host), "--threads", "1")
    orch("tracker", "stop")  # submit starts it again
    with background(ORCH, "submit", model, "--json", "--max-time", "4") as command:
        next(line for line in command.stderr if line.startswith("rounds"))
        before = host.processes()
        host.stop()
        eventually(lambda: not alive(before), 15)
        host.start()
        (run,) = json.loads(command.communicate(timeout=90)[0])["runs"]
    assert (run["status"], run["attempts"] > 1) == ("ok", True)


@needs_sshd
def test_a_host_that_cannot_be_added_changes_nothing(config, client, host):
    before = config.read_text()
    client.add("new", host, known=False)
    assert "--accept-host-key" in error_line("workers", "add", "a", "--ssh", "new")
    refusal = orch("workers", "add", "a", "--ssh", "new", "--gpu", "77", "--accept-host-key", status=2)
    assert "no GPU 77" in refusal.stderr
    assert "cannot name a device" in error_line("workers", "add", "a:b", "--ssh", "new")
    assert config.read_text() == before and control.status() is None


@needs_sshd
def test_doctor_names_the_step_that_fails(config, client, host, model):
    client.add("bare", host)
    devices = (
        f'[devices.a]\nworkers = [{{ ssh = "bare" }}]\n[devices.b]\nworkers '
        f'= [{{ ssh = "127.0.0.1:{free_port()}" }}]\n'
    )
    config.write_text(config.read_text() + devices)
    bare, gone = submit(model, status=4)
    assert "orch workers" in bare["error"] and gone["error_code"] == "unreachable"
    failed = [check for check in orch_json("doctor", status=1)["checks"] if not check["ok"]]
    assert [check["step"] for check in failed] == ["runtime", "ssh"]
    assert "orch workers up" in failed[0]["detail"]


def test_the_hub_listens_beyond_loopback_only_when_told_to(config):
    config.write_text('[tracker]\nhost = "0.0.0.0"\n')
    assert "lan = true" in error_line("tracker", "start")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit_whatever_the_paths_hold(client, tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "my 100% $home"))
    unit = tmp_path / service.unit_path().name
    unit.write_text(service.unit_text(tmp_path / 'a "b" $c %d.toml'))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr
    assert r'a \"b\" $$c %%d.toml"' in unit.read_text()


@needs_sshd
def test_runs_wait_for_a_busy_worker_rather_than_fail_on_one_with_a_bad_disk(
    config, client, host, model, tmp_path, monkeypatch
):
    orch("workers", "add", "box", "--ssh", client.add("far", host), "--threads", "1")
    orch("workers", "add", "box", "--threads", "1")
    orch("workers", "drain", "box@far")
    with TrackerClient(control.status().address) as tracker:
        tracker.request("box", "test", 0)
        *address, key = eventually(lambda: tracker.grant(1))
    handed_back = []
    monkeypatch.setattr(lease, "dial", lambda *args: handed_back.append(args) or dial(*args))
    with ThreadPoolExecutor() as pool:
        with dial(tuple(address), key):
            orch("workers", "up", "box@far")
            shutil.rmtree(tmp_path / "host/locks")
            (tmp_path / "host/locks").touch()
            job = pool.submit(orchestrator.submit, model, max_time=0.1)
            eventually(lambda: job.done() or len(handed_back) > MAX_ATTEMPTS, 120)
        assert job.result()[0].outcome.status == "ok"
