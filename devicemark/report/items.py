"""A run's items, to be read: those that failed, with their causes, and the score of each group."""

import json
import textwrap
from dataclasses import dataclass

from devicemark.batteries.order import grouped
from devicemark.core.item import label
from devicemark.core.messages import Tools, transcript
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
    items: list[tuple[Result, ...]] = [*pair(*runs)] if len(runs) == 2 else [(one,) for one in runs[0].item_results]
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
    return [group_of(result)] if name == "group" else [getattr(one, name) or "" for one in result.samples]


def group_scores(run: RunFolder) -> list[Json]:
    scores = []
    for test, results in grouped(run.item_results, lambda result: result.test).items():
        for group, members in sorted(grouped(results, group_of).items()):
            share, n = recompute.accuracy([result.tally for result in members]), len(members)
            ci = recompute.wilson(
                share, recompute.effective_n([[one.tally for one in item.samples] for item in members])
            )
            scores.append({"test": test, "group": group, "n": n, "acc": round(share, 4), "ci": ci})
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
    asked |= {name: line[name] for name in ("messages", "tools", "other_golds") if name in line}
    sides = zip("AB", runs, item, strict=False)
    replies = [{"side": side} | _reply_json(run, one) for side, run, result in sides for one in result.samples]
    return asked | {"replies": replies}


def asked_text(result: Result) -> str | None:
    """The prompt or the whole conversation, and then any tools."""
    text = transcript(result.messages) if result.messages else result.prompt
    return f"{text}\n\nTools:\n{_tools_text(result.tools, True)}" if result.tools else text


def _tools_text(tools: Tools, in_full: bool) -> str:
    functions = [tool["function"] for tool in tools]
    if in_full:
        return "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    return ", ".join(f"{one['name']}({', '.join(one['parameters'].get('properties') or ())})" for one in functions)


def _reply_json(run: RunFolder, result: Result) -> Json:
    line, verdict = run.line(result), result.verdict
    answer = _option(line, recompute.pick(line, verdict.metric)) if isinstance(verdict, Pick) else result.answer
    broken = [rule.id for rule in verdict.rules if not rule.strict] if isinstance(verdict, IfevalVerdict) else []
    fields = {"run": run.name, "correct": result.correct, "cause": result.cause, "broken_instructions": broken}
    fields |= {name: line[name] for name in ("sample", "reason") if line.get(name) is not None}
    return fields | {"parsed": line.get("parsed"), "thinking": result.thinking, "answer": answer}


def _option(line: Json, index: int) -> str:
    return str(dict(enumerate(line.get("endings") or ())).get(index, f"option {index + 1}"))


def item_text(item: Json, in_full: bool) -> list[str]:
    """The heading first. Text is indented under its label, so a reply cannot pass for another line."""
    lines = [label((item["test"], item["key"])) + (f" ({item['group']})" if item["group"] else "")]
    fields = [("system", item["system"]), ("tools", _tools_text(item["tools"], in_full) if "tools" in item else None)]
    fields.append(("messages", transcript(item["messages"])) if "messages" in item else ("prompt", item["prompt"]))
    fields.append((f"gold, by {item['check']}" if item["check"] else "gold", item["gold"]))
    fields += [("or", gold) for gold in item.get("other_golds", ())]
    has_sides = item["replies"][-1]["side"] == "B"
    for reply in item["replies"]:
        who = f"{reply['side']} " * has_sides + f"sample {reply.get('sample')} " * ("sample" in reply)
        if reply["correct"] and "sample" in reply and not in_full:
            fields.append((f"{who}verdict", "right"))
            continue
        # Where there is no answer, the thought is all that there is to read.
        fields.append((f"{who}thinking", reply["thinking"] or None if in_full or not reply["answer"] else None))
        fields += [(f"{who}answer", reply["answer"]), (f"{who}read as", reply["parsed"])]
        outcome = "right" if reply["correct"] else reply["cause"] or "wrong"
        broken = ", ".join(reply["broken_instructions"])
        fields.append((f"{who}{'verdict' if reply['correct'] else 'cause'}", f"{outcome} {broken}".strip()))
        fields.append((f"{who}reason", reply.get("reason")))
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
