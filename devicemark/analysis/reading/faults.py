"""Whether a model would have written a row, and if not, the first place that shows it."""

import math

from devicemark.analysis.reading.follow import Follower, Step
from devicemark.analysis.reading.replies import Replies
from devicemark.analysis.reading.tolerance import Tolerance
from devicemark.chat.thought import Start, Thoughts
from devicemark.folder.rows import split_reply
from devicemark.records import Reply, Row
from devicemark.support.data import whole_characters

_TOKENS_QUOTED = 8


def read_reply(replies: Replies, row: Row, tolerance: Tolerance) -> tuple[Step, str | None]:
    """The tokens as far as they were followed, and the fault."""
    follower = replies.follower(row, tolerance)
    step = follower.as_far_as_chosen()
    if not follower.is_whole(step):
        return step, _parting(replies, follower, step)
    faults = (check(replies, row, step) for check in (_split_fault, _count_fault, _budget_fault))
    return step, next(filter(None, faults), None)


def _parting(replies: Replies, follower: Follower, step: Step) -> str:
    before = f", after {replies.text(step.tokens()[-_TOKENS_QUOTED:])!r}" if step.length else ""
    return f"at token {step.length + 1}{before}, {_difference(replies, follower, step)}"


def _difference(replies: Replies, follower: Follower, step: Step) -> str:
    bounds = follower.bounds
    if step.length >= bounds.most_tokens:
        return "it goes on past the cap, or the model's context"
    if bounds.fed_token(step.length) is not None:
        return "it lacks what was fed in at the thinking budget"
    choices, is_at_end = follower.choices(step), follower.spelling.is_whole(step.place)
    model_ends = choices.first in bounds.end_ids
    if model_ends and is_at_end:
        return "the model ends it, so the cap did not"
    has = "ends" if is_at_end else f"has {replies.text([choices.guess])!r}"
    wants = "end it" if model_ends else f"write {replies.text([choices.first])!r}"
    by = f", by {choices.guess_gap:.2g} in logits" if 0 < choices.guess_gap < math.inf else ""
    return f"it {has}, but the model would {wants}{by}"


def _split_fault(replies: Replies, row: Row, step: Step) -> str | None:
    """The tokens may be the model's, and a thought still be passed off as the answer."""
    raw = Reply(row.test, row.key, replies.text(step.tokens()[:-1] if step.ended else step.tokens()))
    splitter = replies.splitter(row).having_seen([raw])
    written = splitter.split(raw)
    thinking, answer = (whole_characters(text or "").strip() for text in (row.thinking, row.answer))
    # Another tool may have left on the wrapper that we take off.
    answers = (answer, splitter.split(split_reply(row)).answer) if replies.run.is_replica else (answer,)
    if written.thinking == thinking and written.answer in answers:
        return None
    return "the model wrote this text, but its markers divide it otherwise between `thinking` and `answer`"


def _count_fault(replies: Replies, row: Row, step: Step) -> str | None:
    stated = None if replies.run.setup.counts_from_text else row.generated_tokens
    if stated is None or row.ended_by_runtime or abs(stated - step.length) <= step.slack:
        return None
    return f"the model writes it in {step.length} tokens, not {stated}"


def _budget_fault(replies: Replies, row: Row, step: Step) -> str | None:
    """The closing tokens must have been fed in wherever a run would feed them, and nowhere else."""
    budget, tokens = replies.run.setup.thinking_budget, step.tokens()
    if budget is None:
        return None
    thoughts = Thoughts(replies.splitter(row), replies.model.tokenizer.tokens, replies.text)
    start, latest = Start(tokens, len(tokens), is_whole=True), replies.cap - len(replies.closing_ids) - 1
    if not row.thought_cut:
        is_uncut = thoughts.cut(start, budget + step.forks, latest) == "uncut"
        return None if is_uncut else f"its thought runs on past the budget of {budget} tokens"
    if thoughts.cut(start, budget, latest) == row.thinking_tokens:
        return None
    return f"its thought is said to be cut at token {row.thinking_tokens}, where a budget of {budget} does not cut it"
