"""MATH: the last box, compared with the gold as mathematics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from devicemark.checks.boxes import last_box
from devicemark.checks.worker import Call, CheckRaised, OverLimit, Worker
from devicemark.checks.workers import Workers
from devicemark.records import Verdict
from devicemark.support.fields import Fields
from devicemark.tasks.item import Item, ParsedVerdict

SECONDS = 5.0
# Between them these load all that a check would otherwise load in the middle of an answer.
_TRIALS: list[Call] = [("equal", ["\\frac{1}{2}", "0.5"]), ("equal", ["(x+1)^2", "x^2+2x+1"])]


def math_worker(workers: Workers) -> Worker:
    return workers.get("math", _TRIALS)


@dataclass(frozen=True)
class MathItem(Item):
    title = "MATH"
    aliases = ("math500",)
    verdict_type = ParsedVerdict
    worded_otherwise_by_replica = ("parsed", "parsed_how")

    gold: str = ""

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, prompt: str, group: str) -> Self:
        return cls(test, key, prompt, group, fields.text("gold").strip())

    @classmethod
    def prepare(cls, items: Sequence[Self], workers: Workers) -> None:
        math_worker(workers).prove()

    def verdict(self, answer: str, workers: Workers) -> ParsedVerdict:
        box = last_box(answer)
        if not box:
            return ParsedVerdict(answered=False, correct=False, parsed=None, parsed_how=None)
        verdict = ParsedVerdict(answered=True, correct=False, parsed=box, parsed_how="boxed")
        try:
            verdict.correct = box == self.gold or math_worker(workers).call("equal", [self.gold, box], SECONDS)
        except OverLimit:
            verdict.timed_out = True
        except CheckRaised:
            pass
        return verdict

    def right_without_guards(self, answer: str, workers: Workers) -> bool:
        """The replica's verdict, which is math-verify's alone: none of our spelling, units or guards."""
        try:
            return bool(math_worker(workers).call("equal_without_guards", [self.gold, last_box(answer) or ""], SECONDS))
        except (OverLimit, CheckRaised):
            return False

    def replica_excuse(self, answer: str, theirs: Verdict, ours: Verdict, capped: bool, workers: Workers) -> str | None:
        if theirs.answered == ours.answered and theirs.correct == self.right_without_guards(answer, workers):
            return "the reference gives a box to math-verify as it stands"
        return None
