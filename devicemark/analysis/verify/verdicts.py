"""Each verdict follows from its answer, but for the known ways in which the replica scores otherwise."""

import re
from pathlib import Path
from string import ascii_uppercase

from devicemark.analysis.verify.report import Report
from devicemark.checks.boxes import last_box
from devicemark.checks.letters import read_letter
from devicemark.folder import recompute
from devicemark.folder.reader import RunFolder, is_ours
from devicemark.records import Item, ItemId, label, row_id
from devicemark.support.data import Json
from devicemark.tasks.scorer import Scorer


def check_verdicts(run: RunFolder, report: Report, items: dict[ItemId, Item], data_dir: Path | None) -> None:
    with Scorer(list(items.values()), data_dir) as scorer:
        for row in (row for row in run.items if row_id(row) in items):
            item = items[row_id(row)]
            ours = scorer.verdict(item, row.get("answer") or "")
            fields = ["correct", "answered", "ifeval"]
            if is_ours(run):
                fields += ["parsed", "parsed_how"]
            elif item.test == "mmlu_pro":
                fields.append("parsed")
            differing = [name for name in fields if ours.get(name) != row.get(name)]
            if not differing:
                continue
            name = differing[0]
            said = f"{label(item.id)}: `{name}` is {row.get(name)!s:.140}, but its answer gives {ours.get(name)!s:.140}"
            if ours.get("timed_out") and not ours["correct"]:
                report.gap("some verdicts", f"{label(item.id)}, whose check timed out here")
            elif row.get("timed_out") and _claims_no_more(row, ours | {"test": item.test}):
                report.notes.append(f"{said} (the run's own check timed out)")
            elif not is_ours(run) and (why := _known_difference(item, row, ours, differing, scorer)):
                report.notes.append(f"{said} ({why})")
            else:
                report.problems.append(said)
    report.checked.append("each verdict follows from its answer")


def _claims_no_more(row: Json, ours: Json) -> bool:
    return all(claimed <= due for claimed, due in zip(recompute.tally(row), recompute.tally(ours), strict=True))


def _known_difference(item: Item, row: Json, ours: Json, differing: list[str], scorer: Scorer) -> str | None:
    answer = row.get("answer") or ""
    if item.test == "ifeval":
        return (
            "the reference calls a capped reply unanswered" if differing == ["answered"] and row.get("capped") else None
        )
    if item.test == "math":
        guarded = differing == ["correct"] and row["correct"] == scorer.right_without_guards(item, answer)
        return "the reference gives a box to math-verify as it stands" if guarded else None
    listed = read_letter(answer, item.n_options, first_of_a_list=True)[0]
    if listed and not ours["parsed"] and (row["parsed"], row["correct"]) == (listed, listed == item.gold):
        return "the reference reads a list of the options as a choice of the first"
    if row["correct"]:
        return None
    if row["parsed"] in list(ascii_uppercase[item.n_options :]) and ours["parsed"] is None:
        return "the reference reads a letter beyond the options"
    if row["parsed"] is None and not re.fullmatch("[A-Z]", last_box(answer) or ""):
        return "the reference reads fewer decorations of a letter"
    return None
