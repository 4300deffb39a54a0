"""The rows hold the replies that the journal and the log recorded, with counts that could be true."""

import re
from collections.abc import Iterator

from devicemark.chat.profile import Profile
from devicemark.chat.split import Splitter
from devicemark.chat.thought import OPENING_TOKENS
from devicemark.core.config import ChatConfig, RunConfig
from devicemark.core.item import ItemId, label
from devicemark.core.protocol import CAP_SLACK, MOST_CHARS_IN_A_TOKEN
from devicemark.core.reply import Reply
from devicemark.core.result import ParsedVerdict, Result
from devicemark.report.markdown import one_line
from devicemark.runner.grade import relabel_if_it_thinks
from devicemark.store.folder import RunFolder
from devicemark.store.items import reply_fields, reply_hash, split_reply
from devicemark.store.journal import JOURNAL, Replies, read_journal, replies_hash
from devicemark.support.data import Json
from devicemark.support.files import read_text
from devicemark.verifier.report import Report

_LOGGED = re.compile(r"^\S+Z (.+): (\d+) tokens(, capped)?", re.MULTILINE)
_LOGGED_THINKING = re.compile(r"^\S+Z \d+ items to do, \d+ resumed, thinking (\w+)\.$", re.MULTILINE)


def check_rows(run: RunFolder, report: Report) -> None:
    log = read_text(run.path / "log.txt") if (run.path / "log.txt").is_file() and not run.is_foreign else ""
    logged = {name: (int(tokens), bool(capped)) for name, tokens, capped in _LOGGED.findall(log)}
    if _LOGGED_THINKING.findall(log)[-1:] not in (
        [],
        [run.config.thinking],
        [run.config.thinking.replace("always", "none")],
    ):
        report.problems.append(f"setup.json has thinking {run.config.thinking}, which is not what log.txt recorded")
    for row in run.results:
        found = list(_contradictions(row, run))
        if logged.get(one_line(label(row.id))) not in (None, (row.generated_tokens, bool(row.capped))):
            found.append("its token count or `capped` is not the one in log.txt")
        report.problems += [f"{label(row.id)}: {why}" for why in found]
    if run.has_text and not run.config.text:
        report.problems.append("setup.json says that this copy holds no text, but it does")
    if run.config.text and not run.has_text:
        report.problems.append("the items have lost their text, though this is not a copy made without it")


def _contradictions(row: Result, run: RunFolder) -> Iterator[str]:
    tokens, verdict = row.generated_tokens, row.verdict
    if tokens is not None and 0 <= tokens * MOST_CHARS_IN_A_TOKEN < row.reply_chars:
        yield f"{tokens} tokens cannot hold its {row.reply_chars:,} characters"
    if row.reply_sha256 not in (None, reply_hash(row)):
        yield "its `reply_sha256` is not that of its reply"
    if run.has_text and row.answer is None:
        yield "it has no `answer`, though other items keep their text"
    if row.content_chars == 0 and (verdict.answered or any(row.tally[:4])):
        yield "it has credit for an empty answer"
    if run.is_foreign:
        return
    for name, text, count in (
        ("answer", row.answer, row.content_chars),
        ("thinking", row.thinking, row.thinking_chars),
    ):
        if text is not None and len(text) != count:
            yield f"its `{name}` is not {count} characters long"
    if row.thought_unclosed and row.content_chars:
        yield "it has an answer after a thought that never closed"
    if isinstance(verdict, ParsedVerdict) and verdict.answered != bool(verdict.parsed_how):
        yield "`answered` does not follow from `parsed_how`"
    if tokens is not None and (row.thinking_tokens or 0) > tokens:
        yield "its thought has more tokens than its whole reply"
    if verdict.timed_out and row.test not in ("math", "ifeval") and row.check not in ("regex", "schema"):
        yield "it is marked `timed_out`, though its check has no limit on time"
    if _passes_the_budget(row, run.config) or _is_cut_elsewhere(row, run.config):
        yield f"its thought has {row.thinking_tokens} tokens, though the budget is {run.config.thinking_budget}"


def _splitter(chat: ChatConfig) -> Splitter:
    return Profile.from_config(chat).splitter(True)


def _passes_the_budget(row: Result, setup: RunConfig) -> bool:
    if setup.thinking_budget is None or setup.chat is None or row.thinking is None:
        return False
    # A thought that opens late, or a second one, is not cut.
    if _splitter(setup.chat).has_markers(row.thinking):
        return False
    return (row.thinking_tokens or 0) > max(setup.thinking_budget, OPENING_TOKENS) + CAP_SLACK


def _is_cut_elsewhere(row: Result, setup: RunConfig) -> bool:
    if setup.thinking_budget is None or setup.chat is None or not row.thought_cut or row.thinking_tokens is None:
        return False
    past = row.thinking_tokens - setup.thinking_budget
    # A runtime that returns only text has its tokens counted again.
    is_recounted = (setup.backend or "").startswith(("server", "litert"))
    slack = CAP_SLACK + setup.thinking_budget // 10 if is_recounted else 0
    # A short budget waits for the opening marker. The thought is then empty, but for a message or a stray marker.
    may_be_empty = setup.chat.budget_message or not row.thinking or _splitter(setup.chat).has_markers(row.thinking)
    has_waited = row.thinking_tokens <= OPENING_TOKENS and may_be_empty
    return past < -slack or (past > slack and not has_waited)


def check_journal(run: RunFolder, report: Report) -> None:
    """A journal is never published. One that is there must be whole."""
    if run.is_foreign or not (run.has_text and (run.path / JOURNAL).exists()):
        report.gap("the raw replies", "the rows against the raw replies, since the journal is not published")
        return
    journal, chat = read_journal(run.path), run.config.chat
    expected, resplit = (
        _split_again(journal, run) if chat else ({item: one.as_json() for item, one in journal.items()}, {})
    )
    present = {row.id for row in run.results}
    missing = [f"{label(key)}: it is missing" for key in journal if key not in present]
    report.problems += [problem for problem in missing if problem not in report.problems]
    for row in run.results:
        if row.id not in journal:
            report.problems.append(f"{label(row.id)}: the journal lacks it")
            continue
        stated = run.line(row) | vars(row) | resplit.get(row.id, {})
        if differing := [name for name, value in expected[row.id].items() if stated.get(name, value) != value]:
            report.problems.append(f"{label(row.id)}: its `{differing[0]}` is not that of the journal")
        if (ids := journal[row.id].token_ids) and len(ids) != row.generated_tokens:
            report.problems.append(f"{label(row.id)}: its token count is not that of its ids in the journal")
        if row.thought_cut and chat and (chat.closing_text or "") not in (journal[row.id].text or ""):
            report.problems.append(f"{label(row.id)}: its reply in the journal lacks what was fed in at the budget")
    scored = run.config.identity and run.config.identity.replies_sha256
    in_order = {row.id: journal[row.id] for row in run.results if row.id in journal}
    if scored and len(in_order) == len(run.results) == run.config.n_items and scored != replies_hash(in_order):
        report.problems.append("the journal does not hold the replies whose hash setup.json records")
    report.checked.append("each reply, its split and its counts are those of the journal")


def splitter_of(run: RunFolder, replies: list[Reply]) -> Splitter:
    """How today's rules split this run's replies."""
    assert run.config.chat
    splitter = Profile.from_config(run.config.chat).splitter(run.config.thinking == "on")
    if run.other_scoring:
        splitter = relabel_if_it_thinks(run.config.model_copy(deep=True), splitter, replies)
    return splitter.having_seen(replies)


def _keeping_their_wrappers(run: RunFolder) -> set[ItemId]:
    """Earlier releases took every wrapper off a thinking row's answers."""
    if run.other_scoring and run.config.thinks:
        return set()
    return {row.id for row in run.results if row.check and run.item(row).keeps_wrapper}


def _split_again(journal: Replies, run: RunFolder) -> tuple[dict[ItemId, Json], dict[ItemId, Json]]:
    """The fields of each raw reply, and those of each row that another release split, both by today's rules."""
    splitter, wrapped = splitter_of(run, list(journal.values())), _keeping_their_wrappers(run)

    def fields(item: ItemId, reply: Reply) -> Json:
        return reply_fields(reply, splitter.split(reply, item in wrapped))

    # Another release may have left in an answer what today's takes out.
    theirs = [row for row in run.results if row.answer] if run.other_scoring else []
    expected = {
        item: {"ended_by_runtime": False, "missing": False} | fields(item, one) for item, one in journal.items()
    }
    return expected, {row.id: fields(row.id, split_reply(row)) for row in theirs}
