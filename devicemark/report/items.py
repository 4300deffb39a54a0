"""A run's items, to be read: those that failed, with their causes, and the score of each group."""

import textwrap
from dataclasses import dataclass

from devicemark.batteries.sampling import grouped
from devicemark.core.item import label
from devicemark.core.result import Pick, Result, SuiteVerdict
from devicemark.inputs.fields import plain_name
from devicemark.report.formats import percent, span
from devicemark.report.markdown import Table, one_line
from devicemark.stats.causes import CAUSES
from devicemark.stats.pairing import pair
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some
from devicemark.tasks import title
from devicemark.tasks.ifeval import IfevalVerdict

_CHARS_SHOWN = 600


@dataclass(frozen=True)
class Filters:
    """An item must match one value of each filter that has any."""

    cause: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    key: tuple[str, ...] = ()


def group_of(result: Result) -> str:
    facets = result.verdict.facets if isinstance(result.verdict, SuiteVerdict) else {}
    return result.group or facets.get("topic") or next(reversed(facets.values()), "")


def chosen_items(runs: list[RunFolder], filters: Filters) -> list[tuple[Result, ...]]:
    """Each has one result for each run. An item is chosen if it failed in any of them, or is asked for by key."""
    items: list[tuple[Result, ...]] = [*pair(*runs)] if len(runs) == 2 else [(one,) for one in runs[0].results]
    everything = [result for item in items for result in item]
    for name, wanted in vars(filters).items():
        fold = str.strip if name == "key" else plain_name
        known = CAUSES if name == "cause" else [value for one in everything for value in _values(one, name) if value]
        if unknown := set(map(fold, wanted)) - set(map(fold, known)):
            offered = f"Use one of: {some(list(dict.fromkeys(known)), 20)}" if known else "Leave it out"
            raise DevicemarkError(f"No item has the {name} {some(sorted(unknown))}. {offered}.")
        if asked := set(map(fold, wanted)):
            items = [
                item for item in items if any(fold(value) in asked for one in item for value in _values(one, name))
            ]
    return [item for item in items if filters.key or not all(result.correct for result in item)]


def _values(result: Result, name: str) -> list[str]:
    if name == "test":
        return [result.test, title(result.test)]
    return [group_of(result) if name == "group" else getattr(result, name) or ""]


def group_scores(run: RunFolder) -> list[Json]:
    scores = []
    for test, results in grouped(run.results, lambda result: result.test).items():
        for group, members in sorted(grouped(results, group_of).items()):
            share, n = recompute.accuracy([result.tally for result in members]), len(members)
            scores.append(
                {"test": test, "group": group, "n": n, "acc": round(share, 4), "ci": recompute.wilson(share, n)}
            )
    return scores if any(score["group"] for score in scores) else []


def group_table(run: RunFolder) -> Table:
    rows = [
        [f"{title(one['test'])}: {one['group'] or 'no group'}", str(one["n"]), percent(one["acc"]), span(one["ci"])]
        for one in group_scores(run)
    ]
    return [["group", "items", "score", "95% interval"], *rows] if rows else []


def item_json(runs: list[RunFolder], item: tuple[Result, ...]) -> Json:
    first, line = item[0], runs[0].line(item[0])
    asked = {"test": first.test, "key": first.key, "group": group_of(first), "system": first.system}
    asked |= {"prompt": line.get("prompt", line.get("ctx")), "gold": line.get("gold"), "check": first.check}
    if isinstance(first.verdict, Pick):
        asked["gold"] = _option(line, first.verdict.label)
    return asked | {"replies": [_reply_json(run, result) for run, result in zip(runs, item, strict=True)]}


def _reply_json(run: RunFolder, result: Result) -> Json:
    line, verdict = run.line(result), result.verdict
    answer = _option(line, recompute.pick(line, verdict.metric)) if isinstance(verdict, Pick) else result.answer
    broken = [rule.id for rule in verdict.rules if not rule.strict] if isinstance(verdict, IfevalVerdict) else []
    fields = {"run": run.name, "correct": result.correct, "cause": result.cause, "broken_instructions": broken}
    return fields | {"parsed": line.get("parsed"), "thinking": result.thinking, "answer": answer}


def _option(line: Json, index: int) -> str:
    return str(dict(enumerate(line.get("endings") or ())).get(index, f"option {index + 1}"))


def item_text(item: Json, in_full: bool) -> list[str]:
    """The heading first. Text is indented under its label, so a reply cannot pass for another line."""
    lines = [label((item["test"], item["key"])) + (f" ({item['group']})" if item["group"] else "")]
    fields = [(name, item[name]) for name in ("system", "prompt")]
    fields.append((f"gold, by {item['check']}" if item["check"] else "gold", item["gold"]))
    for side, reply in zip("AB", item["replies"], strict=False):
        who = f"{side} " if len(item["replies"]) > 1 else ""
        # Where there is no answer, the thought is all that there is to read.
        fields.append((f"{who}thinking", reply["thinking"] or None if in_full or not reply["answer"] else None))
        fields += [(f"{who}answer", reply["answer"]), (f"{who}read as", reply["parsed"])]
        outcome = "right" if reply["correct"] else reply["cause"] or "wrong"
        broken = ", ".join(reply["broken_instructions"])
        fields.append((f"{who}{'verdict' if reply['correct'] else 'cause'}", f"{outcome} {broken}".strip()))
    for name, value in fields:
        if value is not None:
            text = "\n".join(map(one_line, _shortened(str(value), in_full).splitlines())) or "(empty)"
            lines.append(f"  {name}: {textwrap.indent(text, '      ').lstrip()}")
    return [one_line(lines[0]), *lines[1:]]


def _shortened(text: str, in_full: bool) -> str:
    """An answer is usually at the end, so both ends are kept."""
    if in_full or len(text) <= _CHARS_SHOWN * 1.2:
        return text
    return f"{text[: _CHARS_SHOWN // 2]} [{len(text) - _CHARS_SHOWN:,} more characters] {text[-_CHARS_SHOWN // 2 :]}"
