"""`orch workers add` and `orch workers up`, which install on hosts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.hosts import AcceptHostKey, Card, Host, Names, choose, consent, print_states, raise_last
from orchestrator.cli.options import Config
from orchestrator.cli.output import note
from orchestrator.cli.tracker import warn_of_exposure
from orchestrator.errors import OrchError
from orchestrator.text import split_commas

if TYPE_CHECKING:
    from orchestrator.fleet.admin import SetUp
    from orchestrator.fleet.roster import Member

DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done.")]


def add(
    device: Annotated[str, typer.Argument(metavar="NAME", help="The name to submit to, such as p4.")],
    ssh: Annotated[
        list[str] | None,
        typer.Option(metavar="USER@HOST", help="The host. Repeatable. [default: this machine]"),
    ] = None,
    gpu: Annotated[
        list[str] | None, typer.Option(metavar="0,1", help="A worker for each of these cards.")
    ] = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", help="How many cores. [default: all, or 1 with --gpu]")
    ] = None,
    cores: Annotated[list[str] | None, typer.Option(metavar="0,1", help="Which cores.")] = None,
    runtimes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Baselines to install too.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The host's Python, if not found.")
    ] = None,
    accept_host_key: AcceptHostKey = False,
    dry_run: DryRun = False,
    config: Config = None,
) -> None:
    """Set up a host and add it to the config. Its worker is started and tested."""
    from orchestrator.fleet import admin, config_edit, private, roster
    from orchestrator.fleet import config as fleet_config
    from orchestrator.fleet.hub import control

    file = fleet_config.locate(config)
    control.check_can_host(file)
    picked = [int(word) if word.isdecimal() else word for word in split_commas(cores)]
    shared = {
        "threads": threads,
        "cores": picked or None,
        "runtimes": list(split_commas(runtimes)) or None,
        "python": python,
    }
    hosts: Sequence[str | None] = ssh or (None,)
    asked = [{"ssh": host, "gpu": card, **shared} for host in hosts for card in split_commas(gpu) or [None]]
    new = roster.from_flags(device, asked)
    here = {device: fleet_config.DeviceConfig.model_validate({"workers": [each.config for each in new]})}
    private.require_startable(here, [device])
    results = admin.set_up(new, consent(accept_host_key), dry_run, note)
    if dry_run:
        _print_plans(results, [f"add {member.name} to {file}" for member in new])
        return _raise_failures(results)
    ready = [
        member for member in new if member.config.ssh not in {each.host for each in results if each.error}
    ]
    before = {member.name for member in admin.configured(file)}
    for member in ready:
        if config_edit.add_worker(file, device, member.config.model_dump(exclude_unset=True)):
            note(f"{'updated' if member.name in before else 'added'} {member.name} in {file}")
    if ready:
        _start_and_test(
            file, [each for each in admin.configured(file) if each.name in {m.name for m in ready}], results
        )
    _raise_failures(results)


def up(
    names: Names = None,
    ssh: Host = None,
    gpu: Card = None,
    accept_host_key: AcceptHostKey = False,
    dry_run: DryRun = False,
    config: Config = None,
) -> None:
    """Install what the hosts lack, and start or restore their workers."""
    from orchestrator.fleet import admin

    file, members = choose(config, names, ssh, gpu)
    results = admin.set_up(members, consent(accept_host_key), dry_run, note)
    if dry_run:
        _print_plans(results, [])
    elif ready := [each for each in members if each.config.ssh not in {r.host for r in results if r.error}]:
        warn_of_exposure(file)
        print_states(admin.direct(file, ready, "up", reconnect=[each.host for each in results if each.steps]))
    _raise_failures(results)


def _start_and_test(file: Path, members: Sequence["Member"], results: Sequence["SetUp"]) -> None:
    from orchestrator.doctor import smoke_test
    from orchestrator.fleet import admin
    from orchestrator.fleet.hub import control

    if results or control.status():  # workers of this machine alone need no hub
        warn_of_exposure(file)
        states = admin.direct(file, members, "up", reconnect=[each.host for each in results if each.steps])
        print_states([each for each in states if each.state == "down"])
    for result in smoke_test.run(file, [members[0].device], [member.name for member in members]):
        if not result.passed:
            raise OrchError(f"{result.worker}: {result.detail}")
        print(f"{result.worker}: {result.detail}")


def _print_plans(results: Sequence["SetUp"], further: Sequence[str]) -> None:
    for result in (result for result in results if not result.error):
        for step in result.steps or ["up to date"]:
            print(f"{result.host}: {step}")
    for step in further:
        print(step)


def _raise_failures(results: Sequence["SetUp"]) -> None:
    raise_last([result.error for result in results if result.error])
