"""`orch tracker` and `orch join`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from orch_worker.tracker_client import NotAdmittedError
from orchestrator.cli.hosts import AcceptHostKey, Follow, Lines, consent, print_logs
from orchestrator.cli.options import Config, Json
from orchestrator.cli.output import note, print_json
from orchestrator.errors import InputError, NoAnswerError
from orchestrator.text import split_commas

app = typer.Typer(help="Run the hub: a tracker, and a link to each host.", rich_markup_mode=None)


@app.command()
def start(config: Config = None) -> None:
    """Start the hub in the background, with the workers of the config."""
    from orchestrator.fleet import config as fleet_config
    from orchestrator.fleet.hub import control

    fleet_config.load(config)  # a named file must be there
    hub = control.start(fleet_config.locate(config))
    warn_of_exposure(Path(hub.config))
    verb = "is running" if hub.tracker_pid else "was there, and the hub has joined it"
    print("the tracker at {}:{} {}".format(*hub.address, verb))


@app.command()
def stop(config: Config = None) -> None:
    """Stop the hub and all its workers. Running jobs wait 30 s for them to come back."""
    from orchestrator.fleet import config as fleet_config
    from orchestrator.fleet.hub import control

    if control.stop():
        return print("stopped")
    print("no hub of yours was running on this machine")
    try:
        control.check_can_host(fleet_config.locate(config))
    except InputError as error:
        note(str(error))


@app.command()
def restart(config: Config = None) -> None:
    """Stop the hub and its workers, and start them again."""
    from orchestrator.fleet import config as fleet_config
    from orchestrator.fleet.hub import control

    if config is None and (hub := control.status()) and Path(hub.config).exists():
        config = Path(hub.config)
    fleet_config.load(config)  # a bad file must not leave the hub down
    control.check_can_host(fleet_config.locate(config))
    control.stop()
    start(config)


@app.command()
def status(config: Config = None, json: Json = False) -> None:
    """Say whether the tracker answers, and where. Exits 4 if it does not."""
    from orchestrator.fleet.fleet import Fleet
    from orchestrator.fleet.hub import control

    with contextlib.closing(Fleet(config)) as fleet:
        running, hub = fleet.shared is not None and not fleet.trouble, fleet.listed.hub
        host, port = fleet.shared.address if fleet.shared else (None, None)
    workers = sum(len(entry.workers) for entry in fleet.listed.devices.values())
    if json:
        pids = {"pid": control.keeper_pid(), "tracker_pid": hub and hub.tracker_pid}
        print_json(
            {
                "running": running,
                "host": host,
                "port": port,
                "workers": workers,
                "config": hub and hub.config,
                **pids,
            }
        )
    elif running:
        print(f"the tracker at {host}:{port} is running, with {workers} worker{'s' if workers != 1 else ''}")
    if hub and hub.error:
        note(f"warning: the hub keeps its previous config: {hub.error}")
    if not running:
        raise NoAnswerError(fleet.trouble or "no tracker is running; start one with: orch tracker start")


@app.command()
def allow(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Accounts of this machine, @GROUP, or '*' for all."),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take them off the list.")] = False,
    config: Config = None,
) -> None:
    """Let teammates use the hub, and print who may."""
    from orchestrator.fleet import admin

    allowed = admin.allow(config, split_commas(names), remove)
    print("the hub admits " + ("every account" if "*" in allowed else ", ".join(["its owner", *allowed])))


@app.command()
def logs(lines: Lines = 50, follow: Follow = False, config: Config = None) -> None:
    """Print the hub's log."""
    from orchestrator.home import log_file

    print_logs([log_file("hub")], lines, follow)


@app.command()
def enable(config: Config = None) -> None:
    """Start the hub at boot, through a systemd user unit."""
    from orchestrator.fleet import config as fleet_config
    from orchestrator.fleet.hub import service

    advice = service.enable(fleet_config.locate(config))
    print(f"wrote {service.unit_path()}")
    if advice:
        note(advice)


@app.command()
def disable() -> None:
    """No longer start the hub at boot."""
    from orchestrator.fleet.hub import service

    service.disable()
    print("the hub no longer starts at boot")


def join(
    hub: Annotated[str, typer.Argument(metavar="USER@HUB", help="The machine that runs the tracker.")],
    port: Annotated[
        int, typer.Option(metavar="N", min=1, max=65535, help="The tracker's port there.")
    ] = 9190,
    accept_host_key: AcceptHostKey = False,
    config: Config = None,
) -> None:
    """Use a team's fleet, through SSH to its hub."""
    from orchestrator.cli.devices import devices
    from orchestrator.fleet import admin, config_edit, directory, ssh
    from orchestrator.fleet import config as fleet_config

    file = fleet_config.locate(config)
    if any(member.config.ssh for member in admin.configured(file)):
        raise InputError(
            f"{file} has SSH workers of its own; join with another file, as in --config team.toml"
        )
    with contextlib.closing(ssh.Tunnel(hub, consent(accept_host_key))) as tunnel:
        tunnel.connect()
        try:
            directory.read(tunnel.forward("127.0.0.1", port))
        except NotAdmittedError as error:
            raise NoAnswerError(f"on {hub}, {error}") from error
        except OSError as error:
            raise NoAnswerError(
                f"no tracker answers on port {port} of {hub}; there, "
                "`orch tracker start` prints the --port to use"
            ) from error
    config_edit.set_tracker(file, ssh=hub, port=port)
    note(f"joined {hub} in {file}")
    devices(config=file)


def warn_of_exposure(file: Path) -> None:
    from orchestrator.fleet import config as fleet_config

    if exposure := fleet_config.exposure(file):
        note(f"warning: {exposure}")
