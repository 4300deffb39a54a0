"""Shared by all file formats: size limits, column names, and turning a table's lines into named rows."""

import difflib
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from devicemark.inputs.fields import Fields, plain_name
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.files import MAX_ROW_CHARS, too_long

MAX_ROWS = 100_000
MAX_CELLS = 2_000_000
# A number or a date that a spreadsheet or a data frame has probably reformatted, such as 731.0 or 1-Mar.
REWRITTEN = re.compile(
    r"""
    -?\d+[.,]0+ | -?\d(?:[.,]\d+)?E[-+]\d\d
    | (?:\d\d?([/.])\d\d?\1(?:\d\d){1,2} | \d{4}/\d\d?/\d\d?)(?:\ \d\d?:[\d:]+)? | [\d-]{10}\ 00:00:00
    | (?=.*\d)(?:\d\d?[- ])?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[- ]\d{2,4})?
    """,
    re.VERBOSE,
)


def check_limit(source: object, count: int, limit: int, what: str, remedy: str = "Split it into parts.") -> None:
    if count > limit:
        raise DevicemarkError(f"{source} is over the limit of {limit:,} {what}. {remedy}")


def check_size(source: object, rows: int, cells: int) -> None:
    check_limit(source, rows, MAX_ROWS, "rows")
    check_limit(source, cells, MAX_CELLS, "cells")


class Line(NamedTuple):
    place: str
    # By column, from 0 and in order. Blank cells are left out.
    cells: dict[int, str]
    # In a CSV file: the number of cells, blank ones too, and the text with its quotes.
    width: int = 0
    written: str = ""

    @property
    def names(self) -> set[str]:
        """Its cells as plain names, to test whether it is a header."""
        return {plain_name(cell) for cell in self.cells.values() if len(cell) < 100}


@dataclass(frozen=True)
class Columns:
    """The columns of one kind of file, by which its header is found."""

    # A header has one name from each group. The first is the usual one.
    needed: tuple[tuple[str, ...], ...]
    optional: tuple[str, ...]
    # The columns that hold free text.
    prose: tuple[str, ...]
    # Maps a column to those that are read in its place if the file lacks it.
    aliases: dict[str, tuple[str, ...]]
    # Maps a column to a pattern of other names that users give it, for warnings and errors.
    other_names: dict[str, str]
    # Maps a column to the name that --columns gives it.
    renamed: dict[str, str] = field(default_factory=dict)
    rename_remedy: str = ""

    def with_names(self, option: str | None) -> Self:
        """`option` is the value of --columns."""
        renamed = {}
        for pair in re.split(r"[,;](?=[^,;]*=)", option) if option else ():
            ours, _, theirs = (part.strip(" ,;") for part in pair.partition("="))
            if not theirs or plain_name(ours) not in self._renamable or self.names[plain_name(ours)] in renamed:
                raise DevicemarkError(
                    f"--columns has {pair.strip()[:40]!r}. Write pairs such as prompt=question, each with a "
                    f"different one of our names first: {', '.join(self._renamable.values())}."
                )
            renamed[self.names[plain_name(ours)]] = theirs

        def extended(group: tuple[str, ...]) -> tuple[str, ...]:
            return (*(renamed[name] for name in group if name in renamed and name != "check"), *group)

        return replace(self, needed=tuple(map(extended, self.needed)), prose=extended(self.prose), renamed=renamed)

    @property
    def _renamable(self) -> dict[str, str]:
        aliases = {alias for names in self.aliases.values() for alias in names}
        return {plain: name for plain, name in self.names.items() if name not in aliases and name[0] != "_"}

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """Maps each column's plain name to its documented name."""
        return {plain_name(name): name for group in (*self.needed, self.optional) for name in group}

    def is_header(self, line: Line) -> bool:
        names = line.names
        # With `check=NAME` no column need name the check, and a user's own needs no gold.
        names |= {"check"} & self.renamed.keys()
        return all(names.intersection(map(plain_name, group)) for group in self.needed)

    def no_header(self, path: Path, lines: Sequence[Line]) -> DevicemarkError:
        def header_score(line: Line) -> tuple[int, bool, int]:
            only_words = len(line.cells) > 1 and all(re.fullmatch(r"\D.{0,30}", cell) for cell in line.cells.values())
            return len(line.names & self.names.keys()), only_words, max(line.cells)

        needed = " and ".join(f"`{group[0]}`" for group in self.needed)
        nearest = max((line for line in lines if line.cells), key=header_score, default=None)
        if not nearest:
            return DevicemarkError(f"{path} is empty. Write a header row with {needed}, and a row for each item.")
        found = some([repr(cell[:30]) for cell in nearest.cells.values()])
        return DevicemarkError(
            f"{nearest.place}: no row is a header with {needed}. This one has {found}. Add or rename those columns"
            f"{self.rename_remedy}."
        )

    def named_rows(self, path: Path, lines: list[Line], separator: str | None = None) -> Iterator[Fields]:
        """`lines` begin with the header."""
        header, *body = lines
        check_size(path, len(body), len(body) * len(header.cells))
        headings = self._headings(header)
        ours = {column for column, name in headings.items() if plain_name(name) in self.names}
        for line in body:
            if sum(map(len, line.cells.values())) > MAX_ROW_CHARS:
                raise too_long(line.place, MAX_ROW_CHARS)
            if self.is_header(line):
                if list(map(plain_name, self._headings(line).values())) != list(map(plain_name, headings.values())):
                    raise DevicemarkError(f"{line.place}: a second header, unlike the first. Keep one table to a file.")
            elif ours & line.cells.keys():
                # A data frame's index is the first column, and has no heading.
                extra = (at for at, cell in line.cells.items() if at not in headings and (at or not cell.isdigit()))
                names = {at: f"column {at + 1}" for at in extra} | headings
                yield Fields(line.place, {name: line.cells.get(at, "") for at, name in names.items()}, True, separator)

    def _headings(self, header: Line) -> dict[int, str]:
        headings, seen = {}, set()
        for column, cell in header.cells.items():
            name, plain = cell.strip(), plain_name(cell)
            if plain in seen and plain in self.names:
                raise DevicemarkError(f"{header.place}: two columns are called `{self.names[plain]}`. Rename one.")
            # What pandas calls a column that had no heading.
            if not plain.startswith("unnamed:"):
                headings[column] = f"{name} (column {column + 1})" if plain in seen else name
            seen.add(plain)
        return headings

    def apply_aliases(self, rows: list[Fields]) -> None:
        filled, sources = _filled_names(rows), {}
        for ours, theirs in self.renamed.items():
            if any(row.has(theirs) for row in rows):
                sources[plain_name(ours)] = plain_name(theirs)
            elif ours == "check":
                rows[:] = (row.with_values(check=theirs) if row.is_unset("check") else row for row in rows)
            elif rows:
                found = some([repr(name[:30]) for name in filled.values()], 20)
                raise rows[0].error(f"--columns names {theirs!r}, which the file lacks. Use one of: {found}.")
        free = {plain: name for plain, name in filled.items() if plain not in sources.values()}
        for ours, aliases in self.aliases.items():
            alias = next((alias for alias in aliases if alias in free), None)
            if not alias or ours in sources or any(row.has(ours) for row in rows):
                continue
            similar = (name for plain, name in free.items() if plain != alias and self._resembles(plain) == ours)
            if other := next(similar, None):
                raise rows[0].error(
                    f"`{ours}` may be the column {filled[alias]!r} or {other[:40]!r}. Rename one of them to "
                    f"`{ours}`{self.rename_remedy}."
                )
            sources[ours] = alias
        for row in rows:
            row.alias(sources)

    def unread(self, rows: list[Fields]) -> Iterator[tuple[str, str | None]]:
        """Yields each filled column that was never read, and the missing known column that it resembles."""
        read = set().union(*(row.names_read for row in rows))
        for plain, written in _filled_names(rows).items():
            if plain not in read:
                meant = self._resembles(plain)
                yield written[:40], None if meant and rows[0].has(meant) else meant

    def _resembles(self, plain: str) -> str | None:
        for ours, pattern in self.other_names.items():
            if re.fullmatch(pattern, plain):
                return ours
        return next((self.names[close] for close in difflib.get_close_matches(plain, self.names, 1, 0.8)), None)


def _filled_names(rows: list[Fields]) -> dict[str, str]:
    return {plain: written for row in rows for plain, written in row.filled_names().items()}
