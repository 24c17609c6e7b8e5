"""The gate's findings as Markdown for a pull request, and as JUnit XML."""

import re
from xml.etree import ElementTree

from rich.console import Group

from orchestrator.history.gate import Gate
from orchestrator.report import labels
from orchestrator.report.export.summary import markdown as as_markdown
from orchestrator.report.export.summary import prose, section, table
from orchestrator.report.terminal import gate as gate_view
from orchestrator.report.terminal.tables import cautions
from orchestrator.text import visible

_ELEMENTS = {"regression": "failure", "missing": "error", "skipped": "skipped"}


def markdown(gate: Gate) -> str:
    rows = sorted(gate_view.rows(gate), key=lambda row: row["result"] != "regression")
    blocks = [f"### {prose(gate_view.headline(gate))}", table(rows, gate_view.NUMBERS)]
    if notes := cautions([cell.pair for cell in gate.cells if cell.pair]):
        blocks.append(as_markdown(Group(*notes), ()).rstrip())
    sections = {
        "Without a clear ratio": gate_view.remarks(gate),
        "What differs": [f"{what}: {change}" for what, change in gate_view.what_differs(gate).items()],
        "Warnings": [f"{warning.code}: {warning.message}" for warning in gate.warnings],
    }
    blocks += [block for title, lines in sections.items() for block in section(title, lines)]
    return "\n\n".join(blocks) + "\n"


def junit(gate: Gate) -> str:
    """A test case for each cell: a regression is a failure, and a missing cell an error."""
    nothing_compared = not any(cell.compared for cell in gate.cells)
    undecided = "error" if gate.strict else "skipped"
    kinds = [
        "error" if nothing_compared else undecided if cell.undecided else _ELEMENTS.get(cell.result)
        for cell in gate.cells
    ]
    counts = {
        "tests": str(len(kinds)),
        "failures": str(kinds.count("failure")),
        "errors": str(kinds.count("error")),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="orch gate")
    suite.set("skipped", str(kinds.count("skipped")))
    for name, cell, kind in zip(gate_view.names(gate), gate.cells, kinds, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname="orch.gate", name=_xml(name))
        lines = [gate_view.explanation(cell)]
        if kind:
            ElementTree.SubElement(case, kind, message=_xml(lines[0]))
        if cell.pair:
            lines += [f"{what}: {change}" for what, change in labels.changed(cell.pair.differences).items()]
            lines += [f"{warning.code}: {warning.message}" for warning in cell.pair.warnings]
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(_xml, lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _xml(words: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", visible(words))  # XML cannot hold these two at all
