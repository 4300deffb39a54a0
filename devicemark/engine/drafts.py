"""N-gram speculative decoding: drafts come from the sequence itself. The model verifies them, so no reply changes.

A run of digits is one symbol, whatever its value, so a loop whose numbers change (`Step 312:`) still matches. A number
is predicted from the last two periods of the loop: it is constant, copies an earlier number, or grows by a fixed step.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

_NUMBER = -1
_NGRAM_SIZES = (64, 16, 8, 4, 2)
_MAX_NUMBER_TOKENS = 12
_MAX_COPY_DISTANCE = 512


@dataclass(frozen=True)
class Numerals:
    """A tokenizer's digit tokens, and its encoding of a string of digits."""

    digits: dict[int, str] = field(default_factory=dict)
    encode: Callable[[str], list[int]] = lambda digits: []


class Drafter:
    def __init__(self, tokens: list[int], numerals: Numerals) -> None:
        self._numerals = numerals
        self._symbols: list[int] = []
        self._symbol_tokens: list[list[int]] = []
        # The positions of numbers whose value was mispredicted.
        self._mispredicted: set[int] = set()
        self._pending_digits: list[int] = []
        self._last_seen: dict[int, int] = {}
        # The loop's length in symbols, and how many symbols in a row it has predicted.
        self._period = self._streak = 0
        for token in tokens:
            self.add(token)

    def add(self, token: int) -> None:
        if token in self._numerals.digits and len(self._pending_digits) < _MAX_NUMBER_TOKENS:
            self._pending_digits.append(token)
            return
        if self._pending_digits:
            self._push(_NUMBER, self._pending_digits)
            self._pending_digits = []
        self._push(token, [token])

    def propose(self, most: int, cheap: bool) -> list[int]:
        """The draft grows with the streak of correct predictions. `cheap` means that a rejected token costs little."""
        if not self._period:
            return []
        length = min(most, self._streak // 2 + 2 if cheap else self._streak // 3)
        known, draft, pending = len(self._symbols), list[int](), self._pending_digits
        while len(draft) < length + len(pending) and len(self._symbols) - self._period not in self._mispredicted:
            symbol, ids = self._next()
            self._symbols.append(symbol)
            self._symbol_tokens.append(ids)
            draft += ids
        del self._symbols[known:], self._symbol_tokens[known:]
        return draft[len(pending) :][:length] if draft[: len(pending)] == pending else []

    def _next(self) -> tuple[int, list[int]]:
        symbols, tokens, period = self._symbols, self._symbol_tokens, self._period
        last, before = len(symbols) - period, len(symbols) - 2 * period
        if symbols[last] != _NUMBER or before < 0 or symbols[before] != _NUMBER or tokens[before] == tokens[last]:
            return symbols[last], tokens[last]
        for back in range(1, min(before + 1, _MAX_COPY_DISTANCE)):
            if tokens[last - back] == tokens[last] and tokens[before - back] == tokens[before]:
                return symbols[-back], tokens[-back]
        value = 2 * self._value(tokens[last]) - self._value(tokens[before])
        counted = self._numerals.encode(str(abs(value))[: 3 * _MAX_NUMBER_TOKENS])
        is_number = counted and all(token in self._numerals.digits for token in counted)
        return _NUMBER, counted if is_number else tokens[last]

    def _value(self, ids: list[int]) -> int:
        return int("".join(self._numerals.digits[token] for token in ids))

    def _push(self, symbol: int, ids: list[int]) -> None:
        expected, expected_ids = self._next() if self._period else (None, None)
        if expected == symbol and expected_ids != ids:
            self._mispredicted.add(len(self._symbols))
        self._symbols.append(symbol)
        self._symbol_tokens.append(ids)
        end, match = len(self._symbols), 0
        for size in _NGRAM_SIZES:
            if end >= size:
                ngram = hash(tuple(self._symbols[-size:]))
                match = match or self._last_seen.get(ngram, 0)
                self._last_seen[ngram] = end
        if expected == symbol:
            self._streak += 1
        else:
            self._period, self._streak = end - match if match else 0, 0
