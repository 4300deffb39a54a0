"""Guessing the next tokens from the sequence's own past. The model checks every guess, so none can change a reply.

A run of digits is one symbol, whatever its value. So a loop with a counter (`Step 312:`) still repeats, and the
counter is carried on by its last difference.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

_NUMBER = -1
_GRAM_SIZES = (16, 8, 4, 2)
_LONGEST_COUNTER = 12


@dataclass(frozen=True)
class Numerals:
    """How a tokenizer writes numbers."""

    digits: dict[int, str] = field(default_factory=dict)
    encode: Callable[[str], list[int]] = lambda digits: []


class Drafter:
    def __init__(self, tokens: list[int], numerals: Numerals) -> None:
        self._numerals = numerals
        self._symbols: list[int] = []
        self._spellings: list[list[int]] = []
        # For each symbol, how many in a row had been foreseen up to it.
        self._streaks: list[int] = []
        self._open_number: list[int] = []
        self._last_seen: dict[int, int] = {}
        self._period = 0
        for token in tokens:
            self.add(token)

    def add(self, token: int) -> None:
        if token in self._numerals.digits and len(self._open_number) < _LONGEST_COUNTER:
            self._open_number.append(token)
            return
        if self._open_number:
            self._push(_NUMBER, self._open_number)
            self._open_number = []
        self._push(token, [token])

    def propose(self, most: int, cheap: bool) -> list[int]:
        """The longer the guesses have held, the longer the draft. `cheap` says that a wrong guess costs little."""
        if not self._period:
            return []
        streak = self._streaks[-1]
        length = min(most, streak // 2 + 2 if cheap else streak // 3)
        known, draft, written = len(self._symbols), list[int](), self._open_number
        while len(draft) < length + len(written):
            symbol, spelling = self._next()
            self._symbols.append(symbol)
            self._spellings.append(spelling)
            draft += spelling
        del self._symbols[known:], self._spellings[known:]
        return draft[len(written) :][:length] if draft[: len(written)] == written else []

    def _next(self) -> tuple[int, list[int]]:
        period, symbols = self._period, self._symbols
        symbol, spelling = symbols[-period], self._spellings[-period]
        if symbol == _NUMBER and len(symbols) >= 2 * period and symbols[-2 * period] == _NUMBER:
            earlier = self._spellings[-2 * period]
            if earlier != spelling and (value := 2 * self._value(spelling) - self._value(earlier)) >= 0:
                counted = self._numerals.encode(str(value)[: 3 * _LONGEST_COUNTER])
                if counted and all(token in self._numerals.digits for token in counted):
                    return symbol, counted
        return symbol, spelling

    def _value(self, spelling: list[int]) -> int:
        return int("".join(self._numerals.digits[token] for token in spelling))

    def _push(self, symbol: int, spelling: list[int]) -> None:
        foreseen = bool(self._period) and self._next() == (symbol, spelling)
        self._streaks.append(self._streaks[-1] + 1 if foreseen else 0)
        self._symbols.append(symbol)
        self._spellings.append(spelling)
        end, match = len(self._symbols), 0
        for size in _GRAM_SIZES:
            gram = hash(tuple(self._symbols[-size:]))
            match = match or self._last_seen.get(gram, 0)
            if end >= size:
                self._last_seen[gram] = end
        if not foreseen:
            self._period = end - match if match else 0
