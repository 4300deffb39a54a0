"""Whether a folder is honest: its items are the battery's, its verdicts follow, and its figures follow from those."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from devicemark.batteries.sources import data_folder
from devicemark.core.options import ReplayOptions
from devicemark.report.summary import replies_caution, scoring_caution
from devicemark.store import recompute
from devicemark.store.folder import RunFolder, read_unchecked
from devicemark.store.remote import find_folder, find_folders
from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.reporter import Reporter
from devicemark.verifier.authorship import check_authorship, list_unchecked
from devicemark.verifier.causes import check_causes
from devicemark.verifier.documents import check_documents
from devicemark.verifier.items import check_items
from devicemark.verifier.labels import check_labels
from devicemark.verifier.replay.model import ReadingModel
from devicemark.verifier.replies import check_journal, check_rows
from devicemark.verifier.report import Report
from devicemark.verifier.verdicts import check_verdicts


def verify_folder(
    folder: str | Path,
    *,
    battery: str | Path | None = None,
    data_dir: str | Path | None = None,
    model: str | Path | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    sample: int | None = None,
    dtype: str | None = None,
    device: str | None = None,
    llama_server: str | None = None,
) -> Report:
    """Check one run, from a folder or a Hub address. The options are those of `devicemark verify`."""
    reading = ReplayOptions(_text(model), revision, trust_remote_code, sample, dtype, device, llama_server)
    path = find_folder(str(folder))
    [report] = verify_all((str(path),), data_folder(_text(data_dir)), _text(battery), reading)
    return replace(report, folder=str(folder))


def _text(path: str | Path | None) -> str | None:
    return None if path is None else str(path)


def verify_all(
    addresses: tuple[str, ...],
    data_dir: Path | None,
    battery_file: str | None,
    reading: ReplayOptions | None = None,
    reporter: Reporter | None = None,
) -> Iterator[Report]:
    if reading and reading.model is not None:
        with closing(ReadingModel(reading, reporter or Reporter())) as model:
            yield from _verify_each(addresses, data_dir, battery_file, model)
        return
    if reading:
        reading.refuse("without --model")
    yield from _verify_each(addresses, data_dir, battery_file, None)


def _verify_each(
    addresses: tuple[str, ...], data_dir: Path | None, battery_file: str | None, model: ReadingModel | None
) -> Iterator[Report]:
    for address in addresses:
        try:
            paths = find_folders(address)
        except DevicemarkError as error:
            yield Report(address, errors=[str(error)])
            continue
        for path in paths:
            report = Report(address if len(paths) == 1 else f"{address.rstrip('/')}/{path.name}")
            try:
                run = read_unchecked(path)
                _verify(run, report, data_dir, battery_file)
            except DevicemarkError as error:
                report.errors.append(str(error))
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                report.errors.append(f"A field is missing or wrong ({first_line(error)}). Restore the folder.")
            else:
                # A model that fails is no fault of the folder's, so its errors end the command.
                _check_who_wrote(run, report, model)
            yield report


def _check_who_wrote(run: RunFolder, report: Report, model: ReadingModel | None) -> None:
    if model:
        check_authorship(run, report, model)
    elif run.is_likelihood:
        report.not_checked.append("that the named model produced these results: only running it again can show that")
    else:
        how = "verify with --model M" if run.has_text else "verify the folder that has their text with --model M"
        report.not_checked.append(f"that the named model wrote these replies: to check that, {how}")
    list_unchecked(run, report)
    if not report.reading:
        report.notes += replies_caution(run)


def _verify(run: RunFolder, report: Report, data_dir: Path | None, battery_file: str | None) -> None:
    report.problems += recompute.check(run.items, run.scores, run.setup)[1]
    report.checked.append("the figures follow from the verdicts")
    check_labels(run, report)
    if run.is_likelihood:
        from devicemark.verifier.suite import check_suite

        check_suite(run, report, data_dir, battery_file)
    else:
        items = check_items(run, report, data_dir, battery_file)
        check_rows(run, report)
        check_causes(run, report)
        if not run.has_text:
            report.gap("the verdicts", "golds and verdicts, since this copy holds no text")
        elif not items:
            report.gap("the verdicts", "the verdicts, for want of the battery")
        else:
            check_verdicts(run, report, items, data_dir)
    check_journal(run, report)
    check_documents(run, report)
    report.notes += scoring_caution(run, "It")
