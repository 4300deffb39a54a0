"""The columns that a kind of file has, by which its header is known."""

import difflib
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from devicemark.inputs.fields import Fields, plain_name
from devicemark.inputs.tables.cells import Line
from devicemark.support.errors import DevicemarkError, some

# The optional columns that take any word at all.
_LABELS = ("test", "key", "group")


@dataclass(frozen=True)
class Columns:
    # A header has one name from each of these. The first of each is the usual one.
    needed: tuple[tuple[str, ...], ...]
    optional: tuple[str, ...]
    # Those that hold sentences.
    prose: tuple[str, ...]
    # For a column of ours, the name that stands for it in a file that lacks it.
    aliases: dict[str, str]
    # For a column of ours, a pattern of what people call it instead, in lower case and without separators.
    other_names: dict[str, str]

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """Each by its plain form."""
        return {plain_name(name): name for group in (*self.needed, self.optional) for name in group}

    @functools.cached_property
    def validated(self) -> set[str]:
        """The plain names of those that refuse arbitrary text."""
        return {plain_name(name) for name in self.optional if name not in (*_LABELS, *self.prose)}

    @functools.cached_property
    def _needed(self) -> list[list[str]]:
        return [list(map(plain_name, group)) for group in self.needed]

    def needed_among(self, plain_names: list[str]) -> list[int]:
        """Where a header has each needed column."""
        return [next(plain_names.index(name) for name in group if name in plain_names) for group in self._needed]

    def is_header(self, line: Line) -> bool:
        found = _short_names(line)
        return all(found.intersection(group) for group in self._needed)

    def no_header(self, path: Path, lines: Sequence[Line]) -> DevicemarkError:
        needed = " and ".join(f"`{group[0]}`" for group in self.needed)
        filled = [line for line in lines if line.cells]
        if not filled:
            return DevicemarkError(f"{path} is empty. Write a header row with {needed}, and a row for each item.")
        nearest = max(filled, key=self._likeness_to_a_header)
        found = some([repr(cell.text[:30]) for cell in nearest.cells.values()])
        return DevicemarkError(
            f"{nearest.place}: no row is a header with {needed}. This one has {found}. Add or rename those columns."
        )

    def _likeness_to_a_header(self, line: Line) -> tuple[int, bool, int]:
        """The last figure counts blank cells too: a data frame's first column has no heading."""
        only_words = len(line.cells) > 1 and all(re.fullmatch(r"\D.{0,30}", cell.text) for cell in line.cells.values())
        return len(_short_names(line) & self.names.keys()), only_words, max(line.cells)

    def meant(self, name: str) -> str | None:
        """The column of ours that this name looks like."""
        plain, names = plain_name(name), self.names
        for ours, pattern in self.other_names.items():
            if re.fullmatch(pattern, plain):
                return ours
        return next((names[close] for close in difflib.get_close_matches(plain, names, 1, 0.8)), None)

    def apply_aliases(self, rows: list[Fields]) -> None:
        filled = {plain: written for row in rows for plain, written in row.filled_names().items()}
        for ours, alias in self.aliases.items():
            if alias not in filled or any(row.has(ours) for row in rows):
                continue
            if rival := next((name for one, name in filled.items() if one != alias and self.meant(one) == ours), None):
                raise rows[0].error(
                    f"`{ours}` may be the column {filled[alias]!r} or {rival[:40]!r}. Rename one of them to `{ours}`."
                )
            for row in rows:
                row.rename(alias, ours)


def _short_names(line: Line) -> set[str]:
    return {plain_name(cell.text) for cell in line.cells.values() if len(cell.text) < 100}
