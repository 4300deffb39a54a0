"""Matching tokens against a result's text, which has lost its reply's markers, outer white space and token ids."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from devicemark.chat.families import WRAPPERS, Markers

# An incomplete UTF-8 sequence decodes to replacement characters.
_UNFINISHED = re.compile(r"\ufffd{1,3}\Z")
_CHARS_IN_A_GUESS = 16
# A model may invent its own markers, so a marker may be any tag. The split then shows whether a run would drop it.
_TAG_ENDS, _LONGEST_TAG = {"<": ">", "[": "]"}, 48


@dataclass(frozen=True)
class Part:
    """Text that the reply has, or may have, with any white space before and after."""

    variants: tuple[str, ...]
    required: bool = False
    is_marker: bool = False


class Cursor(NamedTuple):
    """A position in the parts. Offset 0 includes the white space before a part."""

    part: int
    offset: int = 0
    variant: int = 0
    # Within a tag that no variant lists: the character that ends it.
    tag_end: str = ""


@dataclass(frozen=True)
class MatchState:
    """How far some tokens have matched. A marker and a thought can begin alike, so there may be several cursors."""

    cursors: frozenset[Cursor]
    chars: int = 0
    # Tokens past the cursors, which end within a character.
    pending: tuple[int, ...] = ()


def _marker(markers: Iterable[str], required: bool = False) -> Part:
    # Granite 3.2 sometimes writes "Here's" for "Here is".
    forms = (one.strip().replace("Here is", words) for one in markers for words in ("Here is", "Here's", "Here’s"))
    return Part(tuple(filter(None, dict.fromkeys(forms))), required, is_marker=True)


class Tokenizer:
    """Encodes and decodes as in the middle of a reply. At the start of a text, some tokenizers add or drop a space."""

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


class TextMatcher:
    """Accepts every reply that could have been split into this thought and this answer."""

    def __init__(self, thinking: str, answer: str, markers: tuple[Markers, ...], tokenizer: Tokenizer) -> None:
        # With thinking off too, a result has lost any empty thought and any wrapper.
        parts = [
            _marker(one.open for one in markers),
            Part((thinking,), required=True),
            _marker((one.close for one in markers), required=bool(thinking and answer)),
            _marker(opener for opener, _ in WRAPPERS),
            Part((answer,), required=True),
            _marker(closer for _, closer in WRAPPERS),
        ]
        self._parts, self._tokenizer = [part for part in parts if any(part.variants)], tokenizer
        self.start = MatchState(frozenset(self._before(0)))

    def after(self, state: MatchState, token: int) -> MatchState | None:
        """Returns None if the text cannot continue with this token."""
        tokens = (*state.pending, token)
        text = self._tokenizer.text(tokens)
        whole = _UNFINISHED.sub("", text)
        cursors = self._advance(state.cursors, whole)
        if whole == text:
            return MatchState(cursors, state.chars + len(text)) if cursors else None
        awaited = any(not self._rest(cursor)[:1].isascii() for cursor in cursors)
        return MatchState(state.cursors, state.chars, tokens) if awaited else None

    def is_complete(self, state: MatchState) -> bool:
        return Cursor(len(self._parts)) in self._past_pending(state)

    def guesses(self, state: MatchState, most: int, end: int) -> list[int]:
        """The usual tokens for the text that must come next, and after the last of it the token `end`."""
        tokens, pending = self._usual_tokens(state.cursors, most + len(state.pending), end), list(state.pending)
        if tokens[: len(pending)] == pending and len(tokens) > len(pending):
            return tokens[len(pending) :]
        return self._usual_tokens(self._past_pending(state), most, end)

    def _usual_tokens(self, cursors: frozenset[Cursor], most: int, end: int) -> list[int]:
        furthest = max(cursors, key=lambda cursor: (not cursor.tag_end, cursor), default=Cursor(len(self._parts)))
        rest, chars = self._rest(furthest), _CHARS_IN_A_GUESS * (most + 4)
        tokens = self._tokenizer.tokens(rest[:chars]) if rest else []
        is_last = len(rest) <= chars and not any(part.required for part in self._parts[furthest.part + 1 :])
        return ([*tokens, end] if is_last or not tokens else tokens)[:most]

    def _past_pending(self, state: MatchState) -> frozenset[Cursor]:
        return self._advance(state.cursors, self._tokenizer.text(state.pending))

    def _rest(self, cursor: Cursor) -> str:
        if cursor.part == len(self._parts) or cursor.tag_end:
            return cursor.tag_end
        return self._parts[cursor.part].variants[cursor.variant][cursor.offset :]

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
            for nth, text in enumerate(self._parts[cursor.part].variants):
                if (cursor.offset == 0 or nth == cursor.variant) and text[cursor.offset] == char:
                    if cursor.offset + 1 == len(text):
                        yield from self._before(cursor.part + 1)
                    else:
                        yield Cursor(cursor.part, cursor.offset + 1, nth)

    def _before(self, part: int) -> Iterator[Cursor]:
        yield Cursor(part)
        if part < len(self._parts) and not self._parts[part].required:
            yield from self._before(part + 1)
