"""A user's own question, in a test of any name, judged by one of seven checks that need no box."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from devicemark.checks.choices import named_letter
from devicemark.checks.exact import composed, same_text
from devicemark.checks.json_values import json_text, parsed, same_value
from devicemark.checks.numbers import last_number, sole_number
from devicemark.checks.worker import Call, CheckRaised, OverLimit
from devicemark.checks.workers import Workers
from devicemark.records import Verdict
from devicemark.support.fields import Fields
from devicemark.tasks.golds import Check, read_check, read_gold
from devicemark.tasks.item import Doubt, Item

SECONDS = 2.0
# The checks that may never end, each with a known case for its worker.
_TRIALS: dict[str, Call] = {
    "regex": ("matches", ["b+", "abc"]),
    "schema": ("is_valid", ['{"items": {"type": "integer"}}', "[1]"]),
}


class QuestionVerdict(Verdict):
    # The number or the letter that was read. A copy without text has none.
    parsed: str | None = None


@dataclass(frozen=True)
class QuestionItem(Item):
    verdict_type = QuestionVerdict

    gold: str = ""
    check: Check = "exact"

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, prompt: str, group: str) -> Self:
        check = read_check(fields)
        return cls(test, key, prompt, group, read_gold(fields, check), check)

    @classmethod
    def prepare(cls, items: Sequence[Self], workers: Workers) -> None:
        for check in {item.check for item in items} & _TRIALS.keys():
            workers.get(check, [_TRIALS[check]]).prove()

    def verdict(self, answer: str, workers: Workers) -> QuestionVerdict:
        answer = answer.strip()
        if not answer:
            return _unanswered()
        match self.check:
            case "exact":
                return _answered(same_text(self.gold, answer))
            case "contains":
                return _answered(composed(self.gold) in composed(answer))
            case "number":
                number, gold = last_number(answer), sole_number(self.gold)
                return _answered(number.value == gold.value, number.written) if number and gold else _unanswered()
            case "choice":
                letter = named_letter(answer)
                return _answered(letter == self.gold, letter) if letter else _unanswered()
            case "regex":
                return self._in_worker(answer, workers)
            case "json":
                text = json_text(answer)
                return _answered(same_value(parsed(self.gold), parsed(text))) if text else _unanswered()
            case "schema":
                text = json_text(answer)
                return self._in_worker(text, workers) if text else _unanswered()

    @property
    def is_compared_as_text(self) -> bool:
        return self.check in ("exact", "contains")

    def _in_worker(self, answer: str, workers: Workers) -> QuestionVerdict:
        trial = _TRIALS[self.check]
        try:
            return _answered(workers.get(self.check, [trial]).call(trial[0], [self.gold, answer], SECONDS))
        except OverLimit:
            return QuestionVerdict(answered=True, correct=False, timed_out=True, parsed=None)
        except CheckRaised:
            return _answered(False)

    def doubts(self) -> Iterator[Doubt]:
        if self.check == "regex" and re.fullmatch(r"/.+/[gimsux]*", self.gold):
            yield Doubt("The slashes around a regex are matched too. Remove them, and write /i as (?i).", self.gold)
        if self.check == "schema":
            from devicemark.checks.schema import unchecked_keywords

            if names := unchecked_keywords(parsed(self.gold)):
                yield Doubt(
                    "A schema has keywords that constrain nothing. Correct their spelling, and use `pattern` for "
                    "`format`.",
                    ", ".join(names),
                )


def _answered(correct: bool, read: str | None = None) -> QuestionVerdict:
    return QuestionVerdict(answered=True, correct=correct, parsed=read)


def _unanswered() -> QuestionVerdict:
    return QuestionVerdict(answered=False, correct=False, parsed=None)
