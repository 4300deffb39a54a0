"""Each verdict follows from its answer, except where the replica or an earlier release scored otherwise."""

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
    rows, other = [row for row in run.results if row.id in items], run.other_scoring
    with Scorer(list(items.values()), data_dir) as scorer:
        for row in rows:
            if not (other and _rules_differ(items[row.id], other)):
                _check_verdict(run, report, row, items[row.id], scorer)
        if other:
            _list_changes(run, report, rows, items, scorer)
    report.checked.append("each verdict follows from its answer" + (", but for any that are listed" if other else ""))


def _number(version: str) -> int | None:
    digits = version.removeprefix("devicemark-")
    return int(digits) if digits.isdecimal() and len(digits) < 9 else None


def _rules_differ(item: Item, version: str) -> bool:
    number, ours = _number(version), _number(SCORING_VERSION)
    return bool(number and ours and (number < item.rules_since() or number > ours))


def _list_changes(
    run: RunFolder, report: Report, rows: list[Result], items: dict[ItemId, Item], scorer: Scorer
) -> None:
    """No old scorer is kept, so a verdict that today's rules change is neither confirmed nor called forged."""
    splitter, version = splitter_of(run, list(map(split_reply, rows))), run.config.scoring_version or ""
    for row in rows:
        item = items[row.id]
        ours = scorer.verdict(item, splitter.split(split_reply(row), item.keeps_wrapper).answer)
        if _tally(row, ours) != row.tally:
            was, now = ("right" if correct else "wrong" for correct in (row.correct, ours.correct))
            change = f"{was} under {version}, and {now}" if was != now else f"other marks under {version} than"
            report.changed_verdicts.append(f"{label(row.id)}: {change} under {SCORING_VERSION}")
    if changed := len(report.changed_verdicts):
        report.gap("some verdicts", f"{counted(changed, 'verdict')} that today's rules change")
        if (_number(version) or 0) > (_number(SCORING_VERSION) or 0):
            report.unproven.append(
                f"the folder says that a later release scored it, as {version}: upgrade to check that"
            )


def _check_verdict(run: RunFolder, report: Report, row: Result, item: Item, scorer: Scorer) -> None:
    answer, theirs = row.answer or "", row.verdict
    ours = scorer.verdict(item, answer)
    free = {"timed_out", *item.worded_otherwise_by_replica} if run.is_foreign else {"timed_out"}
    given, due = theirs.model_dump(exclude=free), ours.model_dump(exclude=free)
    name = next((name for name in ("correct", *due, *given) if given.get(name) != due.get(name)), None)
    if name is None:
        return
    said = f"{label(item.id)}: `{name}` is {given.get(name)!s:.140}, but its answer gives {due.get(name)!s:.140}"
    if ours.timed_out and not ours.correct:
        report.gap("some verdicts", f"{label(item.id)}, whose check timed out here")
    elif theirs.timed_out and all(claimed <= most for claimed, most in zip(row.tally, _tally(row, ours), strict=True)):
        report.notes.append(f"{said} (the run's own check timed out)")
    elif run.is_foreign and (why := item.replica_excuse(answer, theirs, ours, bool(row.capped), scorer.workers)):
        report.notes.append(f"{said} ({why})")
    else:
        report.problems.append(said)


def _tally(row: Result, verdict: Verdict) -> tuple[int, ...]:
    return recompute.tally(verdict.as_json() | {"test": row.test})
