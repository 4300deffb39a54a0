"""Markdown in which a user's or a stranger's words stay text."""

import re

Table = list[list[str]]

# An underscore inside a word marks nothing. A bare address would become a link.
_MARKUP = re.compile(r"[\\|\[*`~$#@]|&(?=#?\w+;)|(?<!\w)_+|_+(?!\w)|:(?=//)|(?<=www)\.")
_LINE_BREAKS_AND_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def one_line(text: str) -> str:
    """Safe on a terminal, and inside an indented block."""
    return _LINE_BREAKS_AND_CONTROLS.sub(" ", text)


def escaped(text: str) -> str:
    backslashed = _MARKUP.sub(lambda markup: "".join(f"\\{sign}" for sign in markup[0]), one_line(text))
    return backslashed.replace("<", "&lt;")


def markdown(table: Table) -> str:
    lines = ["| " + " | ".join(map(escaped, row)) + " |" for row in table]
    return "\n".join([lines[0], "|" + "---|" * len(table[0]), *lines[1:]])
