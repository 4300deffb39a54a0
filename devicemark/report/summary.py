"""A run's results in cells and sentences, the same on the terminal and in its README."""

import statistics

from devicemark.core.metrics import Accuracy, Metrics
from devicemark.core.result import Result
from devicemark.core.wording import listed, sentence
from devicemark.report.markdown import Table, one_line
from devicemark.stats.causes import CAUSES, losses
from devicemark.store.folder import RunFolder
from devicemark.support.errors import counted
from devicemark.tasks import title
from devicemark.version import SCORING_VERSION


def percent(share: float | None, places: int = 1) -> str:
    return "-" if share is None else f"{100 * share:.{places}f}%"


def span(ci: list[float]) -> str:
    return f"{100 * ci[0]:.1f} to {100 * ci[1]:.1f}"


def whole(number: float | None) -> str:
    """A median's half rounds up, as it does on the board."""
    return "-" if number is None else f"{(number + 0.5) // 1:,.0f}"


def score_table(run: RunFolder) -> Table:
    """The first row is the header."""
    if run.is_likelihood:
        return _likelihood_table(run.metrics)
    table = _chat_table(run.metrics)
    if any(row.seconds is not None for row in run.results):
        parts = [[row for row in run.results if row.test == name] for name in run.metrics.tests]
        for line, cell in zip(table, ["median seconds", *map(_median_seconds, [*parts, run.results])], strict=False):
            line.append(cell)
    return table


def _median_seconds(rows: list[Result]) -> str:
    seconds = [row.seconds for row in rows if row.seconds is not None]
    return f"{statistics.median(seconds):,.2f}" if seconds else "-"


def loss_table(run: RunFolder) -> Table:
    """Empty where no point was lost, and for a likelihood suite, in which there is only one way to lose."""
    lost = [
        [CAUSES[cause], str(loss.items), f"{100 * loss.points:.1f}"]
        for cause, loss in losses(run.results).items()
        if loss.items
    ]
    return [["why points were lost", "items", "points"], *lost] if lost else []


def loop_caution(rows: list[Result], name: str = "This copy") -> list[str]:
    unknown = sum(not row.loop_is_known for row in rows)
    if not unknown:
        return []
    return [
        f"{name} has neither its replies nor their causes, so a loop cannot be told: {unknown} of the items lost "
        "for another cause may have looped."
    ]


def _chat_table(scores: Metrics) -> Table:
    def row(name: str, value: float, ci: list[float], whole_of: Accuracy | Metrics, tests: list[Accuracy]) -> list[str]:
        capped = [test.capped_count for test in tests]
        share = None if None in capped else sum(filter(None, capped)) / whole_of.n
        cells = percent(whole_of.answered_pct), percent(share), whole(whole_of.median_tokens)
        return [name, str(whole_of.n), percent(value), span(ci), *cells]

    table = [["test", "items", "score", "95% interval", "answered", "capped", "median tokens"]]
    table += (row(title(name), test.acc, test.ci, test, [test]) for name, test in scores.tests.items())
    if composite := scores.composite:
        table.append(row("composite", composite.value, composite.ci, scores, list(scores.tests.values())))
    return table


def _likelihood_table(scores: Metrics) -> Table:
    def row(name: str, part: Accuracy) -> list[str]:
        shares, floor = (percent(part.acc, 2), percent(part.acc_norm, 2)), max(part.floor.values(), default=None)
        return [name, str(part.n), *shares, part.metric or "", span(part.score_ci or part.ci), percent(floor)]

    table = [["test", "items", "acc", "acc_norm", "headline", "95% interval", "floor"]]
    for name, test in scores.tests.items():
        table.append(row(name, test))
        for facet, groups in test.by.items():
            if len(groups) <= 8:
                table += (row(f"  {facet.replace('_', ' ')} {value}", group) for value, group in groups.items())
    return table


def remarks(run: RunFolder) -> list[str]:
    """What a reader must know beside the table."""
    said = [f"Partial run, not comparable with full ones: {listed(run.deviations)}."] if run.deviations else []
    said += _interval_remark(run) + whose_word(run)
    said += _likelihood_remarks(run.metrics) if run.is_likelihood else _chat_remarks(run)
    return [one_line(remark) for remark in [*said, *map(sentence, run.config.notices)]]


def _interval_remark(run: RunFolder) -> list[str]:
    if not run.metrics.composite or run.metrics.composite.ci == run.scores["composite"]["ci"]:
        return []
    return [
        "The composite's interval is made from the tests' own, since these items are too few or too alike for the "
        "bootstrap in scores.json."
    ]


def scoring_caution(run: RunFolder, name: str) -> list[str]:
    if run.other_scoring is None:
        return []
    return [
        f"{name} was scored by the rules of {run.other_scoring}, and these are {SCORING_VERSION}, so a few "
        "verdicts may differ. `devicemark score FOLDER` brings a folder that has its replies up to date."
    ]


def whose_word(run: RunFolder) -> list[str]:
    if run.config.backend != "replies":
        return []
    return [
        f"The replies of {run.config.model} were made elsewhere. That this model wrote them, and that it decoded "
        "greedily, is the word of whoever scored them."
    ]


def _chat_remarks(run: RunFolder) -> list[str]:
    said = []
    if run.config.thinks and (lost := sum(row.thought_unclosed for row in run.results)):
        said.append(f"{lost} of {len(run.results)} items were lost to thinking that never closed, and count as wrong.")
    if ended := sum(row.ended_by_runtime for row in run.results):
        said.append(
            f"The runtime ended {counted(ended, 'reply', 'replies')} before the model did, as it does in a loop. "
            "Such a reply is scored as it stands."
        )
    if timed_out := sum(row.verdict.timed_out for row in run.results):
        said.append(
            f"The check of {counted(timed_out, 'item')} timed out. That counts as wrong, and is marked `timed_out`."
        )
    if seconds := [row.seconds for row in run.results if row.seconds is not None]:
        said.append(
            f"The seconds came with {len(seconds)} of {len(run.results)} replies: {sum(seconds):,.1f} in all, and "
            f"{max(seconds):,.1f} for the slowest."
        )
    for name, test in run.metrics.tests.items():
        if test.acc_per_prompt is not None:
            variant = percent(test.acc_per_prompt)
            said.append(f"{title(name)} with the mean taken per prompt, which fits DeviceMark's figures: {variant}.")
    return said


def _likelihood_remarks(scores: Metrics) -> list[str]:
    said = []
    if scores.avg5 is not None and scores.composite:
        said.append(f"avg5: {percent(scores.avg5, 2)} ({span(scores.composite.ci)}).")
    if gain := scores.cloze_minus_letter:
        said.append(f"MMLU cloze minus letter: {100 * gain.value:+.2f} points ({span(gain.ci)}).")
    if index := scores.index:
        said.append(
            f"Intelligence Index: {index.value:.2f} ({index.ci[0]:.2f} to {index.ci[1]:.2f}) from acc_norm, "
            f"{index.from_acc.value:.2f} from acc. Average: {percent(index.average, 2)}."
        )
    if scores.composite is None:
        said.append("The suite's overall figure is left out, since some of its benchmarks were not run.")
    for name, test in scores.tests.items():
        for part, group in {name: test, **test.by.get("category", {})}.items():
            if group.elo is not None:
                said.append(f"{part}: Elo {group.elo:.0f}, weighted accuracy {percent(group.weighted_acc)}.")
        if test.truncated:
            said.append(f"{name}: {test.truncated} of {test.n} contexts were cut from the left to fit.")
    return said
