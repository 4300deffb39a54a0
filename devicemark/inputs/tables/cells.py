"""A table's cells, and the text that a spreadsheet shows for each."""

import datetime
import re
from decimal import Decimal
from typing import NamedTuple

# Spreadsheets keep 15 digits of a number, and 32,767 characters of a text.
_DIGITS, _MOST_CHARS = 15, 32767
_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!")
_AS_TEXT = "Format the column as Text, and enter the value again."
# The formats that each spreadsheet shows in its reader's own way, and those that libraries give a date by default.
_DEFAULT_DATES = ("mm-dd-yy", "m/d/yy h:mm", "yyyy-mm-dd h:mm:ss", "yyyy-mm-dd hh:mm:ss")
_DATE_PARTS = {"yyyy": "{0:%Y}", "yy": "{0:%y}", "mm": "{0:%m}", "m": "{0.month}", "dd": "{0:%d}", "d": "{0.day}"}
_TIMES = {"hh:mm": "{0:%H:%M}", "h:mm": "{0.hour}:{0:%M}"}
# In a number format: a currency, a quoted or escaped literal, and then colours and padding, which show nothing.
_FORMAT_MARKUP = re.compile(r'\[\$([^\]-]*)[^\]]*\]|"([^"]*)"|\\(.)|\[[A-Za-z]+\d*\]|[_*].')
_NUMBER_FORMAT = re.compile(r"([^\d#?.,]*)((?:[#0]+,)*[#0]+)(?:\.(0*)(#*))?([^\d#?.,]*)")
_REWRITTEN = re.compile(
    r"""
    -?\d+[.,]0+ | -?\d(?:[.,]\d+)?E[-+]\d\d
    | (?:\d\d?([/.])\d\d?\1(?:\d\d){1,2} | \d{4}/\d\d?/\d\d?)(?:\ \d\d?:[\d:]+)? | [\d-]{10}\ 00:00:00
    | (?=.*\d)(?:\d\d?[- ])?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[- ]\d{2,4})?
    """,
    re.VERBOSE,
)


class Cell(NamedTuple):
    text: str
    number: Decimal | None = None
    # Why `text` may not be what its author meant. It matters only in a column that is read.
    problem: str | None = None


class Line(NamedTuple):
    place: str
    # By column, from 0. Blank cells are left out.
    cells: dict[int, Cell]


def looks_rewritten(text: str) -> bool:
    """Whether this is how a spreadsheet or a data frame saves a number or a date that was typed otherwise."""
    return _REWRITTEN.fullmatch(text) is not None


def text_cell(text: str) -> Cell:
    if text in _ERRORS:
        return Cell(text, problem=f"is the spreadsheet error {text}. Mend its formula. If it was text: {_AS_TEXT}")
    return Cell(text)


def workbook_cell(value: object, number_format: str) -> Cell:
    if isinstance(value, bool):
        return Cell(str(value).lower())
    if isinstance(value, int | float):
        return _number_cell(Decimal(f"{value:.{_DIGITS}g}"), number_format)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _date_cell(value, number_format)
    # A workbook writes a control character, such as a carriage return, as _x000D_.
    text = re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), str(value))
    if len(text) == _MOST_CHARS:
        return Cell(text, problem=f"was cut at a cell's limit of {_MOST_CHARS:,} characters. Use CSV or JSON Lines.")
    return text_cell(re.sub(r"\r\n?", "\n", text))


def _date_cell(value: object, number_format: str) -> Cell:
    """A format that lacks the year or the day hides what was typed: 1/2 and 3-4 both become dates."""
    shape = number_format.lower().replace("\\", "").removesuffix(";@")
    if isinstance(value, datetime.time) and shape in _TIMES:
        return Cell(_TIMES[shape].format(value))
    if isinstance(value, datetime.date):
        if shape in _DEFAULT_DATES:
            return Cell(str(value).removesuffix(" 00:00:00"))
        parts = re.split("([-/.])", shape)
        if sorted(part[0] for part in parts[::2] if part in _DATE_PARTS) == ["d", "m", "y"] and len(parts) == 5:
            return Cell("".join(_DATE_PARTS.get(part, part) for part in parts).format(value))
    return Cell(str(value), problem=f"is stored as a date or time ({value}), not as it was typed. {_AS_TEXT}")


def _number_cell(number: Decimal, number_format: str) -> Cell:
    plain = f"{number:f}"
    if abs(number) >= 10**_DIGITS:
        return Cell(plain, number, f"is stored as {plain}, and a spreadsheet keeps only {_DIGITS} digits. {_AS_TEXT}")
    if number_format.lower() in ("general", "@"):
        return Cell(plain, number)
    shape = _NUMBER_FORMAT.fullmatch(_FORMAT_MARKUP.sub(_literal, number_format.split(";")[0]))
    if not shape:
        return Cell(plain, number, f"holds {plain}, shown in the format {number_format!r}. {_AS_TEXT}")
    before, whole, fixed, optional, after = shape.groups("")
    size = abs(number) * 100 if "%" in re.sub(r'"[^"]*"|\\.', "", number_format) else abs(number)
    digits = f"{size:{',' if ',' in whole else ''}.{len(fixed + optional)}f}"
    units, _, decimals = digits.partition(".")
    decimals = decimals.rstrip("0").ljust(len(fixed), "0")
    written = f"{units.zfill(whole.count('0'))}.{decimals}".removesuffix(".")
    shown = f"{'-' if number < 0 else ''}{before}{written}{after}".strip()
    if Decimal(digits.replace(",", "")) != size:
        return Cell(shown, number, f"holds {plain} but shows {shown}. Enter the one that you mean, in a Text cell.")
    return Cell(shown, number)


def _literal(markup: re.Match[str]) -> str:
    return "".join(markup.groups(""))
