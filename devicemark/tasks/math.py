"""MATH: the last box, compared with the gold as mathematics."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from devicemark.checks.boxes import last_box
from devicemark.checks.text import is_exactly
from devicemark.checks.worker import Call, CheckRaised, OverLimit, Worker
from devicemark.checks.workers import Workers
from devicemark.core.item import Context, Doubt, Item
from devicemark.core.messages import Messages
from devicemark.core.result import ParsedVerdict, Verdict
from devicemark.inputs.fields import Fields

SECONDS = 5.0
# These also trigger the lazy imports, which would otherwise count against an answer's time limit.
_SELF_TESTS: list[Call] = [("equal", ["\\frac{1}{2}", "0.5"]), ("equal", ["(x+1)^2", "x^2+2x+1"])]
_LATEX_WORDS = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|operatorname|begin|end) ?\{[^{}]*\}|\\[A-Za-z]+")
_WORDS_OF_MATHEMATICS = re.compile(
    r"(?<![A-Za-z])(?:pi|sqrt|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|log|ln|exp|abs|mod|and|or|[xyz]+|ab?c?d?)(?![A-Za-z])"
)
_NOT_MATHEMATICS = re.compile(
    r"""
    ^\D*?[^\W\d_]{3} | [^\W\d_]{3}\ \d  # a word, unless it is the unit after a value
    | ^[^\d=+*/^]*?[^\W\d_]{2}[^\d=+*/^]*$  # a short word, outside a formula
    | ^[A-Z]{2}-?\d | ^0\d+$ | ^\d+([-/.])\d+\1\d+$  # a code or a date
    """,
    re.VERBOSE,
)


def math_worker(workers: Workers) -> Worker:
    return workers.get("math", _SELF_TESTS)


@dataclass(frozen=True)
class MathItem(Item):
    title = "MATH"
    aliases = ("math500",)
    verdict_type = ParsedVerdict
    worded_otherwise_by_replica = ("parsed", "parsed_how")

    gold: str = ""

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        gold = fields.text("gold", is_latex=True).strip()
        if fields.may_be_grouped(gold) or (fields.separator == ";" and re.fullmatch(r"-?\d+,\d+", gold)):
            raise fields.error(
                f"`gold` is {gold!r}, which reads in two ways in a file with these separators. Write thousands as "
                "1234, a decimal as 3.5 or 1.2340, and a list as 3, 5."
            )
        return cls(test, key, messages, group, gold)

    @classmethod
    def prepare(cls, items: Sequence[Self], context: Context) -> None:
        math_worker(context.workers).self_test()

    def verdict(self, answer: str, context: Context) -> ParsedVerdict:
        box = last_box(answer)
        if not box:
            return ParsedVerdict(answered=False, correct=False, parsed=None, parsed_how=None)
        verdict = ParsedVerdict(answered=True, correct=False, parsed=box, parsed_how="boxed")
        if self._is_text:
            verdict.correct = is_exactly(self.gold, f"\\boxed{{{box}}}", None)
            return verdict
        try:
            worker = math_worker(context.workers)
            verdict.correct = box == self.gold or worker.call("equal", [self.gold, box], SECONDS)
        except OverLimit:
            verdict.timed_out = True
        except CheckRaised:
            pass
        return verdict

    @property
    def _is_text(self) -> bool:
        """As mathematics, "Pairs" would equal "Paris", and 731 would equal 00731. No gold of MATH-500 is text."""
        return bool(_NOT_MATHEMATICS.search(_WORDS_OF_MATHEMATICS.sub("+", _LATEX_WORDS.sub("+", self.gold[:200]))))

    def rules_since(self) -> int:
        return 4 if self._is_text else 3

    def doubts(self) -> Iterator[Doubt]:
        if "box" not in f"{self.system} {self.prompt}".lower():
            yield Doubt(
                "`math` reads only what is in \\boxed{}, and a prompt does not ask for that. Ask for it, or give "
                "`test` another name and set `check` to number.",
                self.prompt,
            )

    def right_without_guards(self, answer: str, workers: Workers) -> bool:
        """The replica's verdict, which is math-verify's alone, without our normalization and extra checks."""
        try:
            return bool(math_worker(workers).call("equal_without_guards", [self.gold, last_box(answer) or ""], SECONDS))
        except (OverLimit, CheckRaised):
            return False

    def replica_excuse(self, answer: str, theirs: Verdict, ours: Verdict, capped: bool, workers: Workers) -> str | None:
        if theirs.answered == ours.answered and theirs.correct == self.right_without_guards(answer, workers):
            return "the reference gives a box to math-verify as it stands"
        return None
