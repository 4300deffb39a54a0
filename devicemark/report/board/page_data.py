"""All that the page shows. No user's word is ever a key here, as JavaScript gives some a meaning."""

import re
from collections.abc import Callable
from functools import partial
from itertools import combinations
from urllib.parse import quote

import numpy as np

from devicemark.batteries import named_battery
from devicemark.batteries.order import grouped
from devicemark.core.metrics import Figure
from devicemark.core.result import Pick, Result
from devicemark.core.wording import listed, words
from devicemark.report.board.ranking import Group, across_budgets, cautions
from devicemark.report.board.rows import Row, best_first, devices_of, distinct
from devicemark.report.comparison import prompting_differences, stopping_caution, verdict
from devicemark.report.formats import decimal, points, signed, span, whole
from devicemark.report.items import asked_text, group_of
from devicemark.report.readme import INDEPENDENCE
from devicemark.report.several_runs import sweep_verdict
from devicemark.report.summary import CAUSE_WORDS
from devicemark.stats.compare import Comparison
from devicemark.stats.difference import Difference
from devicemark.stats.sweep import Sweep, sweeps
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.keyed_hashes import keyed
from devicemark.support.data import Json, json_hash, whole_characters
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.shell import pasteable
from devicemark.tasks import title
from devicemark.tasks.ifeval import IfevalVerdict

_SMALLEST_P = 1e-6


def page_data(groups: list[Group], item_files: dict[str, str]) -> Json:
    tables = across_budgets(groups)
    ids = distinct([_table_id(table[0]) for table in tables])
    rows = best_first([row for table in tables for group in table for row in group.rows])
    runs = [(row.id, row.run) for row in rows if row.run]
    return {
        "tables": [{"id": link, **_table(table, item_files)} for link, table in zip(ids, tables, strict=True)],
        "pairs": [pair for one, other in combinations(runs, 2) if (pair := _pair(*one, *other))],
        "causes": [{"id": cause, "title": full, "brief": brief} for cause, (full, brief) in CAUSE_WORDS.items()],
        "footer": INDEPENDENCE,
    }


def _cell(value: float | None, write: Callable[[float], str] = points, ci: list[float] | None = None) -> Json | None:
    """The page rounds nothing itself: it shows the text, and sorts and draws by the value."""
    return None if value is None else {"text": write(value), "value": value, "note": span(ci or [], write), "ci": ci}


def _figure_cell(figure: Figure | None) -> Json | None:
    return _cell(figure.value, ci=figure.ci) if figure else None


def _table_id(group: Group) -> str:
    """From what its runs have in common, so that a link outlives a rebuild."""
    if (conditions := group.conditions) is None:
        return "published"
    rules = [*map(words, conditions.deviations), *filter(None, [conditions.own_cap])]
    digest = json_hash([conditions.battery, rules, sorted(conditions.prompts.items())])
    return (digest if named_battery(conditions.battery)[0] else keyed(digest))[:8]


def _table(groups: list[Group], item_files: dict[str, str]) -> Json:
    first, rows = groups[0], best_first([row for group in groups for row in group.rows])
    is_ranked, items = any(row.rank for row in rows), rows[0].n
    deviations = listed(first.conditions.deviations) if first.conditions else ""
    size = counted(items, "item") if items else "Measured elsewhere"
    # Unranked runs are not divided by budget.
    blocks = list(map(_block_title, groups)) if is_ranked and any(group.partial for group in groups) else [""]
    block_of = {row.id: nth % len(blocks) for nth, group in enumerate(groups) for row in group.rows}
    tests = list(dict.fromkeys(test for group in groups for row in group.rows for test in row.tests))
    return {
        "title": first.title,
        "partial": deviations,
        "subtitle": f"Partial, and so not ranked: {deviations}" if deviations else size,
        "is_ranked": is_ranked,
        "items": items,
        "credit": first.credit,
        "caution": cautions(rows),
        "blocks": blocks,
        "tests": [{"id": whole_characters(test), "title": title(test)} for test in tests],
        "devices": [{"id": key, "title": device} for key, device in devices_of(rows).items()],
        "columns": _columns(rows, tests),
        "runs": [_run(row) | {"items_file": item_files.get(row.id), "block": block_of[row.id]} for row in rows],
        "categories": _categories(rows),
        "trainings": _trainings(rows),
        "sweeps": [_sweep(sweep, rows) for sweep in sweeps([row.run for row in rows if row.run])],
    }


def _block_title(group: Group) -> str:
    return f"With {group.partial}, ranked among themselves" if group.partial else "By the protocol, with no budget"


def _columns(rows: list[Row], tests: list[str]) -> list[Json]:
    """In a `rising` column, less is better."""
    scores = [
        (f"test {whole_characters(t)}", title(t), [_figure_cell(row.tests.get(t)) for row in rows]) for t in tests
    ]
    costs = [
        ("tokens", "Median tokens", [_cell(row.metrics.median_tokens, whole) for row in rows]),
        ("seconds", "Median seconds", [_cell(row.median_seconds, partial(decimal, places=2)) for row in rows]),
        ("thinking", "Lost to thinking, %", [_cell(row.lost_to_thinking) for row in rows]),
    ]
    return [
        {"id": key, "title": name, "cells": cells, "rising": nth >= len(scores)}
        for nth, (key, name, cells) in enumerate(scores + costs)
    ]


def _run(row: Row) -> Json:
    frontier = zip(curve.b, curve.acc, strict=False) if (curve := row.metrics.time_frontier) else ()
    return {
        "id": row.id,
        "title": row.title,
        "detail": row.label(title=False, backend=True),
        "label": row.label(),
        "folder": row.name,
        "deviations": listed(row.run.deviations) if row.run else "",
        "rank": row.rank_text,
        "score": _figure_cell(row.metrics.composite),
        "answered": _cell(row.metrics.answered_pct),
        "size": _cell(row.size_on_disk_mb, whole),
        "speeds": [
            {"device": key, "source": on.source, "decode": _cell(on.decode, decimal), "memory": _cell(on.memory, whole)}
            for key, on in row.speeds.items()
        ],
        "frontier": [(budget, share) for budget, share in frontier if budget],
        "losses": [
            {"text": str(one.items), "value": one.points, "note": points(one.points), "ci": None} if one.items else None
            for one in row.losses.values()
        ],
    }


def _categories(rows: list[Row]) -> list[Json]:
    def score(results: list[Result] | None) -> Json | None:
        return _cell(round(recompute.accuracy([result.tally for result in results]), 4)) if results else None

    runs = [grouped(row.run.item_results if row.run else [], _category) for row in rows]
    sizes = {name: len(results) for run in runs for name, results in run.items()}
    return [
        {"title": name, "items": sizes[name], "cells": [score(run.get(name)) for run in runs]} for name in sorted(sizes)
    ]


def _category(result: Result) -> str:
    return f"{title(result.test)}: {group_of(result).replace('_', ' ') or 'all'}"


def _trainings(rows: list[Row]) -> list[Json]:
    """Runs with a step and the same settings make one line. Where steps repeat, their names tell them apart."""
    lines = []
    stepped = sorted(
        (row for row in rows if row.config.step is not None and row.metrics.composite),
        key=lambda row: row.config.step or 0,
    )
    for settings, alike in grouped(stepped, lambda row: row.label(title=False)).items():
        is_one_line = len({row.config.step for row in alike}) == len(alike)
        by_name = {"": alike} if is_one_line else grouped(alike, lambda row: re.sub(r"[-_ ]?\d+$", "", row.title))
        for name, line in by_name.items():
            steps = [
                {"at": _cell(row.config.step, whole), "score": _figure_cell(row.metrics.composite), "name": row.title}
                for row in line
            ]
            lines.append({"title": " · ".join(filter(None, (name, settings))), "points": steps})
    return lines


def _sweep(sweep: Sweep, rows: list[Row]) -> Json:
    best = {"text": "best", "value": 0, "note": "", "ci": None}
    budgets = [
        {
            "name": point.name,
            "thinks": point.run.config.thinks,
            "score": _cell(point.score, ci=point.ci),
            "difference": best
            if point is sweep.best
            else _cell(point.from_best.difference, signed, point.from_best.ci),
            "tokens": _cell(point.mean_tokens, whole),
            "cut": _cell(point.share_cut),
        }
        for point in sweep.points
    ]
    name = next(row.artifact for row in rows if row.run is sweep.best.run)
    return {"title": name, "verdict": sweep_verdict(sweep), "points": budgets}


def _pair(a_id: str, a: RunFolder, b_id: str, b: RunFolder) -> Json | None:
    """`compare`'s result, which the page only looks up. A is the run with the higher composite."""
    try:
        comparison = Comparison(a, b)
    except DevicemarkError:
        # They were not asked the same things.
        return None
    composite = comparison.composite
    return {
        "a": a_id,
        "b": b_id,
        "items": comparison.n,
        "overall": composite and _difference("Composite", composite),
        "tests": [_difference(title(name), test) for name, test in comparison.tests.items()],
        "verdict": verdict(composite) if composite else "These runs have no composite: see each test.",
        "is_clear": composite is not None and composite.is_clear,
        "cautions": prompting_differences(a, b) + stopping_caution(comparison),
        "command": pasteable(["devicemark", "compare", a.name, b.name]),
    }


def _difference(name: str, one: Difference) -> Json:
    return {
        "title": name,
        "a": points(one.a),
        "b": points(one.b),
        "difference": _cell(one.difference, signed, one.ci),
        "only_a": len(one.only_a),
        "only_b": len(one.only_b),
        "p": "-" if one.mcnemar_p is None else _p_text(one.mcnemar_p),
        "is_clear": one.is_clear,
    }


def _p_text(p: float) -> str:
    return f"< {_SMALLEST_P:f}" if p < _SMALLEST_P else np.format_float_positional(p, 2, fractional=False, trim="-")


def items_of(run: RunFolder) -> list[Json]:
    return [_item(result, run.line(result), run.config.system) for result in run.results]


def _item(result: Result, line: Json, system: str | None) -> Json:
    test, context = whole_characters(result.test), line.get("ctx")
    # A likelihood question has one context, or one for each option.
    contexts = context if isinstance(context, list) else [context]
    fields = {
        "id": f"{quote(test, safe='')}/{whole_characters(result.key)}" + (f"/{result.sample}" if result.sample else ""),
        "test": test,
        "key": result.key,
        "correct": result.correct,
        "cause": result.cause,
        "facts": " · ".join(_facts(result, line)),
        "system": result.system or system,
        "prompt": asked_text(result) or (None if context is None else "\n".join(map(str, contexts))),
        "thinking": result.thinking,
        "answer": result.answer,
        "options": _options(result, line),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _facts(result: Result, line: Json) -> list[str]:
    named = {"sample": "sample", "read as": "parsed", "gold": "gold", "check:": "check", "because": "reason"}
    facts = [f"{words} {line[name]}" for words, name in named.items() if line.get(name) is not None]
    if line.get("missing"):
        facts.append("no reply was given")
    if result.generated_tokens is not None:
        facts.append(f"{result.generated_tokens:,} tokens")
    if result.thinking_tokens:
        facts.append(f"{result.thinking_tokens:,} of thought")
    if result.thought_cut:
        facts.append("thought cut at the budget")
    if result.capped:
        facts.append("capped")
    if result.seconds is not None:
        facts.append(f"{result.seconds:,.2f} s")
    if isinstance(result.verdict, IfevalVerdict):
        facts += (f"{'✓' if rule.strict else '✗'} {rule.id}" for rule in result.verdict.rules)
    return facts


def _options(result: Result, line: Json) -> str | None:
    if not isinstance(result.verdict, Pick):
        return None
    endings = line.get("endings")
    texts = dict(enumerate(endings)) if isinstance(endings, list) else {}
    return "\n".join(
        f"{'gold' if nth == result.verdict.label else '':4} {likelihood:8.2f} {texts.get(nth, '')}"
        for nth, likelihood in enumerate(result.verdict.loglikelihoods)
    )
