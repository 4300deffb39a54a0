"""Whether a folder is honest: its items are the battery's, its verdicts follow, and its figures follow from those."""

from collections.abc import Iterator
from pathlib import Path

from devicemark.analysis.verify.documents import check_documents
from devicemark.analysis.verify.items import check_items
from devicemark.analysis.verify.labels import check_labels
from devicemark.analysis.verify.replies import check_journal, check_rows
from devicemark.analysis.verify.report import Report
from devicemark.analysis.verify.verdicts import check_verdicts
from devicemark.folder import recompute
from devicemark.folder.reader import Run, read_folder
from devicemark.folder.remote import find_folders
from devicemark.folder.summary import composite_caution, whose_word
from devicemark.support.errors import DevicemarkError, first_line


def verify_all(addresses: tuple[str, ...], data_dir: Path | None, battery_file: str | None) -> Iterator[Report]:
    for address in addresses:
        try:
            paths = find_folders(address)
        except DevicemarkError as error:
            yield Report(address, errors=[str(error)])
            continue
        for path in paths:
            report = Report(address if len(paths) == 1 else f"{address.rstrip('/')}/{path.name}")
            try:
                _verify(read_folder(path), report, data_dir, battery_file)
            except DevicemarkError as error:
                report.errors.append(str(error))
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                report.errors.append(f"A field is missing or wrong ({first_line(error)}). Restore the folder.")
            yield report


def _verify(run: Run, report: Report, data_dir: Path | None, battery_file: str | None) -> None:
    report.problems += recompute.check(run.files.items, run.files.scores, run.files.setup)[1]
    report.checked.append("the figures follow from the verdicts")
    check_labels(run, report)
    if run.is_likelihood:
        from devicemark.analysis.verify.suite import check_suite

        check_suite(run, report, data_dir, battery_file)
    else:
        items = check_items(run, report, data_dir, battery_file)
        check_rows(run, report)
        if not run.has_text:
            report.gap("the verdicts", "golds and verdicts, since this copy holds no text")
        elif not items:
            report.gap("the verdicts", "the verdicts, for want of the battery")
        else:
            check_verdicts(run, report, items, data_dir)
    check_journal(run, report)
    check_documents(run, report)
    report.notes += run.standing.scoring_caution("It") + whose_word(run) + composite_caution(run)
    report.not_checked.append("that the named model produced these results: only running it again can show that")
