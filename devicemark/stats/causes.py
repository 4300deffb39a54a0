"""Where a run's points go: one cause for each item that is not fully right."""

import math
from dataclasses import dataclass

from devicemark.core.result import Result, SuiteVerdict
from devicemark.stats.loops import ends_in_a_loop
from devicemark.tasks.question import QuestionVerdict

# An item has the first of these that is true of it.
CAUSES = {
    "missing": "there was no reply",
    "thought_unclosed": "the thought never closed",
    "looped": "the reply looped",
    "capped": "the reply hit the cap",
    "no_answer": "no answer could be read",
    "timed_out": "the check timed out",
    "broke_instruction": "an instruction was broken",
    "wrong_form": "the answer held the gold, but in the wrong form",
    "wrong_answer": "the answer was wrong",
}


@dataclass(frozen=True)
class Loss:
    items: int
    # Of the composite, as a share. All the causes' points and the composite add up to 1.
    points: float


def cause_of(row: Result) -> str | None:
    """From the row's other fields. Its own `cause` is believed only about a loop, and only where the text is gone."""
    if isinstance(row.verdict, SuiteVerdict) or not any(_shortfall(row)):
        return None
    if row.missing:
        return "missing"
    if row.thought_unclosed:
        return "thought_unclosed"
    if row.ended_by_runtime or _looped(row):
        return "looped"
    if row.capped:
        return "capped"
    if not row.verdict.answered:
        return "no_answer"
    if row.verdict.timed_out:
        return "timed_out"
    if isinstance(row.verdict, QuestionVerdict) and row.verdict.wrong_form:
        return "wrong_form"
    return "broke_instruction" if row.test == "ifeval" else "wrong_answer"


def _looped(row: Result) -> bool:
    # Greedy decoding never leaves a loop, so a reply that the model ended is not in one.
    if row.capped is False or not row.content_chars:
        return False
    return row.cause == "looped" if row.answer is None else ends_in_a_loop(row.answer)


def could_be_a_loop(row: Result) -> bool:
    """Whether only the reply's text could show that the cause is not a loop."""
    return row.cause not in (None, "thought_unclosed", "looped") and row.capped is not False and row.content_chars != 0


def blind_to_loops(row: Result) -> Result:
    """With the cause that it would have if a loop could not be told."""
    return row.model_copy(update={"cause": cause_of(row.model_copy(update={"answer": None, "cause": None}))})


def losses(rows: list[Result]) -> dict[str, Loss]:
    """For a chat battery's rows: every cause, in order."""
    by_test: dict[str, list[Result]] = {}
    for row in rows:
        by_test.setdefault(row.test, []).append(row)
    lost: dict[str, list[float]] = {cause: [] for cause in CAUSES}
    for test in by_test.values():
        instructions = sum(row.tally[4] for row in test)
        for row in test:
            if row.cause:
                as_a_prompt, as_instructions = _shortfall(row)
                lost[row.cause].append((as_a_prompt / len(test) + as_instructions / instructions) / 4 / len(by_test))
    return {cause: Loss(len(points), round(math.fsum(points), 4)) for cause, points in lost.items()}


def _shortfall(row: Result) -> tuple[int, int]:
    """What the item lacks of its two counts as a prompt, and of its two counts of instructions."""
    prompt_strict, inst_strict, prompt_loose, inst_loose, instructions = row.tally
    return 2 - prompt_strict - prompt_loose, 2 * instructions - inst_strict - inst_loose
