"""The rows hold the replies that the journal and the log recorded, with counts that could be true."""

import re
from collections.abc import Iterator

from devicemark.analysis.verify.report import Report
from devicemark.chat.profile import Profile
from devicemark.folder import recompute
from devicemark.folder.journal import JOURNAL, read_journal
from devicemark.folder.reader import RunFolder, has_text, is_ours
from devicemark.folder.rows import reply_fields, reply_hash
from devicemark.folder.standing import MOST_CHARS_IN_A_TOKEN, text_length
from devicemark.records import ItemId, Reply, label, row_id
from devicemark.support.data import Json, json_hash
from devicemark.support.files import read_text

_LOGGED = re.compile(r"^\S+Z (\w+) (.+): (\d+) tokens(, capped)?", re.MULTILINE)


def check_rows(run: RunFolder, report: Report) -> None:
    logged = _logged_counts(run)
    for row in run.items:
        found = list(_contradictions(row, run))
        if row_id(row) in logged and logged[row_id(row)] != (row["generated_tokens"], bool(row.get("capped"))):
            found.append("its token count or `capped` is not the one in log.txt")
        report.problems += [f"{label(row_id(row))}: {why}" for why in found]
    if has_text(run) and run.setup.get("text") is False:
        report.problems.append("setup.json says that this copy holds no text, but it does")
    if is_ours(run) and not has_text(run) and run.setup.get("text") is not False:
        report.problems.append("the items have lost their text, though this is not a copy made without it")


def _logged_counts(run: RunFolder) -> dict[ItemId, tuple[int, bool]]:
    log = run.path / "log.txt"
    lines = _LOGGED.findall(read_text(log)) if is_ours(run) and log.is_file() else []
    return {(test, key): (int(tokens), bool(capped)) for test, key, tokens, capped in lines}


def _contradictions(row: Json, run: RunFolder) -> Iterator[str]:
    tokens, length = row.get("generated_tokens"), text_length(row)
    if tokens is not None and 0 <= tokens * MOST_CHARS_IN_A_TOKEN < length:
        yield f"{tokens} tokens cannot hold its {length:,} characters"
    if "answer" in row and row.get("reply_sha256", reply_hash(row)) != reply_hash(row):
        yield "its `reply_sha256` is not that of its reply"
    if has_text(run) and "answer" not in row:
        yield "it has no `answer`, though other items keep their text"
    if row.get("content_chars") == 0 and (row["answered"] or any(recompute.tally(row)[:4])):
        yield "it has credit for an empty answer"
    if not is_ours(run):
        return
    for text, count in (("answer", "content_chars"), ("thinking", "thinking_chars")):
        if text in row and len(row[text]) != row[count]:
            yield f"its `{text}` is not {row[count]} characters long"
    if row["thought_unclosed"] and row["content_chars"]:
        yield "it has an answer after a thought that never closed"
    if "parsed_how" in row and row["answered"] != bool(row["parsed_how"]):
        yield "`answered` does not follow from `parsed_how`"


def check_journal(run: RunFolder, report: Report) -> None:
    """A journal is never published. One that is there must be whole."""
    if not (is_ours(run) and has_text(run) and (run.path / JOURNAL).exists()):
        report.gap("the raw replies", "the rows against the raw replies, since the journal is not published")
        return
    journal = read_journal(run.path)
    present = [row for row in run.items if row_id(row) in journal]
    report.problems += [
        f"{label(row_id(row))}: the journal lacks it" for row in run.items if row_id(row) not in journal
    ]
    expected = journal if recompute.is_likelihood(run.items) else _split_again(run, journal)
    for row in present:
        fields = expected[row_id(row)]
        if differing := [name for name, value in fields.items() if name in row and row[name] != value]:
            report.problems.append(f"{label(row_id(row))}: its `{differing[0]}` is not that of the journal")
    scored = run.setup["identity"].get("replies")
    if scored and len(present) == len(journal) and scored != json_hash([journal[row_id(row)] for row in present]):
        report.problems.append("the journal does not hold the replies whose hash setup.json records")
    report.checked.append("each reply, its split and its counts are those of the journal")


def _split_again(run: RunFolder, journal: dict[ItemId, Json]) -> dict[ItemId, Json]:
    replies = {key: Reply.from_row(row) for key, row in journal.items()}
    splitter = Profile.from_description(run.setup["chat"]).splitter(run.thinking == "on").having_seen(replies.values())
    return {key: reply_fields(reply, splitter.split(reply)) for key, reply in replies.items()}
