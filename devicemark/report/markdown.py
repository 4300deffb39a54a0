"""The blocks of a report, and their Markdown, in which a user's or a stranger's words stay text."""

import re

# An underscore inside a word marks nothing. A bare address would become a link.
_MARKUP = re.compile(r"[\\|\[*`~$#@]|&(?=#?\w+;)|(?<!\w)_+|_+(?!\w)|:(?=//)|(?<=www)\.")
_LINE_BREAKS_AND_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class Heading(str):
    """Printed in bold."""


class Lines(tuple[str, ...]):
    """One sentence a line, and in Markdown a list."""


# The first row is the header.
Table = list[list[str]]
# A plain string is a paragraph. An empty block is not printed.
Block = Heading | Lines | Table | str


def table_of(rows: list[list[tuple[str, str]]], always: int | None = None) -> Table:
    """From each row's headers and cells. After the first `always` columns, one of only dashes is left out."""
    columns = [[column[0][0], *(cell for _, cell in column)] for column in zip(*rows, strict=True)]
    kept = [one for nth, one in enumerate(columns) if always is None or nth < always or set(one[1:]) != {"-"}]
    return [list(row) for row in zip(*kept, strict=True)]


def one_line(text: str) -> str:
    """Safe on a terminal, and inside an indented block."""
    return _LINE_BREAKS_AND_CONTROLS.sub(" ", text)


def escaped(text: str) -> str:
    backslashed = _MARKUP.sub(lambda markup: "".join(f"\\{sign}" for sign in markup[0]), one_line(text))
    return backslashed.replace("<", "&lt;")


def markdown(*blocks: Block) -> str:
    return "\n\n".join(_markdown(block) for block in blocks if block)


def _markdown(block: Block) -> str:
    if isinstance(block, str):
        return f"**{escaped(block)}**" if isinstance(block, Heading) else escaped(block)
    if isinstance(block, Lines):
        return "\n".join(f"- {escaped(line)}" for line in block)
    lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in block]
    return "\n".join([lines[0], "|" + "---|" * len(block[0]), *lines[1:]])
