"""The columns that a kind of file has, by which its header is known."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from devicemark.support.errors import DevicemarkError, some
from devicemark.support.fields import plain_name
from devicemark.support.tables.cells import Line


@dataclass(frozen=True)
class Columns:
    # A header has one name from each of these. The first of each is the usual one.
    needed: tuple[tuple[str, ...], ...]
    optional: tuple[str, ...]
    # For a column of ours, a pattern of what people call it instead, in lower case and without separators.
    other_names: dict[str, str]

    @property
    def names(self) -> dict[str, str]:
        """Each by its plain form."""
        return {plain_name(name): name for group in (*self.needed, self.optional) for name in group}

    def is_header(self, line: Line) -> bool:
        found = _short_names(line)
        return all(found.intersection(map(plain_name, group)) for group in self.needed)

    def no_header(self, path: Path, lines: Sequence[Line]) -> DevicemarkError:
        needed = " and ".join(f"`{group[0]}`" for group in self.needed)
        filled = [line for line in lines if line.cells]
        if not filled:
            return DevicemarkError(f"{path} is empty. Write a header row with {needed}, and a row for each item.")
        known = self.names
        nearest = max(filled, key=lambda line: (len(_short_names(line) & known.keys()), len(line.cells)))
        found = some([repr(cell.text[:30]) for cell in nearest.cells.values()])
        return DevicemarkError(
            f"{nearest.place}: no row is a header with {needed}. This one has {found}. Add or rename those columns."
        )

    def meant(self, name: str) -> str | None:
        """The column of ours that this name looks like."""
        plain, names = plain_name(name), self.names
        for ours, pattern in self.other_names.items():
            if re.fullmatch(pattern, plain):
                return ours
        return next((names[close] for close in difflib.get_close_matches(plain, names, 1, 0.8)), None)


def _short_names(line: Line) -> set[str]:
    return {plain_name(cell.text) for cell in line.cells.values() if len(cell.text) < 100}
