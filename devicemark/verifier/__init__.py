"""`verify`: checks a folder's items against the battery, its verdicts against its replies, and its figures."""

from collections.abc import Iterable, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from devicemark.batteries.sources import data_folder
from devicemark.core.options import BatteryOptions, TeacherForcingOptions
from devicemark.report.summary import replies_caution, scoring_caution
from devicemark.store import recompute
from devicemark.store.folder import RunFolder, read_unchecked
from devicemark.store.remote import find_folder, find_folders
from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.reporter import Reporter
from devicemark.verifier.authorship import check_authorship
from devicemark.verifier.config import check_config
from devicemark.verifier.documents import check_readme, check_script
from devicemark.verifier.items import check_items, check_suite
from devicemark.verifier.replies import check_journal, check_results
from devicemark.verifier.report import Report
from devicemark.verifier.teacher_forcing.model import ReferenceModel
from devicemark.verifier.verdicts import check_verdicts


def verify_folder(folder: str, asked: BatteryOptions, forcing: TeacherForcingOptions) -> Report:
    """Check one run, from a folder or a Hub address."""
    [report] = verify_all([str(find_folder(folder))], asked, forcing, Reporter())
    return replace(report, folder=folder)


def verify_all(
    addresses: Iterable[str],
    asked: BatteryOptions,
    options: TeacherForcingOptions,
    reporter: Reporter,
) -> Iterator[Report]:
    """`asked` names the user's own battery and checks, which are never taken from a folder."""
    data_dir = data_folder(asked.data_dir)
    if options.model is None:
        options.refuse("without --model")
    with nullcontext() if options.model is None else closing(ReferenceModel(options, reporter)) as model:
        for address in addresses:
            try:
                paths = find_folders(address)
            except DevicemarkError as error:
                yield Report(address, errors=[str(error)])
                continue
            for path in paths:
                report = Report(address if len(paths) == 1 else f"{address.rstrip('/')}/{path.name}")
                # Errors of the reference model are not the folder's fault, so they end the command.
                if run := _check_files(path, report, data_dir, asked):
                    check_authorship(run, report, model)
                    report.notes += [] if report.reading else replies_caution(run)
                yield report


def _check_files(path: Path, report: Report, data_dir: Path | None, asked: BatteryOptions) -> RunFolder | None:
    """Returns None if the folder is unreadable."""
    try:
        run = read_unchecked(path)
        report.problems += recompute.check(run.items, run.scores, run.setup)[1]
        report.checked.append("the figures follow from the verdicts")
        check_config(run, report)
        if run.is_likelihood:
            check_suite(run, report, data_dir, asked.given().get("battery"))
        else:
            items = check_items(run, report, data_dir, asked.given().get("battery"), asked.columns)
            check_results(run, report)
            check_verdicts(run, report, items, data_dir, asked.checks)
        check_journal(run, report)
        check_script(run, report)
        check_readme(run, report)
        report.notes += scoring_caution(run, "It")
        return run
    except DevicemarkError as error:
        report.errors.append(str(error))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        report.errors.append(f"A field is missing or wrong ({first_line(error)}). Restore the folder.")
    return None
