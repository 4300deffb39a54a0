"""A run's results in cells and sentences, the same on the terminal and in its README."""

from devicemark.folder import recompute
from devicemark.folder.markdown import Table, one_line
from devicemark.folder.reader import RunFolder
from devicemark.folder.rows import lost_to_thinking
from devicemark.support.data import Json
from devicemark.support.errors import counted

TEST_TITLES = {"ifeval": "IFEval", "mmlu_pro": "MMLU-Pro", "math": "MATH"}


def percent(share: float | None, places: int = 1) -> str:
    return "-" if share is None else f"{100 * share:.{places}f}%"


def span(ci: list[float]) -> str:
    return f"{100 * ci[0]:.1f} to {100 * ci[1]:.1f}"


def whole(number: float | None) -> str:
    """A median's half rounds up, as it does on the board."""
    return "-" if number is None else f"{(number + 0.5) // 1:,.0f}"


def score_table(run: RunFolder) -> Table:
    """The first row is the header."""
    return _likelihood_table(run.scores) if recompute.is_likelihood(run.items) else _chat_table(run.scores)


def _chat_table(scores: Json) -> Table:
    def row(name: str, value: float, ci: list[float], figures: Json, capped: list[int | None]) -> list[str]:
        share = None if None in capped else sum(filter(None, capped)) / figures["n"]
        cells = percent(figures.get("answered_pct")), percent(share), whole(figures.get("median_tokens"))
        return [name, str(figures["n"]), percent(value), span(ci), *cells]

    tests, composite = scores["tests"], scores["composite"]
    capped = {name: test.get("capped_count") for name, test in tests.items()}
    return [
        ["test", "items", "score", "95% interval", "answered", "capped", "median tokens"],
        *(
            row(TEST_TITLES.get(name, name), test["acc"], test["ci"], test, [capped[name]])
            for name, test in tests.items()
        ),
        row("composite", composite["value"], composite["ci"], scores, list(capped.values())),
    ]


def _likelihood_table(scores: Json) -> Table:
    def row(name: str, figures: Json, metric: str = "", floor: float | None = None) -> list[str]:
        shares = (percent(figures["acc"], 2), percent(figures.get("acc_norm"), 2))
        return [name, str(figures["n"]), *shares, metric, span(figures["score_ci"]), percent(floor)]

    table = [["test", "items", "acc", "acc_norm", "headline", "95% interval", "floor"]]
    for name, test in scores["tests"].items():
        table.append(row(name, test, test["metric"], max(test["floor"].values()) if "floor" in test else None))
        for facet, groups in test["by"].items():
            if len(groups) <= 8:
                table += (row(f"  {facet.replace('_', ' ')} {value}", group) for value, group in groups.items())
    return table


def remarks(run: RunFolder) -> list[str]:
    """What a reader must know beside the table."""
    said = [f"Partial run, not comparable with full ones: {'; '.join(run.deviations)}."] if run.deviations else []
    said += composite_caution(run) + whose_word(run)
    said += _likelihood_remarks(run.scores) if recompute.is_likelihood(run.items) else _chat_remarks(run)
    return [one_line(str(remark)) for remark in (*said, *run.setup.get("notices", []))]


def composite_caution(run: RunFolder) -> list[str]:
    caution = recompute.caution(run.scores)
    return [caution] if caution else []


def whose_word(run: RunFolder) -> list[str]:
    if run.setup.get("backend") != "replies":
        return []
    return [
        f"The replies of {run.model} were made elsewhere. That this model wrote them, and that it decoded greedily, "
        "is the word of whoever scored them."
    ]


def _chat_remarks(run: RunFolder) -> list[str]:
    said = []
    if run.thinking in ("on", "always"):
        lost = sum(map(lost_to_thinking, run.items))
        said.append(f"{lost} of {len(run.items)} items were lost to thinking that never closed, and count as wrong.")
    if ended := sum(bool(row.get("ended_by_runtime")) for row in run.items):
        said.append(
            f"The runtime ended {counted(ended, 'reply', 'replies')} before the model did, as it does in a loop. "
            "Such a reply is scored as it stands."
        )
    if timed_out := sum(bool(row.get("timed_out")) for row in run.items):
        said.append(
            f"The check of {counted(timed_out, 'item')} timed out. That counts as wrong, and is marked `timed_out`."
        )
    if (variant := run.scores["tests"].get("ifeval", {}).get("acc_per_prompt")) is not None:
        said.append(f"IFEval with the mean taken per prompt, which fits DeviceMark's figures: {percent(variant)}.")
    return said


def _likelihood_remarks(scores: Json) -> list[str]:
    said = []
    if scores.get("avg5") is not None:
        said.append(f"avg5: {percent(scores['avg5'], 2)} ({span(scores['composite']['ci'])}).")
    if gain := scores.get("cloze_minus_letter"):
        said.append(f"MMLU cloze minus letter: {100 * gain['value']:+.2f} points ({span(gain['ci'])}).")
    if index := scores.get("index"):
        said.append(
            f"Intelligence Index: {index['value']:.2f} ({index['ci'][0]:.2f} to {index['ci'][1]:.2f}) from acc_norm, "
            f"{index['from_acc']['value']:.2f} from acc. Average: {percent(index['average'], 2)}."
        )
    if scores["composite"] is None:
        said.append("The suite's overall figure is left out, since some of its benchmarks were not run.")
    for name, test in scores["tests"].items():
        if "elo" in test:
            for title, group in {name: test, **test["by"].get("category", {})}.items():
                weighted = percent(group["weighted_acc"])
                said.append(f"{title}: Elo {group['elo']:.0f}, weighted accuracy {weighted}.")
        if test["truncated"]:
            said.append(f"{name}: {test['truncated']} of {test['n']} contexts were cut from the left to fit.")
    return said
