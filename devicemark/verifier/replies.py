"""The rows hold the replies that the journal and the log recorded, with counts that could be true."""

import re
from collections.abc import Iterator

from devicemark.chat.profile import Profile
from devicemark.chat.split import Splitter
from devicemark.chat.thought import OPENING_TOKENS
from devicemark.records import CAP_SLACK, MOST_CHARS_IN_A_TOKEN, ChatSetup, ItemId, Reply, Row, Setup, label
from devicemark.report.markdown import one_line
from devicemark.runner.grading import correct_the_label
from devicemark.store.journal import JOURNAL, read_journal
from devicemark.store.reader import Run
from devicemark.store.rows import item_of, reply_fields, reply_hash, split_reply
from devicemark.support.data import Json, json_hash
from devicemark.support.files import read_text
from devicemark.tasks.item import ParsedVerdict
from devicemark.verifier.report import Report

_LOGGED = re.compile(r"^\S+Z (.+): (\d+) tokens(, capped)?", re.MULTILINE)
_LOGGED_THINKING = re.compile(r"^\S+Z \d+ items to do, \d+ resumed, thinking (\w+)\.$", re.MULTILINE)


def check_rows(run: Run, report: Report) -> None:
    log = read_text(run.path / "log.txt") if (run.path / "log.txt").is_file() and not run.is_replica else ""
    logged = {name: (int(tokens), bool(capped)) for name, tokens, capped in _LOGGED.findall(log)}
    if _LOGGED_THINKING.findall(log)[-1:] not in (
        [],
        [run.setup.thinking],
        [run.setup.thinking.replace("always", "none")],
    ):
        report.problems.append(f"setup.json has thinking {run.setup.thinking}, which is not what log.txt recorded")
    for row in run.rows:
        found = list(_contradictions(row, run))
        if logged.get(one_line(label(row.id))) not in (None, (row.generated_tokens, bool(row.capped))):
            found.append("its token count or `capped` is not the one in log.txt")
        report.problems += [f"{label(row.id)}: {why}" for why in found]
    if run.has_text and not run.setup.text:
        report.problems.append("setup.json says that this copy holds no text, but it does")
    if run.setup.text and not run.has_text:
        report.problems.append("the items have lost their text, though this is not a copy made without it")


def _contradictions(row: Row, run: Run) -> Iterator[str]:
    tokens, verdict = row.generated_tokens, row.verdict
    if tokens is not None and 0 <= tokens * MOST_CHARS_IN_A_TOKEN < row.reply_chars:
        yield f"{tokens} tokens cannot hold its {row.reply_chars:,} characters"
    if row.reply_sha256 not in (None, reply_hash(row)):
        yield "its `reply_sha256` is not that of its reply"
    if run.has_text and row.answer is None:
        yield "it has no `answer`, though other items keep their text"
    if row.content_chars == 0 and (verdict.answered or any(row.tally[:4])):
        yield "it has credit for an empty answer"
    if run.is_replica:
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
    if verdict.timed_out and row.test not in ("math", "ifeval") and row.written.get("check") not in ("regex", "schema"):
        yield "it is marked `timed_out`, though its check has no limit on time"
    if _passes_the_budget(row, run.setup) or _is_cut_elsewhere(row, run.setup):
        yield f"its thought has {row.thinking_tokens} tokens, though the budget is {run.setup.thinking_budget}"


def _splitter(chat: ChatSetup) -> Splitter:
    return Profile.from_description(chat.as_json()).splitter(True)


def _passes_the_budget(row: Row, setup: Setup) -> bool:
    if setup.thinking_budget is None or setup.chat is None or row.thinking is None:
        return False
    # A thought that opens late, or a second one, is not cut.
    if _splitter(setup.chat).has_markers(row.thinking):
        return False
    return (row.thinking_tokens or 0) > max(setup.thinking_budget, OPENING_TOKENS) + CAP_SLACK


def _is_cut_elsewhere(row: Row, setup: Setup) -> bool:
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


def check_journal(run: Run, report: Report) -> None:
    """A journal is never published. One that is there must be whole."""
    if run.is_replica or not (run.has_text and (run.path / JOURNAL).exists()):
        report.gap("the raw replies", "the rows against the raw replies, since the journal is not published")
        return
    journal, chat = read_journal(run.path), run.setup.chat
    expected, resplit = _split_again(journal, run) if chat else (journal, {})
    present = {row.id for row in run.rows}
    missing = [f"{label(key)}: it is missing" for key in journal if key not in present]
    report.problems += [problem for problem in missing if problem not in report.problems]
    for row in run.rows:
        if row.id not in journal:
            report.problems.append(f"{label(row.id)}: the journal lacks it")
            continue
        stated = row.written | vars(row) | resplit.get(row.id, {})
        if differing := [name for name, value in expected[row.id].items() if stated.get(name, value) != value]:
            report.problems.append(f"{label(row.id)}: its `{differing[0]}` is not that of the journal")
        if (ids := journal[row.id].get("token_ids")) and len(ids) != row.generated_tokens:
            report.problems.append(f"{label(row.id)}: its token count is not that of its ids in the journal")
        if row.thought_cut and chat and (chat.closing_text or "") not in journal[row.id].get("reply", ""):
            report.problems.append(f"{label(row.id)}: its reply in the journal lacks what was fed in at the budget")
    scored, in_order = run.setup.identity.get("replies"), [journal[row.id] for row in run.rows if row.id in journal]
    if scored and len(in_order) == len(run.rows) == run.setup.n_items and scored != json_hash(in_order):
        report.problems.append("the journal does not hold the replies whose hash setup.json records")
    report.checked.append("each reply, its split and its counts are those of the journal")


def splitter_of(run: Run, replies: list[Reply]) -> Splitter:
    """How today's rules split this run's replies."""
    assert run.setup.chat
    splitter = Profile.from_description(run.setup.chat.as_json()).splitter(run.setup.thinking == "on")
    if run.standing.other_scoring:
        splitter = correct_the_label(run.setup.model_copy(deep=True), splitter, replies)
    return splitter.having_seen(replies)


def _keeping_their_wrappers(run: Run) -> set[ItemId]:
    """Earlier releases took every wrapper off a thinking row's answers."""
    if run.standing.other_scoring and run.thinks:
        return set()
    return {row.id for row in run.rows if "check" in row.written and item_of(row).keeps_wrapper}


def _split_again(journal: dict[ItemId, Json], run: Run) -> tuple[dict[ItemId, Json], dict[ItemId, Json]]:
    """The fields of each raw reply, and those of each row that another release split, both by today's rules."""
    raw = [Reply.from_row(line) for line in journal.values()]
    splitter, wrapped = splitter_of(run, raw), _keeping_their_wrappers(run)

    def fields(reply: Reply) -> Json:
        return reply_fields(reply, splitter.split(reply, reply.id in wrapped))

    # Another release may have left in an answer what today's takes out.
    theirs = [split_reply(row) for row in run.rows if row.answer] if run.standing.other_scoring else []
    expected = {reply.id: {"ended_by_runtime": False, "missing": False} | fields(reply) for reply in raw}
    return expected, {reply.id: fields(reply) for reply in theirs}
