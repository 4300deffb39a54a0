"""The fields of one row in a user's file, read leniently where the meaning is unambiguous."""

import ast
import contextlib
import copy
import functools
import json
import re
import unicodedata
from decimal import Decimal
from typing import Any, Self

from devicemark.support.data import Json, whole_number
from devicemark.support.errors import DevicemarkError

NO_VALUE = ("na", "n/a", "nan", "null", "\\n")
AS_TEXT = "Format the column as Text, and enter the value again."
_SPREADSHEET_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!")
_YES, _NO = {"true", "yes", "1"}, {"false", "no", "0"}
# JSON reads "\frac" as a form feed and "rac". These match the LaTeX commands that are misread in that way.
_ESCAPES = {"\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_LOST_IN_PROSE = r"[\x08\f][a-z]{2,}|\r(?:ight|floor|ceil|angle)[a-z]*|\t(?:imes|ext[a-z]*|heta|riangle|frac|ilde)\b"
_LOST_IN_LATEX = r"[\x08\f\r\t][a-z]{2,}|\to\b|\n(?:eq?|u|ot|otin|abla|eg|mid|i)\b"


@functools.lru_cache(1024)
def plain_name(name: str) -> str:
    """`MMLU-Pro`, `mmlu pro` and `mmluPro` are one name."""
    return re.sub(r"[\s_\-]+", "", name.lower())


def _is_blank(value: object) -> bool:
    """A data frame writes an empty cell as NaN."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


class Cell(str):
    """The text of a workbook's cell. Its problem is raised only if its column is read."""

    number: Decimal | None
    problem: str | None

    def __new__(cls, shown: str, number: Decimal | None = None, problem: str | None = None) -> Self:
        cell = super().__new__(cls, shown)
        cell.number, cell.problem = number, problem
        return cell


class TypedNumber(float):
    """A JSON number with a point or an exponent. It keeps its text, since the version 3.10 is not 3.1."""

    __slots__ = ("typed",)

    def __init__(self, typed: str) -> None:
        self.typed = typed


def number_text(number: float) -> str:
    """The shortest text with the same value, for checks that compare values. No typed digit is lost."""
    typed = number.typed if isinstance(number, TypedNumber) else repr(number)
    # Decimal refuses an exponent of many digits.
    with contextlib.suppress(ArithmeticError):
        return repr(number) if Decimal(typed) == Decimal(repr(number)) else typed
    return typed


def _as_latex(number: float) -> str:
    text = number_text(number)
    if number.is_integer() and text == repr(number):
        return str(int(number))
    return re.sub(r"[eE]([-+]?)0*(\d+)$", lambda power: rf" \times 10^{{{power[1].strip('+')}{power[2]}}}", text)


def json_text(value: object) -> str:
    """Like `json.dumps`, but it does not round a number with many digits."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json_text(name)}: {json_text(entry)}" for name, entry in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(json_text, value))}]"
    return number_text(value) if isinstance(value, TypedNumber) else json.dumps(value, ensure_ascii=False)


class Fields:
    def __init__(self, place: str, row: Json, in_table: bool = False, separator: str | None = None) -> None:
        """In a table every value is text, and a blank cell is an empty string. A CSV or TSV file has a separator."""
        self.place, self._written, self.in_table, self.separator = place, row, in_table, separator
        # Kept to warn about the columns that are never read.
        self.names_read: set[str] = set()
        self._sources: dict[str, str] = {}
        self._row = {plain_name(name): value for name, value in row.items()}
        self._row.update({plain_name(name): value for name, value in row.items() if name == name.strip().lower()})

    def error(self, problem: str) -> DevicemarkError:
        return DevicemarkError(f"{self.place}: {problem}")

    def lost_backslash(self, name: str, command: str) -> DevicemarkError:
        return self.error(
            f"`{name}` has \\{command} with one backslash, which JSON reads as a control character. "
            f"Double each backslash: \\\\{command}."
        )

    def items(self) -> list[tuple[str, Any]]:
        """Each name is in lower case, without separators."""
        return list(self._row.items())

    def alias(self, sources: dict[str, str]) -> None:
        """Reads each of our columns from another. All are plain names."""
        self.names_read.update(sources.values())
        self._row |= {ours: self._row[theirs] for ours, theirs in sources.items() if theirs in self._row}
        self._sources |= sources

    def source_of(self, name: str) -> str:
        return self._sources.get(name, name)

    def with_values(self, **values: Any) -> Self:
        changed = copy.copy(self)
        changed._row = self._row | values
        return changed

    def written_names(self) -> list[str]:
        return list(self._written)

    def has(self, name: str) -> bool:
        return plain_name(name) in self._row

    def get(self, name: str) -> Any:
        self.names_read.add(plain_name(name))
        value = self._row.get(plain_name(name))
        if self.in_table and value in _SPREADSHEET_ERRORS:
            raise self.error(f"`{name}` is the spreadsheet error {value}. Fix its formula. If it was text: {AS_TEXT}")
        if isinstance(value, Cell) and value.problem:
            raise self.error(f"`{name}` {value.problem}")
        return str(value) if isinstance(value, Cell) else value

    def is_blank(self, name: str) -> bool:
        return _is_blank(self.get(name))

    def is_unset(self, name: str) -> bool:
        """Blank, or NA or NULL, as R and databases write an empty cell. Not for fields that may hold those words."""
        return self.is_blank(name) or (self.in_table and str(self.get(name)).strip().lower() in NO_VALUE)

    def filled_names(self) -> dict[str, str]:
        """Maps the plain name of each field that is not blank to its name as written."""
        return {plain_name(name): name for name, value in self._written.items() if not _is_blank(value)}

    def may_be_grouped(self, number: str, has_decimal_comma: bool = False) -> bool:
        """Whether it could mean either 1234 or 1.234. Files separated by `;` often have decimal commas."""
        marks = ".," if has_decimal_comma else {None: "", ",": "", ";": ".,"}.get(self.separator, ",")
        found = re.fullmatch(r"[^\d.,]*[1-9]\d{0,2}([.,])\d{3}\D*", number)
        return found is not None and found[1] in marks

    def key(self) -> str:
        key = self.text("key").strip()
        # A data frame with an empty row turns the key 7 into 7.0.
        is_number = self.in_table or isinstance(self.get("key"), float)
        return re.sub(r"^(\d+)\.0$", r"\1", key) if is_number else key

    def text(self, name: str, is_latex: bool = False) -> str:
        number = self.get(name)
        value = _as_latex(number) if is_latex and isinstance(number, TypedNumber) else self.optional_text(name)
        if value is None or not value.strip():
            raise self.error(f"`{name}` is missing or empty. Add it.")
        if not self.in_table and (lost := re.search(_LOST_IN_LATEX if is_latex else _LOST_IN_PROSE, value)):
            raise self.lost_backslash(name, _ESCAPES[lost[0][0]] + lost[0][1:])
        return value

    def optional_text(self, name: str) -> str | None:
        value = self.get(name)
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(f"`{name}` is {json.dumps(value, default=str)[:40]}. Write it as a string.")
        if isinstance(value, TypedNumber):
            return value.typed
        # Any other float came from Python, where a data frame turns 7 into 7.0.
        return None if value != value else str(whole_number(value))

    def optional_count(self, name: str) -> int | None:
        written = self._numeral(name)
        if not written:
            return None
        marks = "[. ]" if self.separator == ";" else "[, ]"
        if re.fullmatch(f"[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+", written):
            written = re.sub(marks, "", written)
        if not re.fullmatch(r"[0-9]{1,12}(\.0{1,2})?", written):
            raise self.error(f"`{name}` is {written[:40]!r}. Write a whole number, 0 or more.")
        return int(float(written))

    def optional_seconds(self, name: str) -> float | None:
        written = self._numeral(name)
        if not written:
            return None
        # A thousands separator is unambiguous when a decimal mark follows it.
        written = re.sub(r"^([1-9]\d{0,2})([., ])(\d{3}(?!\2)[.,]\d)", r"\1\3", written)
        found = re.fullmatch(r"([0-9]{1,9}(?:[.,][0-9]*)?|\.[0-9]+)((?:[eE](?:-[0-9]{1,3}|\+?0?[0-8]))?) ?s?", written)
        if not found or (self.separator != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", found[1])):
            raise self.error(f"`{name}` is {written[:40]!r}. Write a number of seconds, such as 1.25.")
        return float(found[1].replace(",", ".") + found[2])

    def _numeral(self, name: str) -> str:
        if isinstance(cell := self._row.get(plain_name(name)), Cell) and cell.number is not None:
            self.names_read.add(plain_name(name))
            return f"{cell.number:f}"
        return "" if self.is_unset(name) else unicodedata.normalize("NFKC", str(self.get(name))).strip()

    def optional_flag(self, name: str) -> bool | None:
        if self.is_unset(name):
            return None
        written = str(self.get(name)).strip().lower().removesuffix(".0")
        if written not in _YES | _NO:
            raise self.error(f"`{name}` is {written[:40]!r}. Write true or false.")
        return written in _YES

    def structured(self, name: str) -> Any:
        """The list or the object that the field holds, also as text. Any other value comes back as it is."""
        value = self.get(name)
        if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
            # A data frame writes a list as Python does.
            for parse in (json.loads, _python_literal):
                with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                    return parse(value.strip())
        return value

    def list_of(self, name: str, kind: type, what: str) -> list[Any]:
        value = self.structured(name)
        if not isinstance(value, list) or not value or not all(isinstance(entry, kind) for entry in value):
            raise self.error(f"`{name}` must be a list of {what}. Add or correct it.")
        return value


def _python_literal(text: str) -> Any:
    """NumPy prints an array with no commas, and Python would join its strings into one."""
    if re.fullmatch(r"""\[(?:\s*(?:'[^']*'|"[^"]*")){2,}\s*\]""", text):
        return [ast.literal_eval(string) for string in re.findall(r"""'[^']*'|"[^"]*\"""", text)]
    return json.loads(json.dumps(ast.literal_eval(text)))
