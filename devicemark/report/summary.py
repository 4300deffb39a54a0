"""A run's results in cells and sentences, the same on the terminal and in its README."""

import statistics

from devicemark.batteries.bfcl import BFCL_VERSION
from devicemark.core.metrics import Accuracy, Figure, Metrics
from devicemark.core.result import Result
from devicemark.core.wording import listed, sentence
from devicemark.report.formats import decimal, percent, points, span, whole
from devicemark.report.markdown import Block, Heading, Lines, Table, table_of
from devicemark.stats.causes import losses
from devicemark.store.folder import RunFolder
from devicemark.support.errors import counted
from devicemark.tasks import title
from devicemark.version import SCORING_VERSION

# Each cause of loss, in full and briefly.
CAUSE_WORDS = {
    "missing": ("there was no reply", "no reply"),
    "thought_unclosed": ("the thought never closed", "thought unclosed"),
    "looped": ("the reply looped", "looped"),
    "capped": ("the reply hit the cap", "hit the cap"),
    "no_answer": ("no answer could be read", "no answer"),
    "timed_out": ("the check timed out", "check timed out"),
    "broke_instruction": ("an instruction was broken", "broke a rule"),
    "wrong_form": ("the answer held the gold, but in the wrong form", "wrong form"),
    "wrong_answer": ("the answer was wrong", "wrong answer"),
    "no_call": ("a call was not made", "no call"),
    "unreadable_call": ("a call could not be read", "unreadable call"),
    "wrong_tool": ("the wrong tool was called", "wrong tool"),
    "wrong_arguments": ("a call's arguments were wrong", "wrong arguments"),
    "unwanted_call": ("a call was not wanted", "unwanted call"),
    "late": ("the answer came too late", "too late"),
}


def run_report(run: RunFolder) -> list[Block]:
    heading = Heading(f"{run.config.model}, {run.config.battery_title}, thinking {run.config.thinking}")
    return [heading, score_table(run), loss_table(run), Lines(loop_caution(run.results) + remarks(run))]


def headline(test: Accuracy) -> Figure:
    """A likelihood test's score is in its own metric."""
    return Figure(value=test.acc if test.score is None else test.score, ci=test.score_ci or test.ci)


def median_seconds(results: list[Result]) -> float | None:
    seconds = [result.seconds for result in results if result.seconds is not None]
    return statistics.median(seconds) if seconds else None


def loss_table(run: RunFolder) -> Table:
    """Empty where no point was lost, and for a likelihood suite, in which there is only one way to lose."""
    lost = [
        [CAUSE_WORDS[cause][0], str(loss.items), points(loss.points)]
        for cause, loss in losses(run.results).items()
        if loss.items
    ]
    return [["why points were lost", _rows_of(run), "points"], *lost] if lost else []


def _rows_of(run: RunFolder) -> str:
    return "items" if run.metrics.samples == 1 else "samples"


def score_table(run: RunFolder) -> Table:
    def row(name: str, score: Figure, part: Accuracy | Metrics, tests: list[str]) -> list[tuple[str, str]]:
        capped = [run.metrics.tests[test].capped_count for test in tests]
        return [
            ("test", name),
            ("items", str(part.n)),
            ("score", percent(score.value)),
            ("95% interval", span(score.ci)),
            ("answered", percent(part.answered_pct)),
            ("capped", percent(None if None in capped else sum(filter(None, capped)) / (part.n * run.metrics.samples))),
            ("median tokens", whole(part.median_tokens)),
            ("median seconds", decimal(median_seconds([one for one in run.results if one.test in tests]), 2)),
        ]

    if run.is_likelihood:
        return _likelihood_table(run.metrics)
    rows = [row(title(name), headline(test), test, [name]) for name, test in run.metrics.tests.items()]
    if composite := run.metrics.composite:
        rows.append(row("composite", composite, run.metrics, list(run.metrics.tests)))
    return table_of(rows, always=7)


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
    lines = [f"Partial run, not comparable with full ones: {listed(run.deviations)}."] if run.deviations else []
    if run.metrics.composite and run.metrics.composite.ci != run.scores["composite"]["ci"]:
        lines.append(
            "The composite's interval is made from the tests' own, since these items are too few or too alike for the "
            "bootstrap in scores.json."
        )
    lines += replies_caution(run) + (_likelihood_remarks(run.metrics) if run.is_likelihood else _chat_remarks(run))
    return [*lines, *map(sentence, run.config.notices)]


def loop_caution(results: list[Result]) -> list[str]:
    if not (unknown := sum(not result.loop_is_known for result in results)):
        return []
    return [
        f"This copy has neither its replies nor their causes, so a loop cannot be told: {unknown} of the items lost "
        "for another cause may have looped."
    ]


def scoring_caution(run: RunFolder, name: str) -> list[str]:
    if run.other_scoring is None:
        return []
    return [
        f"{name} was scored by the rules of {run.other_scoring}, and these are {SCORING_VERSION}, so a few "
        "verdicts may differ. `devicemark score FOLDER` brings a folder that has its replies up to date."
    ]


def replies_caution(run: RunFolder) -> list[str]:
    if run.config.backend != "replies":
        return []
    how = "that it decoded greedily" if run.metrics.samples == 1 else "that no sample was picked out"
    return [
        f"The replies of {run.config.model} were made elsewhere. That this model wrote them, and {how}, is the word "
        "of whoever scored them."
    ]


def _chat_remarks(run: RunFolder) -> list[str]:
    lines = []
    if run.config.thinks and (lost := sum(result.thought_unclosed for result in run.results)):
        some = f"{lost} of {len(run.results)} {_rows_of(run)}"
        lines.append(f"{some} were lost to thinking that never closed, and count as wrong.")
    if run.metrics.samples > 1:
        always = sum(result.correct for result in run.item_results)
        ever = sum(any(one.correct for one in result.samples) for result in run.item_results)
        lines.append(
            f"Each score is the mean over {run.metrics.samples} samples. Of {counted(run.metrics.n, 'item')}, "
            f"{always} had every sample right, and {ever} had at least one."
        )
    if run.metrics.version == BFCL_VERSION:
        lines.append("These are five of BFCL's categories, so their mean is not the score on its leaderboard.")
    if ended := sum(result.ended_by_runtime for result in run.results):
        lines.append(
            f"The runtime ended {counted(ended, 'reply', 'replies')} before the model did, as it does in a loop. "
            "Such a reply is scored as it stands."
        )
    if timed_out := sum(result.verdict.timed_out for result in run.results):
        lines.append(
            f"The check of {counted(timed_out, 'item')} timed out. That counts as wrong, and is marked `timed_out`."
        )
    if run.config.device:
        lines += _device_remarks(run)
    elif seconds := [result.seconds for result in run.results if result.seconds is not None]:
        lines.append(
            f"The seconds came with {len(seconds)} of {len(run.results)} replies: {sum(seconds):,.1f} in all, and "
            f"{max(seconds):,.1f} for the slowest."
        )
    for name, test in run.metrics.tests.items():
        if test.acc_per_prompt is not None:
            variant = percent(test.acc_per_prompt)
            lines.append(f"{title(name)} with the mean taken per prompt, which fits DeviceMark's figures: {variant}.")
    return lines


def _device_remarks(run: RunFolder) -> list[str]:
    def median(name: str) -> str:
        known = [seconds for result in run.results if (seconds := getattr(result, name)) is not None]
        return decimal(statistics.median(known) if known else None, 2)

    lines = [
        f"On {run.config.device}, the median reply took {median('first_token_seconds')} s to its first token, "
        f"{median('first_answer_seconds')} to the first word of its answer, and {median('seconds')} to its end."
    ]
    readings = [result.readings for result in run.results if result.readings]
    if heats := [one.processor_c for one in readings if one.processor_c is not None]:
        lines.append(f"Its processor was at {decimal(min(heats))} to {decimal(max(heats))} °C.")
    if slowed := sum(bool(one.throttled or one.thermal_status) for one in readings):
        lines.append(f"It was throttled after {slowed} of {len(run.results)} replies, so their times are longer.")
    if asleep := sum(one.awake is False for one in readings):
        lines.append(f"It was asleep after {asleep} of {len(run.results)} replies, which slows a phone.")
    return lines


def _likelihood_remarks(scores: Metrics) -> list[str]:
    lines = []
    if scores.avg5 is not None and scores.composite:
        lines.append(f"avg5: {percent(scores.avg5, 2)} ({span(scores.composite.ci)}).")
    if gain := scores.cloze_minus_letter:
        lines.append(f"MMLU cloze minus letter: {100 * gain.value:+.2f} points ({span(gain.ci)}).")
    if index := scores.index:
        lines.append(
            f"Intelligence Index: {index.value:.2f} ({index.ci[0]:.2f} to {index.ci[1]:.2f}) from acc_norm, "
            f"{index.from_acc.value:.2f} from acc. Average: {percent(index.average, 2)}."
        )
    if scores.composite is None:
        lines.append("The suite's overall figure is left out, since some of its benchmarks were not run.")
    for name, test in scores.tests.items():
        for part, group in {name: test, **test.by.get("category", {})}.items():
            if group.elo is not None:
                lines.append(f"{part}: Elo {group.elo:.0f}, weighted accuracy {percent(group.weighted_acc)}.")
        if test.truncated:
            lines.append(f"{name}: {test.truncated} of {test.n} contexts were cut from the left to fit.")
    return lines
