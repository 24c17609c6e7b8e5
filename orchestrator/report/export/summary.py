"""What a command prints on a terminal, as Markdown for a pull request or a chat."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from rich.console import Group, RenderableType

from orchestrator.report.terminal.layout import Fields, Grid, Line
from orchestrator.text import visible
from orchestrator.values import RunWarning

_PLAIN = re.compile(r"(?:[A-Za-z0-9.,;:()%/=+'-]|(?<=[A-Za-z0-9])_(?=[A-Za-z0-9]))*")


def markdown(summary: RenderableType, warnings: Iterable[RunWarning]) -> str:
    """A summary without its pictures, and then the warnings that a terminal has on standard error."""
    remarks = section("Warnings", [f"{warning.code}: {warning.message}" for warning in warnings])
    return "\n\n".join(filter(None, [*_blocks(summary), *remarks])) + "\n"


def _blocks(part: RenderableType) -> Iterator[str]:
    if isinstance(part, Group):
        yield from (block for each in part.renderables for block in _blocks(each))
    elif isinstance(part, Line):
        yield f"**{prose(part.text)}**" if part.bold else prose(part.text)
    elif isinstance(part, Fields):
        yield _list(f"{name}: {value}" for name, value in part.fields.items() if value is not None)
    elif isinstance(part, Grid) and part.rows:
        names = [
            name for name in part.rows[0] if name != part.picture and any(row[name] for row in part.rows)
        ]
        yield table([{name: row[name] for name in names} for row in part.rows], part.right)


def table(rows: Sequence[Mapping[str, str]], right: Collection[str]) -> str:
    """Rows that map headings to text. A regression is in bold."""

    def line(texts: Iterable[str], bold: bool = False) -> list[str]:
        # Renderers disagree on whether a backslash can escape the one that escapes a bar.
        cells = (prose(each).replace("\\|", "\\ |").replace("|", "\\|") for each in texts)
        return [f"**{cell}**" if bold and cell else cell for cell in cells]

    lines = [line(rows[0]), ["---:" if name in right else "---" for name in rows[0]]]
    lines += [line((row[name] for name in rows[0]), row.get("result") == "regression") for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"**{title}**", _list(lines)] if lines else []


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {prose(line)}" for line in lines)


def prose(words: str) -> str:
    """Text as Markdown. Words that could be markup, links or mentions go in code spans, which are inert."""
    written = " ".join(map(_word, visible(words).split()))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", written)  # or it would start a list


def _word(word: str) -> str:
    if word == "->" or (_PLAIN.fullmatch(word) and not re.search(r"://|www\.|:\w+:", word, re.IGNORECASE)):
        return word
    fence = "`" * (1 + max(map(len, re.findall("`+", word)), default=0))
    space = " " if "`" in word else ""
    return fence + space + word + space + fence
