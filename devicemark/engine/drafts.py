"""Guessing the next tokens from the sequence's own past. The model checks every guess, so none can change a reply.

A run of digits is one symbol, whatever its value, so a loop whose numbers change (`Step 312:`) still repeats. A number
is guessed by what it did on the last two laps: it stayed, it copied an earlier number, or it counted.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

_NUMBER = -1
_GRAM_SIZES = (64, 16, 8, 4, 2)
_LONGEST_NUMBER = 12
_FARTHEST_COPY = 512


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
        # The positions of numbers that came where one was expected, but with another value.
        self._surprises: set[int] = set()
        self._open_number: list[int] = []
        self._last_seen: dict[int, int] = {}
        # The length of a lap, and how many symbols in a row it has foreseen.
        self._period = self._streak = 0
        for token in tokens:
            self.add(token)

    def add(self, token: int) -> None:
        if token in self._numerals.digits and len(self._open_number) < _LONGEST_NUMBER:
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
        length = min(most, self._streak // 2 + 2 if cheap else self._streak // 3)
        known, draft, written = len(self._symbols), list[int](), self._open_number
        while len(draft) < length + len(written) and len(self._symbols) - self._period not in self._surprises:
            symbol, spelling = self._next()
            self._symbols.append(symbol)
            self._spellings.append(spelling)
            draft += spelling
        del self._symbols[known:], self._spellings[known:]
        return draft[len(written) :][:length] if draft[: len(written)] == written else []

    def _next(self) -> tuple[int, list[int]]:
        symbols, spellings, period = self._symbols, self._spellings, self._period
        last, before = len(symbols) - period, len(symbols) - 2 * period
        if symbols[last] != _NUMBER or before < 0 or symbols[before] != _NUMBER or spellings[before] == spellings[last]:
            return symbols[last], spellings[last]
        for back in range(1, min(before + 1, _FARTHEST_COPY)):
            if spellings[last - back] == spellings[last] and spellings[before - back] == spellings[before]:
                return symbols[-back], spellings[-back]
        value = 2 * self._value(spellings[last]) - self._value(spellings[before])
        counted = self._numerals.encode(str(abs(value))[: 3 * _LONGEST_NUMBER])
        is_number = counted and all(token in self._numerals.digits for token in counted)
        return _NUMBER, counted if is_number else spellings[last]

    def _value(self, spelling: list[int]) -> int:
        return int("".join(self._numerals.digits[token] for token in spelling))

    def _push(self, symbol: int, spelling: list[int]) -> None:
        expected, expected_spelling = self._next() if self._period else (None, None)
        if expected == symbol and expected_spelling != spelling:
            self._surprises.add(len(self._symbols))
        self._symbols.append(symbol)
        self._spellings.append(spelling)
        end, match = len(self._symbols), 0
        for size in _GRAM_SIZES:
            if end >= size:
                gram = hash(tuple(self._symbols[-size:]))
                match = match or self._last_seen.get(gram, 0)
                self._last_seen[gram] = end
        if expected == symbol:
            self._streak += 1
        else:
            self._period, self._streak = end - match if match else 0, 0
