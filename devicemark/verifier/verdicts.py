"""Scores each answer again, allowing for the known differences of the replica and of other releases."""

import operator
from pathlib import Path

from devicemark.core.item import Item, ItemId, label
from devicemark.core.result import Result, Verdict
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.items import split_reply
from devicemark.support.errors import counted
from devicemark.tasks.scorer import Scorer
from devicemark.verifier.replies import splitter_of
from devicemark.verifier.report import Report
from devicemark.version import SCORING_VERSION


def check_verdicts(run: RunFolder, report: Report, items: dict[ItemId, Item], data_dir: Path | None) -> None:
    if not (run.has_text and items):
        no_text = "golds and verdicts, since this copy holds no text"
        report.gap("the verdicts", "the verdicts, for want of the battery" if run.has_text else no_text)
        return
    pairs, other = [(result, items[result.id]) for result in run.results if result.id in items], run.other_scoring
    number = _number(other or "")
    is_later = number > _number(SCORING_VERSION)
    with Scorer(list(items.values()), data_dir) as scorer:
        for result, item in pairs:
            if not (is_later or 0 < number < item.rules_since()):
                _check_verdict(run, report, result, item, scorer)
        if other:
            _list_changes(run, report, pairs, scorer)
    if changed := len(report.changed_verdicts):
        report.gap("some verdicts", f"{counted(changed, 'verdict')} that today's rules change")
        if is_later:
            report.unproven.append(f"the folder says that a later release scored it, as {other}: upgrade to check that")
    report.checked.append("each verdict follows from its answer" + (", but for any that are listed" if other else ""))


def _number(scoring_version: str) -> int:
    """Returns 0 for a version that devicemark never had."""
    digits = scoring_version.removeprefix("devicemark-")
    return int(digits) if digits.isdecimal() and len(digits) < 9 else 0


def _list_changes(run: RunFolder, report: Report, pairs: list[tuple[Result, Item]], scorer: Scorer) -> None:
    """No old scorer is kept, so a verdict that today's rules change is neither confirmed nor called forged."""
    splitter, version = splitter_of(run, [split_reply(result) for result, _ in pairs]), run.other_scoring
    for result, item in pairs:
        ours = scorer.verdict(item, splitter.split(split_reply(result), item.keeps_wrapper).answer)
        if _tally(result, ours) != result.tally:
            was, now = ("right" if correct else "wrong" for correct in (result.correct, ours.correct))
            change = f"{was} under {version}, and {now}" if was != now else f"other marks under {version} than"
            report.changed_verdicts.append(f"{label(result.id)}: {change} under {SCORING_VERSION}")


def _check_verdict(run: RunFolder, report: Report, result: Result, item: Item, scorer: Scorer) -> None:
    answer, theirs = result.answer or "", result.verdict
    ours = scorer.verdict(item, answer)
    free = {"timed_out", *item.worded_otherwise_by_replica} if run.is_foreign else {"timed_out"}
    given, due = theirs.model_dump(exclude=free), ours.model_dump(exclude=free)
    name = next((name for name in ("correct", *due, *given) if given.get(name) != due.get(name)), None)
    if name is None:
        return
    problem = f"{label(item.id)}: `{name}` is {given.get(name)!s:.140}, but its answer gives {due.get(name)!s:.140}"
    if ours.timed_out and not ours.correct:
        report.gap("some verdicts", f"{label(item.id)}, whose check timed out here")
    elif theirs.timed_out and all(map(operator.le, result.tally, _tally(result, ours))):
        report.notes.append(f"{problem} (the run's own check timed out)")
    elif run.is_foreign and (why := item.replica_excuse(answer, theirs, ours, bool(result.capped), scorer.workers)):
        report.notes.append(f"{problem} ({why})")
    else:
        report.problems.append(problem)


def _tally(result: Result, verdict: Verdict) -> tuple[int, ...]:
    return recompute.tally(verdict.as_json() | {"test": result.test})
