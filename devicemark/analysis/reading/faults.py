"""Whether a model would have written a row, and if not, the first place that shows it."""

import math

from devicemark.analysis.reading.follow import Follower, Step
from devicemark.analysis.reading.replies import Replies
from devicemark.analysis.reading.tolerance import Tolerance
from devicemark.folder.rows import split_reply
from devicemark.records import Reply, Row
from devicemark.support.data import whole_characters

_TOKENS_QUOTED = 8


def read_reply(replies: Replies, row: Row, tolerance: Tolerance) -> tuple[list[float], str | None]:
    """The gap of each token that was followed, and the fault."""
    follower = replies.follower(row, tolerance)
    step = follower.as_far_as_chosen()
    if not follower.is_whole(step):
        return step.gaps(), _parting(replies, follower, step)
    return step.gaps(), _split_fault(replies, row, step) or _count_fault(replies, row, step) or _budget_fault(
        replies, row, step
    )


def _parting(replies: Replies, follower: Follower, step: Step) -> str:
    tokens, bounds = step.tokens(), follower.bounds
    where = (
        f"at token {step.length + 1}, after {replies.text(tokens[-_TOKENS_QUOTED:])!r}," if tokens else "at token 1,"
    )
    if step.length >= bounds.most_tokens:
        return f"{where} it goes on past the cap, or the model's context"
    if bounds.fed_token(step.length) is not None:
        return f"{where} it lacks what was fed in at the thinking budget"
    choices = follower.choices(step)
    has = "ends" if choices.guess in bounds.end_ids else f"has {replies.text([choices.guess])!r}"
    if choices.first not in bounds.end_ids:
        wants = f"write {replies.text([choices.first])!r}"
    elif choices.guess in bounds.end_ids:
        return f"{where} the model ends it, so the cap did not"
    else:
        wants = "end it"
    by = f", by {choices.guess_gap:.2g} in logits" if 0 < choices.guess_gap < math.inf else ""
    return f"{where} it {has}, but the model would {wants}{by}"


def _split_fault(replies: Replies, row: Row, step: Step) -> str | None:
    """The tokens may be the model's, and a thought still be passed off as the answer."""
    tokens = step.tokens()[:-1] if step.ended else step.tokens()
    raw = Reply(row.test, row.key, replies.text(tokens))
    splitter = replies.splitter(row).having_seen([raw])
    # Another tool may have left in the answer what we take off.
    written, again = splitter.split(raw), splitter.split(split_reply(row))
    stated = [(row.thinking or "", row.answer or ""), (again.thinking, again.answer)]
    if [written.thinking, written.answer] in [list(map(whole_characters, parts)) for parts in stated]:
        return None
    return "the model wrote this text, but its markers divide it otherwise between `thinking` and `answer`"


def _count_fault(replies: Replies, row: Row, step: Step) -> str | None:
    stated = None if replies.run.setup.counts_from_text else row.generated_tokens
    if stated is None or row.ended_by_runtime or abs(stated - step.length) <= step.slack:
        return None
    return f"the model writes it in {step.length} tokens, not {stated}"


def _budget_fault(replies: Replies, row: Row, step: Step) -> str | None:
    budget, splitter = replies.run.setup.thinking_budget, replies.splitter(row)
    if budget is None:
        return None
    within = replies.text(step.tokens()[:budget])
    if not row.thought_cut:
        ran_on = step.length > budget + step.slack and splitter.split_text(within).unclosed
        return f"its thought runs on past the budget of {budget} tokens" if ran_on else None
    if step.length <= budget or (splitter.has_markers(within) and not splitter.split_text(within).unclosed):
        return f"it has `thought_cut`, but no thought was open at the budget of {budget} tokens"
    return None if replies.only_closes_a_thought else "what was fed in at the budget does more than close the thought"
