"""`orch diagnose`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator import api
from orchestrator.cli.options import ConfigFlag, Db, Json
from orchestrator.cli.output import print_json
from orchestrator.cli.rerun import planned_again, stored_run
from orchestrator.text import quoted, shape_text, visible

if TYPE_CHECKING:
    from orchestrator.diagnosis.diagnose import Diagnosis


def diagnose(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A wrong run's id, or latest.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Where to write the small model. [default: diagnose-RUN]"),
    ] = None,
    config: ConfigFlag = None,
    db: Db = None,
    json: Json = False,
) -> None:
    """Find the node at which a wrong run diverges. A small model is written that shows it."""
    from orchestrator.cli.progress import ProgressView
    from orchestrator.diagnosis import diagnose as diagnosis

    found, job = stored_run(run, db, "diagnose")
    diagnosis.check_diagnosable(found, folder := out or Path(f"diagnose-{found.id}"))
    request, fleet_file = planned_again(found, job, config)
    with ProgressView() as progress, api.explaining_full_disk():
        result = diagnosis.diagnose(found, request, folder, fleet_file, db, progress)
    if json:
        print_json(dataclasses.asdict(result))
    else:
        print("\n".join(map(visible, _lines(result))))


def _lines(found: "Diagnosis") -> list[str]:
    from orchestrator.measure.check import IN_A_LAYER

    node, example = found.node, found.example
    name = f" {quoted(node.name)}" if node.name else ""
    doubt = f", or one of the {node.untried} before it, which could not be tried" if node.untried else ""
    tensors = [
        f"  {side:<4}{each.name}  {'?' if each.shape is None else shape_text(n or '?' for n in each.shape)}"
        for side, listed in (("in", node.inputs), ("out", node.outputs))
        for each in listed
    ]
    kind = "tensor" if found.output.reason.endswith(IN_A_LAYER) else "output"
    return [
        f"In run {found.run}, the {kind} {quoted(found.output.tensor)} {found.output.reason}.",
        f"The first node to diverge is {node.operator}{name}, number {node.place} in the graph{doubt}:",
        *tensors,
        f"  {quoted(node.divergence.tensor)} {node.divergence.reason}",
        "",
        f"This shows it with {example.nodes} node{'s' * (example.nodes != 1)}:",
        f"  {example.command}",
    ]
