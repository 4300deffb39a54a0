"""Scores each answer again, allowing for the known differences of the replica and of other releases."""

import operator
from pathlib import Path

from devicemark.core.item import Item, ItemId, label
from devicemark.core.options import CheckSource
from devicemark.core.result import Result, Verdict
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.items import split_reply
from devicemark.support.errors import counted
from devicemark.tasks.scorer import Scorer
from devicemark.tasks.user_check import UserCheckItem
from devicemark.verifier.replies import splitter_of
from devicemark.verifier.report import Report
from devicemark.version import SCORING_VERSION


def check_verdicts(
    run: RunFolder, report: Report, items: dict[ItemId, Item], data_dir: Path | None, checks: CheckSource | None
) -> None:
    if not (run.has_text and items):
        no_text = "golds and verdicts, since this copy holds no text"
        report.gap("the verdicts", "the verdicts, for want of the battery" if run.has_text else no_text)
        return
    own = {item.id for item in items.values() if isinstance(item, UserCheckItem)}
    if own and not checks:
        why = f"the verdicts of {counted(len(own), 'item')}, which need its user's own code: give it with --checks"
        report.gap("some verdicts", why)
        items = {key: item for key, item in items.items() if key not in own}
    pairs, other = [(one, items[one.id[:2]]) for one in run.results if one.id[:2] in items], run.other_scoring
    number = _number(other or "")
    is_later = number > _number(SCORING_VERSION)
    with Scorer(list(items.values()), data_dir, checks if own else None) as scorer:
        for result, item in pairs:
            if not (is_later or 0 < number < item.rules_since()):
                _check_verdict(run, report, result, item, scorer)
        if other:
            _list_changes(run, report, pairs, scorer)
    if changed := len(report.changed_verdicts):
        report.gap("some verdicts", f"{counted(changed, 'verdict')} that today's rules change")
        if is_later:
            report.unproven.append(f"the folder says that a later release scored it, as {other}: upgrade to check that")
    if pairs:
        but = ", but for any that are listed" if other or (own and not checks) else ""
        report.checked.append(f"each verdict follows from its answer{but}")


def _number(scoring_version: str) -> int:
    """Returns 0 for a version that devicemark never had."""
    digits = scoring_version.removeprefix("devicemark-")
    return int(digits) if digits.isdecimal() and len(digits) < 9 else 0


def _list_changes(run: RunFolder, report: Report, pairs: list[tuple[Result, Item]], scorer: Scorer) -> None:
    """No old scorer is kept, so a verdict that today's rules change is neither confirmed nor called forged."""
    splitter, version = splitter_of(run, [split_reply(result) for result, _ in pairs]), run.other_scoring
    for result, item in pairs:
        answer = splitter.split(split_reply(result), item.keeps_wrapper).answer
        ours = scorer.verdict(item, answer, bool(result.capped), run.config.call_opener)
        if _tally(result, ours) != result.tally:
            was, now = ("right" if correct else "wrong" for correct in (result.correct, ours.correct))
            change = f"{was} under {version}, and {now}" if was != now else f"other marks under {version} than"
            report.changed_verdicts.append(f"{label(result.id)}: {change} under {SCORING_VERSION}")


def _check_verdict(run: RunFolder, report: Report, result: Result, item: Item, scorer: Scorer) -> None:
    answer, theirs = result.answer or "", result.verdict
    ours = scorer.verdict(item, answer, bool(result.capped), run.config.call_opener)
    # A user's reason may hold a time or an address in memory.
    free = {"timed_out", "reason", *(item.worded_otherwise_by_replica if run.is_foreign else ())}
    given, due = theirs.model_dump(exclude=free), ours.model_dump(exclude=free)
    name = next((name for name in ("correct", *due, *given) if given.get(name) != due.get(name)), None)
    if name is None:
        return
    problem = f"{label(item.id)}: `{name}` is {given.get(name)!s:.140}, but its answer gives {due.get(name)!s:.140}"
    if ours.timed_out and not ours.correct:
        report.gap("some verdicts", f"{label(item.id)}, whose check timed out here")
    elif theirs.timed_out and all(map(operator.le, result.tally, _tally(result, ours))):
        report.notes.append(f"{problem} (the run's own check timed out)")
    elif isinstance(item, UserCheckItem) and scorer.checks and scorer.checks.sha256 != run.config.checks_sha256:
        report.unproven.append(f"{problem}, though --checks is not the code whose hash the folder records")
    elif run.is_foreign and (why := item.replica_excuse(answer, theirs, ours, bool(result.capped), scorer.workers)):
        report.notes.append(f"{problem} ({why})")
    else:
        report.problems.append(problem)


def _tally(result: Result, verdict: Verdict) -> tuple[int, ...]:
    return recompute.tally(verdict.as_json() | {"test": result.test})
