"""Many controllers on few workers, and one controller on many.

sudo ./run python benchmarks/fleet_scale.py
"""

import contextlib
import json
import resource
import sys
import time
from pathlib import Path

import psutil
import testbed

from orchestrator.fleet.hub import control
from tests.support import ORCH, background, dense_model, orch, rounds_of

QUIET = ("--max-time", "0.1", "--json")


def configure(hosts: list[testbed.Host], **counts: int) -> None:
    def workers(count: int) -> str:
        return ", ".join(f'{{ ssh = "{hosts[n % 2].alias}", cores = [{n % 2}] }}' for n in range(count))

    Path("orch.toml").write_text(
        "".join(f"[devices.{name}]\nworkers = [{workers(n)}]\n" for name, n in counts.items())
    )
    orch("workers", "up")


def sessions_of(worker_pid: int) -> int:
    return sum(len(forker.children()) for forker in psutil.Process(worker_pid).children())


def contend(model: str) -> bool:
    """Watches the process table, which is evidence that does not come from orch."""
    orch("submit", model, "--devices", "four", "--batch", "1,2", *QUIET)
    pids = [each.pid for each in control.status().workers if each.device == "four"]
    most, used = 0, set()
    with contextlib.ExitStack() as stack:
        command = (ORCH, "submit", model, "--devices", "four", "--batch", "1,2", "--max-time", "1", "--json")
        controllers = [stack.enter_context(background(*command)) for _ in range(8)]
        while any(each.poll() is None for each in controllers):
            for pid in pids:
                with contextlib.suppress(psutil.NoSuchProcess):
                    most = max(most, sessions_of(pid), len(rounds := rounds_of(pid)))
                    used |= {pid} if rounds else set()
            time.sleep(0.02)
        statuses = [run["status"] for each in controllers for run in json.loads(each.stdout.read())["runs"]]
    print(
        f"8 controllers: {statuses.count('ok')} of 16 runs ok on {len(used)} workers, "
        f"at most {most} on one at a time"
    )
    return statuses == ["ok"] * 16 and most == 1


def cost(model: str, device: str, runs: int) -> tuple[float, float, float]:
    """Wall seconds, and the CPU seconds and peak megabytes (PSS) of the controller with its children."""
    batches = ",".join(str(batch) for batch in range(1, runs + 1))
    before, start, peak = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic(), 0
    with Path("out").open("w+") as out, Path("err").open("w") as err:
        with background(
            ORCH, "submit", model, "--devices", device, "--batch", batches, *QUIET, stdout=out, stderr=err
        ) as job:
            while job.poll() is None:
                with contextlib.suppress(psutil.Error):
                    family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
                time.sleep(0.3)
        out.seek(0)
        assert [run["status"] for run in json.load(out)["runs"]] == ["ok"] * runs
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (
        time.monotonic() - start,
        after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        peak / 1e6,
    )


def main() -> int:
    testbed.enter_own_namespace()
    with testbed.hosts(2) as hosts:
        model = dense_model("dense.onnx", width=16)
        configure(hosts, four=4)
        fair = contend(model)
        configure(hosts, few=3, many=32)
        cost(model, "many", 200)  # builds, which are not what is measured
        small, large = cost(model, "few", 20), cost(model, "many", 200)
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'MB':>8}")
    growth = [b / a for a, b in zip(small, large, strict=True)]
    for name, row in [
        ("20 runs, 3 workers", small),
        ("200 runs, 32 workers", large),
        ("ratio (linear is 10)", growth),
    ]:
        print(f"{name:24}" + "".join(f"{value:8.1f}" for value in row))
    return int(not fair or max(growth) > 11)


if __name__ == "__main__":
    sys.exit(main())
