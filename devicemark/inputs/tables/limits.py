"""How much a user's file may hold. The limits on bytes are in `support.files`, and apply to every file."""

from devicemark.support.errors import DevicemarkError

MAX_ROWS = 100_000
MAX_CELLS = 2_000_000
# A workbook's cell takes several times as long to read as a text file's.
MAX_WORKBOOK_CELLS = 1_000_000
MAX_MERGES = 100_000
# Of a table: the rows that may come before its first item, the header included.
TOP_ROWS = 200


def over_limit(source: object, limit: int, what: str, remedy: str = "Split it into parts.") -> DevicemarkError:
    return DevicemarkError(f"{source} is over the limit of {limit:,} {what}. {remedy}")


def check_size(source: object, rows: int, cells: int) -> None:
    if rows > MAX_ROWS:
        raise over_limit(source, MAX_ROWS, "rows")
    if cells > MAX_CELLS:
        raise over_limit(source, MAX_CELLS, "cells")
