"""Each verdict follows from its answer, but for the known ways in which the replica scores otherwise."""

from pathlib import Path

from devicemark.analysis.verify.report import Report
from devicemark.folder import recompute
from devicemark.folder.reader import Run
from devicemark.records import ItemId, Row, Verdict, label
from devicemark.tasks.item import Item
from devicemark.tasks.scorer import Scorer


def check_verdicts(run: Run, report: Report, items: dict[ItemId, Item], data_dir: Path | None) -> None:
    with Scorer(list(items.values()), data_dir) as scorer:
        for row in (row for row in run.rows if row.id in items):
            item, answer, theirs = items[row.id], row.answer or "", row.verdict
            ours = scorer.verdict(item, answer)
            free = {"timed_out", *item.worded_otherwise_by_replica} if run.is_replica else {"timed_out"}
            given, due = theirs.model_dump(exclude=free), ours.model_dump(exclude=free)
            name = next((name for name in ("correct", *due) if given[name] != due[name]), None)
            if name is None:
                continue
            said = f"{label(item.id)}: `{name}` is {given[name]!s:.140}, but its answer gives {due[name]!s:.140}"
            if ours.timed_out and not ours.correct:
                report.gap("some verdicts", f"{label(item.id)}, whose check timed out here")
            elif theirs.timed_out and _claims_no_more(row, ours):
                report.notes.append(f"{said} (the run's own check timed out)")
            elif run.is_replica and (
                why := item.replica_excuse(answer, theirs, ours, bool(row.capped), scorer.workers)
            ):
                report.notes.append(f"{said} ({why})")
            else:
                report.problems.append(said)
    report.checked.append("each verdict follows from its answer")


def _claims_no_more(row: Row, ours: Verdict) -> bool:
    due = recompute.tally(ours.as_json() | {"test": row.test})
    return all(claimed <= most for claimed, most in zip(row.tally, due, strict=True))
