"""Each item's stated cause is the one that its reply and verdict give."""

from devicemark.core.item import label
from devicemark.store.folder import RunFolder
from devicemark.verifier.report import Report


def check_causes(run: RunFolder, report: Report) -> None:
    # Another tool may use the name in a sense of its own.
    if (run.is_foreign and run.has_text) or not any("cause" in line for line in run.items):
        return
    report.problems += [
        f"{label(row.id)}: `cause` is {line['cause']!s:.40}, but its reply and verdict give {row.cause}"
        for row, line in zip(run.results, run.items, strict=True)
        if line.get("cause", row.cause) != row.cause
    ]
    report.checked.append("each cause of loss follows from its reply and verdict")
    if not run.has_text and any(row.cause in ("looped", "capped") for row in run.results):
        report.not_checked.append("which of the capped replies looped, since this copy holds no text")
