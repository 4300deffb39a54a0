"""The texts that a row may have come from. It has lost its reply's markers, its outer white space and its tokens."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from devicemark.chat.families import WRAPPERS, Markers

_BROKEN = "\ufffd"
# How the first bytes of a character decode, until its last has come.
_UNFINISHED = re.compile(rf"{_BROKEN}{{1,3}}\Z")
_CHARS_IN_A_GUESS = 16
# A model may invent its own markers, so a marker may be any tag. The split then shows whether a run would drop it.
_TAG_ENDS, _LONGEST_TAG = {"<": ">", "[": "]"}, 48


@dataclass(frozen=True)
class Part:
    """Text that the reply has, or may have, with any white space before and after."""

    spellings: tuple[str, ...]
    required: bool = False
    is_marker: bool = False


class Cursor(NamedTuple):
    """At offset 0 it is in the white space before the part."""

    part: int
    offset: int = 0
    spelling: int = 0
    # Within a tag that no spelling lists: the character that ends it.
    tag_end: str = ""


@dataclass(frozen=True)
class Place:
    """How far some tokens have come. A marker and a thought can begin alike, so there may be several cursors."""

    cursors: frozenset[Cursor]
    chars: int = 0
    # Tokens past the cursors, which end within a character.
    pending: tuple[int, ...] = ()


def parts_of(thinking: str, answer: str, markers: tuple[Markers, ...]) -> list[Part]:
    """With thinking off too, a row has lost any empty thought and any wrapper."""
    return [
        Part(_spellings(one.open for one in markers), is_marker=True),
        *_said(thinking),
        Part(_spellings(one.close for one in markers), required=bool(thinking and answer), is_marker=True),
        Part(_spellings(opener for opener, _ in WRAPPERS), is_marker=True),
        *_said(answer),
        Part(_spellings(closer for _, closer in WRAPPERS), is_marker=True),
    ]


def _said(text: str) -> list[Part]:
    return [Part((text.strip(),), required=True)] if text.strip() else []


def _spellings(markers: Iterable[str]) -> tuple[str, ...]:
    # Granite 3.2 shortens its markers at will.
    forms = (
        marker.strip().replace("Here is", words) for marker in markers for words in ("Here is", "Here's", "Here’s")
    )
    return tuple(filter(None, dict.fromkeys(forms)))


class Tokenizer:
    """Text and tokens in the middle of a reply. At the start of a text, some tokenizers add or drop a space."""

    def __init__(self, encode: Callable[[str], list[int]], decode: Callable[[list[int]], str]) -> None:
        self._encode, self._decode, self._line_end = encode, decode, encode("\n")
        self._lead = encode("a")
        self._lead_length = len(decode(self._lead))
        self.text = functools.lru_cache(maxsize=2**16)(self._text)

    def tokens(self, text: str) -> list[int]:
        tokens = self._encode(text)
        if self._text(tuple(tokens)) == text:
            return tokens
        after_a_line = self._encode("\n" + text)[len(self._line_end) :]
        return after_a_line if self._text(tuple(after_a_line)) == text else tokens

    def _text(self, tokens: tuple[int, ...]) -> str:
        return self._decode([*self._lead, *tokens])[self._lead_length :]


class Spelling:
    def __init__(self, parts: list[Part], tokenizer: Tokenizer) -> None:
        self._parts, self._tokenizer = parts, tokenizer
        self.start = Place(frozenset(self._before(0)))

    def after(self, place: Place, token: int) -> Place | None:
        """None if the row's text cannot go on with this token."""
        tokens = (*place.pending, token)
        text = self._tokenizer.text(tokens)
        whole = _UNFINISHED.sub("", text)
        cursors = self._advance(place.cursors, whole)
        if whole == text:
            return Place(cursors, place.chars + len(text)) if cursors else None
        awaited = any(not self._rest(cursor)[:1].isascii() for cursor in cursors)
        return Place(place.cursors, place.chars, tokens) if awaited else None

    def is_whole(self, place: Place) -> bool:
        return Cursor(len(self._parts)) in self._past_pending(place)

    def guesses(self, place: Place, most: int, end: int) -> list[int]:
        """The usual tokens for the text that must come next, and after the last of it the token `end`."""
        tokens, pending = self._usual_tokens(place.cursors, most + len(place.pending), end), list(place.pending)
        if tokens[: len(pending)] == pending and len(tokens) > len(pending):
            return tokens[len(pending) :]
        return self._usual_tokens(self._past_pending(place), most, end)

    def _usual_tokens(self, cursors: frozenset[Cursor], most: int, end: int) -> list[int]:
        furthest = max(cursors, key=lambda cursor: (not cursor.tag_end, cursor), default=Cursor(len(self._parts)))
        rest, chars = self._rest(furthest), _CHARS_IN_A_GUESS * (most + 4)
        tokens = self._tokenizer.tokens(rest[:chars]) if rest else []
        is_last = len(rest) <= chars and not any(part.required for part in self._parts[furthest.part + 1 :])
        return ([*tokens, end] if is_last or not tokens else tokens)[:most]

    def _past_pending(self, place: Place) -> frozenset[Cursor]:
        return self._advance(place.cursors, self._tokenizer.text(place.pending))

    def _rest(self, cursor: Cursor) -> str:
        if cursor.part == len(self._parts) or cursor.tag_end:
            return cursor.tag_end
        return self._parts[cursor.part].spellings[cursor.spelling][cursor.offset :]

    def _advance(self, cursors: frozenset[Cursor], text: str) -> frozenset[Cursor]:
        for char in text:
            cursors = frozenset(moved for cursor in cursors for moved in self._moves(cursor, char))
        return cursors

    def _moves(self, cursor: Cursor, char: str) -> Iterator[Cursor]:
        if cursor.offset == 0 and char.isspace():
            yield cursor
        elif cursor.tag_end:
            if char == cursor.tag_end:
                yield from self._before(cursor.part + 1)
            elif cursor.offset < _LONGEST_TAG and char != "\n":
                yield cursor._replace(offset=cursor.offset + 1)
        elif cursor.part < len(self._parts):
            if cursor.offset == 0 and self._parts[cursor.part].is_marker and char in _TAG_ENDS:
                yield Cursor(cursor.part, 1, tag_end=_TAG_ENDS[char])
            for nth, text in enumerate(self._parts[cursor.part].spellings):
                if (cursor.offset == 0 or nth == cursor.spelling) and text[cursor.offset] == char:
                    if cursor.offset + 1 == len(text):
                        yield from self._before(cursor.part + 1)
                    else:
                        yield Cursor(cursor.part, cursor.offset + 1, nth)

    def _before(self, part: int) -> Iterator[Cursor]:
        yield Cursor(part)
        if part < len(self._parts) and not self._parts[part].required:
            yield from self._before(part + 1)
