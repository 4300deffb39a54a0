"""The arguments of a tool call in Python's syntax, or in Gemma's. They are only read, and never evaluated."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from devicemark.support.data import Json, whole_characters, without_repeats

T = TypeVar("T")
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}
_CONSTANTS = _PYTHON_CONSTANTS | {"true": True, "false": False, "null": None}
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_STRING = re.compile(r"""("{3}|'{3}|["'])((?:\\.|(?!\1)[^\\])*+)\1""", re.DOTALL)
# Some of LFM2's templates escape nothing, so a quotation mark ends a string only where the call can go on.
_UNESCAPED_STRING = re.compile(
    r"""(["'])((?:\\.|[^\\])*?)\1(?=\s*(?:,\s*[\w-]+=|\)\s*(?:,\s*[\w.-]+\(|\]|$)))""", re.DOTALL
)
_GEMMA_STRING = re.compile(r'(<\|"\|>|<escape>)(.*?)\1', re.DOTALL)
_ESCAPE = re.compile(r"""\\(?:[\\'"abfnrtv]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})""")
_BARE_KEY = re.compile(r"[^:,{}\[\]]+(?=:)")
_KEYWORD = re.compile(r"([\w$-]+)\s*=(?!=)")


class Expression(str):
    """The text of what stands for a value but is none, such as `x` or `1/6`."""


@dataclass
class Scanner:
    """Each method reads from `at`, and raises ValueError if the text is not what it expects."""

    text: str
    at: int = 0
    is_gemma: bool = False
    may_lack_escapes: bool = False
    # Whether JSON's `true`, `false` and `null` are mere names.
    is_strict_python: bool = False

    def take(self, sign: str) -> bool:
        self._skip_space()
        is_next = self.text.startswith(sign, self.at)
        self.at += len(sign) * is_next
        return is_next

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._skip_space()
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if found := self.match(pattern):
            return found
        raise ValueError(f"expected {pattern.pattern}")

    def series(self, read: Callable[[], T], closer: str) -> list[T]:
        entries = []
        while not self.take(closer):
            entries.append(read())
            if not (self.take(",") or self.text.startswith(closer, self.at)):
                raise ValueError(f"expected {closer}")
        return entries

    def keywords(self) -> Json:
        """After the opening parenthesis. An argument with no name is stored under `*` and its position."""
        pairs = self.series(self._keyword, ")")
        return without_repeats([(name or f"*{nth}", value) for nth, (name, value) in enumerate(pairs)])

    def value(self) -> Any:
        if self.take("["):
            return self.series(self.value, "]")
        if self.take("{"):
            return without_repeats(self.series(self._entry, "}"))
        if self.is_gemma and (found := self.match(_GEMMA_STRING)):
            return found[2]
        if not self.is_gemma and (found := self.match(_STRING)):
            return _unescaped(found[2])
        if self.take("("):
            return tuple(self.series(self.value, ")"))
        text = self._rest_of_the_value()
        if _NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdecimal() else float(text)
        return (_PYTHON_CONSTANTS if self.is_strict_python else _CONSTANTS).get(text, Expression(text))

    def _skip_space(self) -> None:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1

    def _keyword(self) -> tuple[str | None, Any]:
        name = self.match(_KEYWORD)
        if self.may_lack_escapes and (found := self.match(_UNESCAPED_STRING)):
            return name and name[1], _unescaped(found[2])
        return name and name[1], self.value()

    def _entry(self) -> tuple[Any, Any]:
        is_bare = self.is_gemma and not self.text.startswith("<", self.at)
        key = self.expect(_BARE_KEY)[0].strip() if is_bare else self.value()
        if isinstance(key, list | dict | tuple) or not self.take(":"):
            raise ValueError("expected a key")
        return key if isinstance(key, str) else json.dumps(key), self.value()

    def _rest_of_the_value(self) -> str:
        start, depth = self.at, 0
        while self.at < len(self.text) and (depth or self.text[self.at] not in ",:)]}"):
            depth += (self.text[self.at] in "([{") - (self.text[self.at] in ")]}")
            self.at += 1
        if not (text := self.text[start : self.at].strip()):
            raise ValueError("expected a value")
        return text


def _unescaped(text: str) -> str:
    return whole_characters(_ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), text))


def is_literal(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(is_literal, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, Expression)
