"""Checks that the results hold the replies in the journal and the log, and that their counts are possible."""

import re
from collections.abc import Iterator

from devicemark.chat.profile import Profile
from devicemark.chat.split import Splitter
from devicemark.chat.thought import OPENING_TOKENS
from devicemark.core.config import RunConfig
from devicemark.core.item import label
from devicemark.core.protocol import CAP_SLACK, MOST_CHARS_IN_A_TOKEN
from devicemark.core.reply import Reply
from devicemark.core.result import ParsedVerdict, Result
from devicemark.report.markdown import one_line
from devicemark.runner.grade import relabel_if_it_thinks
from devicemark.runtimes.table import RUNTIMES
from devicemark.store.folder import RunFolder
from devicemark.store.items import reply_fields, reply_hash, split_reply
from devicemark.store.journal import JOURNAL, read_journal, replies_hash
from devicemark.support.files import read_text
from devicemark.verifier.report import Report

_LOGGED = re.compile(r"^\S+Z (.+): (\d+) tokens(, capped)?", re.MULTILINE)
_LOGGED_THINKING = re.compile(r"^\S+Z \d+ items to do, \d+ resumed, thinking (\w+)\.\r?$", re.MULTILINE)


def check_results(run: RunFolder, report: Report) -> None:
    if not run.is_foreign:
        _check_own_fields(run, report)
    # Another tool may mean something else by `cause`.
    has_causes = not (run.is_foreign and run.has_text) and any("cause" in line for line in run.items)
    for result in run.results:
        report.item_problem(result.id, *_contradictions(run, result))
        if has_causes and (cause := run.line(result).get("cause", result.cause)) != result.cause:
            report.item_problem(result.id, f"`cause` is {cause!s:.40}, but its reply and verdict give {result.cause}")
    if run.has_text and not run.config.text:
        report.problems.append("setup.json says that this copy holds no text, but it does")
    if run.config.text and not run.has_text:
        report.problems.append("the items have lost their text, though this is not a copy made without it")
    if has_causes:
        report.checked.append("each cause of loss follows from its reply and verdict")
        if not run.has_text and any(result.cause in ("looped", "capped") for result in run.results):
            report.not_checked.append("which of the capped replies looped, since this copy holds no text")


def _contradictions(run: RunFolder, result: Result) -> Iterator[str]:
    tokens = result.generated_tokens
    if tokens is not None and 0 <= tokens * MOST_CHARS_IN_A_TOKEN < result.reply_chars:
        yield f"{tokens} tokens cannot hold its {result.reply_chars:,} characters"
    if result.reply_sha256 not in (None, reply_hash(result)):
        yield "its `reply_sha256` is not that of its reply"
    if run.has_text and result.answer is None:
        yield "it has no `answer`, though other items keep their text"
    if result.content_chars == 0 and (result.verdict.answered or any(result.tally[:4])):
        yield "it has credit for an empty answer"


def _check_own_fields(run: RunFolder, report: Report) -> None:
    """Checks the log, and the fields that another tool's folder lacks or fills by other rules."""
    log, thinking = read_text(path) if (path := run.path / "log.txt").is_file() else "", run.config.thinking
    if _LOGGED_THINKING.findall(log)[-1:] not in ([], [thinking], [thinking.replace("always", "none")]):
        report.problems.append(f"setup.json has thinking {thinking}, which is not what log.txt recorded")
    logged = {name: (int(tokens), bool(capped)) for name, tokens, capped in _LOGGED.findall(log)}
    for result in run.results:
        report.item_problem(result.id, *_own_contradictions(run.config, result))
        if logged.get(one_line(label(result.id))) not in (None, (result.generated_tokens, bool(result.capped))):
            report.item_problem(result.id, "its token count or `capped` is not the one in log.txt")


def _own_contradictions(config: RunConfig, result: Result) -> Iterator[str]:
    verdict = result.verdict
    for name, count in (("answer", result.content_chars), ("thinking", result.thinking_chars)):
        if (text := getattr(result, name)) is not None and len(text) != count:
            yield f"its `{name}` is not {count} characters long"
    if result.thought_unclosed and result.content_chars:
        yield "it has an answer after a thought that never closed"
    if isinstance(verdict, ParsedVerdict) and verdict.answered != bool(verdict.parsed_how):
        yield "`answered` does not follow from `parsed_how`"
    if result.generated_tokens is not None and (result.thinking_tokens or 0) > result.generated_tokens:
        yield "its thought has more tokens than its whole reply"
    if verdict.timed_out and result.test not in ("math", "ifeval") and result.check not in ("regex", "schema"):
        yield "it is marked `timed_out`, though its check has no limit on time"
    if _breaks_the_budget(config, result):
        yield f"its thought has {result.thinking_tokens} tokens, though the budget is {config.thinking_budget}"


def _breaks_the_budget(config: RunConfig, result: Result) -> bool:
    """Whether the thought runs past the budget, or is said to be cut somewhere else."""
    budget, tokens, thought = config.thinking_budget, result.thinking_tokens, result.thinking
    if budget is None or config.chat is None or tokens is None:
        return False
    # A thought that opens late, or a second one, is not cut.
    has_markers = Profile.from_config(config.chat).splitter(True).has_markers(thought or "")
    if thought is not None and not has_markers and tokens > max(budget, OPENING_TOKENS) + CAP_SLACK:
        return True
    # A server, or a runtime that returns only text, may have its tokens counted again from the text.
    backend = config.backend or ""
    is_recounted = RUNTIMES[backend].returns_text if backend in RUNTIMES else backend.startswith("server")
    slack = CAP_SLACK + budget // 10 if is_recounted else 0
    # A short budget waits for the opening marker. The thought is then empty, but for a message or a stray marker.
    has_waited = tokens <= OPENING_TOKENS and (config.chat.budget_message or not thought or has_markers)
    return bool(result.thought_cut) and (tokens < budget - slack or (tokens > budget + slack and not has_waited))


def check_journal(run: RunFolder, report: Report) -> None:
    """Published folders have no journal. If there is one, it must be complete."""
    if run.is_foreign or not (run.has_text and (run.path / JOURNAL).exists()):
        report.gap("the raw replies", "the rows against the raw replies, since the journal is not published")
        return
    journal, present = read_journal(run.path), {result.id for result in run.results}
    splitter = splitter_of(run, list(journal.values())) if run.config.chat else None
    missing = [f"{label(item)}: it is missing" for item in journal if item not in present and not run.config.early_stop]
    report.problems += [problem for problem in missing if problem not in report.problems]
    for result in run.results:
        reply = journal.get(result.id)
        found = _journal_problems(run, result, reply, splitter) if reply else ["the journal lacks it"]
        report.item_problem(result.id, *found)
    scored = run.config.identity and run.config.identity.replies_sha256
    in_order = {result.id: journal[result.id] for result in run.results if result.id in journal}
    if scored and len(in_order) == len(run.results) == run.config.n_items and scored != replies_hash(in_order):
        report.problems.append("the journal does not hold the replies whose hash setup.json records")
    report.checked.append("each reply, its split and its counts are those of the journal")


def _journal_problems(run: RunFolder, result: Result, reply: Reply, splitter: Splitter | None) -> Iterator[str]:
    expected, stated = reply.as_json(), run.line(result) | result.model_dump(exclude={"verdict", "readings"})
    if splitter:
        # Earlier releases took every wrapper off a thinking run's answers.
        keep = bool(not (run.other_scoring and run.config.thinks) and result.check and run.item(result).keeps_wrapper)
        expected = {"ended_by_runtime": False, "missing": False} | reply_fields(reply, splitter.split(reply, keep))
        # Another release may have left in an answer what this one takes out.
        if run.other_scoring and result.answer:
            stated |= reply_fields(split_reply(result), splitter.split(split_reply(result), keep))
    if differing := [name for name, value in expected.items() if stated.get(name, value) != value]:
        yield f"its `{differing[0]}` is not that of the journal"
    if reply.token_ids and len(reply.token_ids) != result.generated_tokens:
        yield "its token count is not that of its ids in the journal"
    if result.thought_cut and run.config.chat and (run.config.chat.closing_text or "") not in (reply.text or ""):
        yield "its reply in the journal lacks what was fed in at the budget"


def splitter_of(run: RunFolder, replies: list[Reply]) -> Splitter:
    """How today's rules split this run's replies."""
    assert run.config.chat
    splitter = Profile.from_config(run.config.chat).splitter(run.config.thinking == "on")
    if run.other_scoring:
        splitter = relabel_if_it_thinks(run.config.model_copy(deep=True), splitter, replies)
    return splitter.having_seen(replies)
