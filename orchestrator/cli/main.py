"""The entry point: the commands, and how errors and signals end them."""

import signal
import sys
from typing import Annotated

import typer

from orch_db.passwords import hide_passwords
from orch_worker.host.cache import FULL_DISK
from orch_worker.host.locks import LockError
from orchestrator.cli import (
    build,
    compare,
    data,
    devices,
    diagnose,
    editing,
    gate,
    history,
    jobs,
    models,
    profile,
    profiles,
    recommend,
    report,
    rerun,
    sql,
    streams,
    submit,
    tracker,
    tune,
    tuning,
    workers,
)
from orchestrator.cli.output import note
from orchestrator.cli.panels import InPanels
from orchestrator.errors import OldLogError, OrchError

INTERRUPTED = 130

app = typer.Typer(
    help="How fast is my model on each of our devices, and can I trust that number?",
    epilog="Start with: orch submit resnet50",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=InPanels)(submit.submit)
for command in (
    build.build,
    tune.tune,
    profile.profile,
    jobs.jobs,
    jobs.wait,
    jobs.cancel,
    jobs.resume,
    history.history,
    history.show,
    compare.compare,
    recommend.recommend,
    gate.gate,
    report.report,
    models.models,
    devices.devices,
    devices.doctor,
    tracker.join,
    data.export,
    sql.sql,
    editing.tag,
    editing.delete,
    rerun.rerun,
    diagnose.diagnose,
):
    app.command()(command)
app.command("import")(data.import_)
app.add_typer(data.db_app, name="db")
app.add_typer(profiles.app, name="profiles")
app.add_typer(tuning.app, name="tuning")
app.add_typer(workers.app, name="workers")
app.add_typer(tracker.app, name="tracker")


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print(f"orch {importlib.metadata.version('orch')}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback with an error.")] = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    arguments = [word for word in sys.argv[1:] if word != "--debug"]  # so that it may stand anywhere
    debug = len(arguments) < len(sys.argv) - 1
    streams.guard()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        status = app(arguments, prog_name="orch", standalone_mode=False)
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        status = INTERRUPTED
    except BrokenPipeError:  # from --out with a named pipe
        status = 0
    except Exception as error:
        if debug:
            raise
        message, status = _explain(error)
        message = message if isinstance(error, OldLogError) else " ".join(message.splitlines())
        words = message.split(" ")  # one may be a URL, typed in the wrong place
        for line in f"error: {' '.join(map(hide_passwords, words))}".split("\n"):
            note(line)
    sys.exit(status)


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, OrchError):
        return str(error), error.exit_status
    if hasattr(error, "format_message"):  # bad usage; typer does not export its parser's base class
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "orch"
        return f"{error.format_message().rstrip('.')}; see: {command} --help", 2
    if isinstance(error, OSError) and error.errno in FULL_DISK:
        return f"cannot write {error.filename or 'a file'} ({error.strerror}); free some space", 2
    if isinstance(error, LockError):
        return str(error), 2
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename} ({error.strerror}); check the path and its permissions", 2
    return f"unexpected {type(error).__name__}: {error}; run again with --debug, and report it", 1
