"""Whether a model would have written a row, and if not, the first place that shows it."""

import math
from dataclasses import replace

from devicemark.chat.thought import Prefix, Thoughts
from devicemark.core.reply import Reply
from devicemark.core.result import Result
from devicemark.store.items import split_reply
from devicemark.support.data import whole_characters
from devicemark.verifier.replay.follow import Follower, Step
from devicemark.verifier.replay.replies import Replies
from devicemark.verifier.replay.tolerance import Tolerance

_TOKENS_QUOTED = 8


def read_reply(replies: Replies, row: Result, tolerance: Tolerance) -> tuple[Step, str | None]:
    """The tokens as far as they were followed, and the fault."""
    follower = replies.follower(row, tolerance)
    step = follower.as_far_as_chosen()
    if not follower.is_whole(step):
        return step, _parting(replies, follower, step)
    faults = (check(replies, row, step) for check in (_split_fault, _count_fault, _budget_fault, _thought_fault))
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


def _split_fault(replies: Replies, row: Result, step: Step) -> str | None:
    """The tokens may be the model's, and a thought still be passed off as the answer."""
    raw = _raw_reply(replies, row, step)
    splitter = replies.splitter(row).having_seen([raw])
    written = splitter.split(raw)
    thinking, answer = (whole_characters(text or "").strip() for text in (row.thinking, row.answer))
    # A wrapper stays on where the item judges it, and another tool or an earlier release may have left it on.
    may_be_wrapped = replies.run.is_foreign or not splitter.thinking or row.check
    answers = (answer, splitter.split(split_reply(row)).answer) if may_be_wrapped else (answer,)
    if written.thinking != thinking or written.answer not in answers:
        return "the model wrote this text, but its markers divide it otherwise between `thinking` and `answer`"
    if replies.are_raw and written.unclosed != row.thought_unclosed:
        return f"its thought {'never closes' if written.unclosed else 'is not left open'}, against `thought_unclosed`"
    return None


def _raw_reply(replies: Replies, row: Result, step: Step) -> Reply:
    tokens = step.tokens()[:-1] if step.ended else step.tokens()
    return Reply(replies.text(tokens), generated_tokens=step.length, token_ids=tokens)


def _thought_fault(replies: Replies, row: Result, step: Step) -> str | None:
    """The length of a cut thought is where the closing tokens were found."""
    if row.thinking_tokens is None or row.thought_cut:
        return None
    raw, tokenizer = _raw_reply(replies, row, step), replies.model.tokenizer
    splitter = replies.splitter(row)
    splitter = (
        splitter.having_seen([raw])
        if splitter.thinking
        else replace(splitter, thinking=True, prompt_opens_thought=False)
    )
    length = Thoughts(splitter, tokenizer.tokens, replies.text).length(raw) or 0
    # A server may or may not count the markers.
    markers = 0 if replies.are_raw else max(len(tokenizer.tokens(one.open + one.close)) for one in splitter.markers)
    if abs(row.thinking_tokens - length) <= step.slack + markers:
        return None
    return f"its thought has {length} tokens, not {row.thinking_tokens}"


def _count_fault(replies: Replies, row: Result, step: Step) -> str | None:
    stated = None if replies.run.config.counts_from_text else row.generated_tokens
    if stated is None or row.ended_by_runtime or abs(stated - step.length) <= step.slack:
        return None
    return f"the model writes it in {step.length} tokens, not {stated}"


def _budget_fault(replies: Replies, row: Result, step: Step) -> str | None:
    """The closing tokens must have been fed in wherever a run would feed them, and nowhere else."""
    budget, tokens = replies.run.config.thinking_budget, step.tokens()
    if budget is None:
        return "its thought is said to be cut, but the run has no budget" if row.thought_cut else None
    thoughts = Thoughts(replies.splitter(row), replies.model.tokenizer.tokens, replies.text)
    start, latest = Prefix(tokens, len(tokens), is_whole=True), replies.cap - len(replies.closing_ids) - 1
    if not row.thought_cut:
        is_uncut = thoughts.cut(start, budget + step.forks, latest) == "uncut"
        return None if is_uncut else f"its thought runs on past the budget of {budget} tokens"
    if thoughts.cut(start, budget, latest) == row.thinking_tokens:
        return None
    return f"its thought is said to be cut at token {row.thinking_tokens}, where a budget of {budget} does not cut it"
