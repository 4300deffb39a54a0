"""`verify` for a likelihood suite: the items, options and labels are the data set's."""

from pathlib import Path

from devicemark.core.item import label
from devicemark.core.result import Pick, Result
from devicemark.likelihood.results import question_fields
from devicemark.likelihood.suites import load_suite
from devicemark.store.folder import RunFolder
from devicemark.verifier.report import Report


def check_suite(run: RunFolder, report: Report, data_dir: Path | None, file: str | None) -> None:
    report.checked.append("each pick follows from its log-likelihoods")
    report.problems += [f"{label(row.id)}: {why}" for row in run.results if (why := _fault(run, row))]
    only, limit = run.config.only, run.config.limit
    suite = report.find_battery(run, file, lambda name, seed: load_suite(name, data_dir, seed, only, limit))
    if suite is None:
        return
    questions = {question.id: question for question in suite.questions}
    report.check_keys(run, list(questions))
    report.check_description(run, suite.describe())
    for row in run.results:
        if question := questions.get(row.id):
            expected = question_fields(question)
            if not (question.judge or isinstance(row.verdict, Pick)):
                report.problems.append(f"{label(row.id)}: it has options, but no pick")
            if question.judge and run.has_text:
                expected["correct"] = question.judge(row.answer or "")[1]
            wrong = [
                name
                for name, value in expected.items()
                if run.line(row).get(name, None if run.has_text else value) != value
            ]
            report.problems += [f"{label(question.id)}: its `{name}` is not the data set's" for name in wrong]
    if not run.has_text and any(question.judge for question in suite.questions):
        report.gap("some verdicts", "the verdicts of generated answers, since this copy holds no text")
    report.checked.append("each item's hash, options and label are the data set's")


def _fault(run: RunFolder, row: Result) -> str | None:
    pick = row.verdict
    if not isinstance(pick, Pick):
        return "its log-likelihoods are gone" if run.line(row).keys() & {"label", "n_choices", "endings"} else None
    if not len(pick.loglikelihoods) == len(pick.chars) == len(pick.tokens):
        return "it does not have one log-likelihood for each option"
    return None if all(value <= 0 for value in pick.loglikelihoods) else "it has a log-likelihood above 0"
