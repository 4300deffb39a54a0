"""Where a run's points go: one cause for each item that is not fully right."""

import math
import re
from dataclasses import dataclass
from typing import get_args

from devicemark.batteries.order import grouped
from devicemark.checks.tool_calls import CallFault
from devicemark.core.result import Result, SuiteVerdict
from devicemark.tasks.question import QuestionVerdict
from devicemark.tasks.tool_call import CallVerdict

CAUSES = (
    *("missing", "thought_unclosed", "looped", "capped", "no_answer"),
    *("timed_out", "broke_instruction", "wrong_form", "wrong_answer"),
    *get_args(CallFault),
    "late",
)
# In characters. A reply's tail is its last third, within these bounds.
_SHORTEST_TAIL, _LONGEST_TAIL = 250, 1500
_PIECE = 32
_PIECES = 50
_SHARE_REPEATED = 0.9


@dataclass(frozen=True)
class Loss:
    # Each sample counts as one.
    items: int
    # Of the composite, as a share. All the causes' points and the composite add up to 1.
    points: float


def cause_of(result: Result) -> str | None:
    """From the result's other fields. Its own `cause` is used only for a loop, and only where the text is gone."""
    if isinstance(result.verdict, SuiteVerdict) or not any(_shortfall(result)):
        return None
    if result.late:
        return "late"
    if result.missing:
        return "missing"
    if result.thought_unclosed:
        return "thought_unclosed"
    if result.ended_by_runtime or _looped(result):
        return "looped"
    if result.capped:
        return "capped"
    if isinstance(result.verdict, CallVerdict) and result.verdict.call_fault:
        return result.verdict.call_fault
    if not result.verdict.answered:
        return "no_answer"
    if result.verdict.timed_out:
        return "timed_out"
    if isinstance(result.verdict, QuestionVerdict) and result.verdict.wrong_form:
        return "wrong_form"
    return "broke_instruction" if result.test == "ifeval" else "wrong_answer"


def _looped(result: Result) -> bool:
    # A reply that the model ended was not lost to a loop.
    if result.capped is False or not result.content_chars:
        return False
    return result.cause == "looped" if result.answer is None else ends_in_a_loop(result.answer)


def ends_in_a_loop(text: str) -> bool:
    """Whether nearly every piece of the text's tail was written before. docs/comparing.md says how often this errs."""
    # A loop may count as it goes: "41. Check again. 42. Check again." An endless number stays long.
    text = re.sub(r"\d{1,4}", "0", text)
    tail = min(max(len(text) // 3, _SHORTEST_TAIL), _LONGEST_TAIL)
    if len(text) <= tail:
        return False
    starts = range(len(text) - _PIECE, len(text) - tail, -((tail - _PIECE) // _PIECES))
    return sum(text.find(text[start : start + _PIECE]) < start for start in starts) / len(starts) >= _SHARE_REPEATED


def could_be_a_loop(result: Result) -> bool:
    """Whether only the reply's text could show that the cause is not a loop."""
    return (
        result.cause not in (None, "thought_unclosed", "looped")
        and result.capped is not False
        and result.content_chars != 0
    )


def blind_to_loops(result: Result) -> Result:
    """With the cause that it would have if a loop could not be told."""
    return result.model_copy(update={"cause": cause_of(result.model_copy(update={"answer": None, "cause": None}))})


def losses(results: list[Result]) -> dict[str, Loss]:
    """For a chat battery's results: every cause, in order."""
    by_test = grouped(results, lambda result: result.test)
    lost: dict[str, list[float]] = {cause: [] for cause in CAUSES}
    for test in by_test.values():
        instructions = sum(result.tally[4] for result in test)
        for result in test:
            if result.cause:
                as_a_prompt, as_instructions = _shortfall(result)
                lost[result.cause].append((as_a_prompt / len(test) + as_instructions / instructions) / 4 / len(by_test))
    return {cause: Loss(len(points), round(math.fsum(points), 4)) for cause, points in lost.items()}


def _shortfall(result: Result) -> tuple[float, float]:
    """What the item lacks of its two counts as a prompt, and of its two counts of instructions."""
    prompt_strict, inst_strict, prompt_loose, inst_loose, instructions = result.tally
    return 2 - prompt_strict - prompt_loose, 2 * instructions - inst_strict - inst_loose
