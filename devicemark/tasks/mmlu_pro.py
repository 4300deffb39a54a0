"""MMLU-Pro: the letter of the right option."""

import re
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Self

from devicemark.checks.boxes import last_box
from devicemark.checks.letters import read_letter
from devicemark.checks.workers import Workers
from devicemark.core.item import Context, Item
from devicemark.core.messages import Messages
from devicemark.core.result import ParsedVerdict, Verdict
from devicemark.inputs.fields import Fields


@dataclass(frozen=True)
class ChoiceItem(Item):
    title = "MMLU-Pro"
    verdict_type = ParsedVerdict
    worded_otherwise_by_replica = ("parsed_how",)

    gold: str = ""
    n_options: int = 0

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        gold, n_options = fields.text("gold").strip(), fields.optional_count("n_options")
        if n_options is None or not 2 <= n_options <= len(ascii_uppercase):
            raise fields.error("`n_options` must be the number of options, from 2 to 26. Add or correct it.")
        if gold.upper() not in list(ascii_uppercase[:n_options]):
            raise fields.error(f"`gold` is {gold[:40]!r}. Write a letter from A to {ascii_uppercase[n_options - 1]}.")
        return cls(test, key, messages, group, gold.upper(), n_options)

    def verdict(self, answer: str, context: Context) -> ParsedVerdict:
        letter, how = read_letter(answer, self.n_options)
        return ParsedVerdict(answered=letter is not None, correct=letter == self.gold, parsed=letter, parsed_how=how)

    def replica_excuse(self, answer: str, theirs: Verdict, ours: Verdict, capped: bool, workers: Workers) -> str | None:
        assert isinstance(theirs, ParsedVerdict)
        listed = read_letter(answer, self.n_options, first_of_a_list=True)[0]
        if listed and not ours.answered and (theirs.parsed, theirs.correct) == (listed, listed == self.gold):
            return "the reference reads a list of the options as a choice of the first"
        if theirs.correct:
            return None
        if theirs.parsed in list(ascii_uppercase[self.n_options :]) and not ours.answered:
            return "the reference reads a letter beyond the options"
        if theirs.parsed is None and not re.fullmatch("[A-Z]", last_box(answer) or ""):
            return "the reference reads fewer decorations of a letter"
        return None
