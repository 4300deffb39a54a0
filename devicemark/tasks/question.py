"""A user's own question, in a test of any name, judged by one of seven checks that need no box."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from string import ascii_uppercase
from typing import Self, TypeGuard

from pydantic import Field

from devicemark.chat.markers import names_an_answer_tag
from devicemark.chat.tool_calls import UnreadableCall, read_calls
from devicemark.checks import text
from devicemark.checks.answer import Answer
from devicemark.checks.choices import chosen_letter
from devicemark.checks.json_values import chosen_json, is_json, parsed, same_value
from devicemark.checks.markup import without_markup
from devicemark.checks.numbers import bare_number, chosen_number, sole_number
from devicemark.checks.regex import forbids_something
from devicemark.checks.worker import Call, CheckRaised, OverLimit
from devicemark.checks.workers import Workers
from devicemark.core.item import Context, Doubt, Item
from devicemark.core.messages import Messages
from devicemark.inputs.fields import Fields
from devicemark.tasks.golds import Check, read_check, read_golds, read_locale
from devicemark.tasks.tool_call import CallVerdict

SECONDS = 2.0
# These checks may never end, so they run in a worker process.
_SELF_TESTS: dict[str, Call] = {
    "regex": ("matches", ["b+", [["abc", 0, 3]]]),
    "schema": ("is_valid", ['{"items": {"type": "integer"}}', "[1]"]),
}


class QuestionVerdict(CallVerdict):
    # The answer is wrong, but holds the gold, and fails only on its form.
    wrong_form: bool = Field(default=False, exclude_if=lambda wrong_form: not wrong_form)


@dataclass(frozen=True)
class QuestionItem(Item):
    verdict_type = QuestionVerdict

    gold: str = ""
    check: Check = "exact"
    # How the reply writes numbers, by CLDR's name.
    locale: str | None = None
    # The reply must be the value and nothing else, as for an app that parses it.
    bare: bool | None = None
    # Further answers that are accepted.
    other_golds: tuple[str, ...] | None = None
    # The options that the prompt lists, if the file gave them apart from it.
    choices: tuple[str, ...] | None = None

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        check, locale = read_check(fields), read_locale(fields)
        (gold, *others), bare = read_golds(fields, check, locale), fields.optional_flag("bare") or None
        return cls(test, key, messages, group, gold, check, locale, bare, tuple(others) or None)

    @classmethod
    def prepare(cls, items: Sequence[Self], context: Context) -> None:
        for check in {item.check for item in items} & _SELF_TESTS.keys():
            context.workers.get(check, [_SELF_TESTS[check]]).self_test()

    def verdict(self, answer: str, context: Context) -> QuestionVerdict:
        answer = answer.strip()
        if not answer:
            return _unanswered()
        if self.tools and (calls := self._calls_in(answer)) is not None:
            return QuestionVerdict(answered=True, correct=False, parsed=calls or None, call_fault="unwanted_call")
        golds = (replace(self, gold=gold) for gold in self.other_golds or ())
        verdicts = [one._judge(answer, context.workers) for one in (self, *golds)]
        return max(verdicts, key=lambda one: (one.correct, one.timed_out, one.wrong_form, one.answered))

    def _calls_in(self, answer: str) -> str | None:
        """An app would carry them out, and show its user none of their text. Empty where they are unreadable."""
        try:
            return ", ".join(map(str, read_calls(answer, self.tools))) or None
        except UnreadableCall:
            return ""

    def _judge(self, answer: str, workers: Workers) -> QuestionVerdict:
        verdict = self._judge_bare(answer, workers) if self.bare else self._judge_extracted(answer, workers)
        if verdict.correct or verdict.timed_out:
            return verdict
        is_in_a_sentence = self.check == "exact" and text.states_in_a_sentence(self.gold, answer, self.locale)
        if is_in_a_sentence or (self.bare and self._judge_extracted(answer, workers).correct):
            return QuestionVerdict(answered=True, correct=False, parsed=verdict.parsed, wrong_form=True)
        return verdict

    def _judge_extracted(self, reply: str, workers: Workers) -> QuestionVerdict:
        match self.check:
            case "exact":
                return _answered(text.is_exactly(self.gold, reply, self.locale))
            case "contains":
                return _answered(text.contains(self.gold, reply, self.locale))
            case "number":
                number = chosen_number(reply, self.prompt, self.locale)
                return _answered(number.value == sole_number(self.gold), number.written) if number else _unanswered()
            case "choice":
                letter = self._chosen_option(reply)
                return _answered(letter == self.gold, letter) if letter else _unanswered()
            case "regex" if forbids_something(self.gold):
                return self._judge_bare(reply, workers)
            case "regex":
                return self._in_worker(_places_to_search(reply), workers)
            case "json" | "schema":
                return self._judge_bare(chosen_json(reply) or "", workers)

    def _chosen_option(self, reply: str) -> str | None:
        """By its letter, or else by its text."""
        options = dict(zip(ascii_uppercase, self.choices or (), strict=False))
        said = [letter for letter, option in options.items() if text.is_exactly(option, reply, self.locale)]
        if len(said) == 1 and len(options[said[0]]) > 1:
            return said[0]
        if letter := chosen_letter(reply, self.prompt, self.gold, self.locale):
            return letter
        named = [letter for letter, option in options.items() if text.contains(option, reply, self.locale)]
        return named[0] if len(named) == 1 else None

    def _judge_bare(self, reply: str, workers: Workers) -> QuestionVerdict:
        match self.check:
            case "exact":
                return _answered(text.composed(self.gold) == text.composed(reply))
            case "contains":
                return _answered(text.contains_as_typed(self.gold, reply))
            case "number" if (number := bare_number(reply)) is not None:
                return _answered(number == sole_number(self.gold), reply)
            case "choice" if re.fullmatch("[A-Z]", reply):
                return _answered(reply == self.gold, reply)
            case "regex":
                return self._in_worker([(reply, 0, len(reply))], workers)
            case "json" if is_json(reply):
                return _answered(same_value(parsed(self.gold), parsed(reply)))
            case "schema" if is_json(reply):
                return self._in_worker(reply, workers)
        return _unanswered()

    @property
    def keeps_wrapper(self) -> bool:
        return bool(self.bare) or names_an_answer_tag(self.gold.replace("\\", ""))

    def _in_worker(self, answer: object, workers: Workers) -> QuestionVerdict:
        self_test = _SELF_TESTS[self.check]
        try:
            return _answered(workers.get(self.check, [self_test]).call(self_test[0], [self.gold, answer], SECONDS))
        except OverLimit:
            return QuestionVerdict(answered=True, correct=False, timed_out=True, parsed=None)
        except CheckRaised:
            return _answered(False)

    def rules_since(self) -> int:
        return 4

    def doubts(self) -> Iterator[Doubt]:
        if self.check == "schema":
            from devicemark.checks.schema import unchecked_keywords

            if names := ", ".join(unchecked_keywords(parsed(self.gold))):
                yield Doubt("A schema has keywords that JSON Schema does not define, and that only describe.", names)


def is_compared_as_text(item: Item) -> TypeGuard[QuestionItem]:
    return isinstance(item, QuestionItem) and item.check in ("exact", "contains")


def _places_to_search(reply: str) -> list[tuple[str, int, int]]:
    """The reply as it was written, and the answer alone, so that `^…$` can match either."""
    written, plain = Answer.of(reply), Answer.of(reply, without_markup)
    stated, alone = written.stated(), plain.alone()
    return [(written.text, stated[0][0], stated[-1][1]), *((one, 0, len(one)) for one in (alone, alone.rstrip(".!。")))]


def _answered(correct: bool, read: str | None = None) -> QuestionVerdict:
    return QuestionVerdict(answered=True, correct=correct, parsed=read)


def _unanswered() -> QuestionVerdict:
    return QuestionVerdict(answered=False, correct=False, parsed=None)
