"""Each item's stated cause is the one that its reply and verdict give."""

from devicemark.records import label
from devicemark.store.reader import Run
from devicemark.verifier.report import Report


def check_causes(run: Run, report: Report) -> None:
    # Another tool may use the name in a sense of its own.
    if (run.is_replica and run.has_text) or not any("cause" in row.written for row in run.rows):
        return
    report.problems += [
        f"{label(row.id)}: `cause` is {row.written['cause']!s:.40}, but its reply and verdict give {row.cause}"
        for row in run.rows
        if row.written.get("cause", row.cause) != row.cause
    ]
    report.checked.append("each cause of loss follows from its reply and verdict")
    if not run.has_text and any(row.cause in ("looped", "capped") for row in run.rows):
        report.not_checked.append("which of the capped replies looped, since this copy holds no text")
