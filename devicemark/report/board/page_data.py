"""All that the page shows. No user's word is ever a key here, as JavaScript gives some a meaning."""

import re
from functools import partial
from itertools import combinations

from devicemark.batteries import named_battery
from devicemark.batteries.order import grouped
from devicemark.core.result import Result
from devicemark.core.wording import listed, words
from devicemark.report.board.cells import cell, figure_cell, pair_of, scores_of
from devicemark.report.board.ranking import Group, across_budgets, cautions
from devicemark.report.board.rows import Row, best_first, devices_of, distinct
from devicemark.report.board.waits import times_caution, times_of, under_limits
from devicemark.report.formats import decimal, signed, whole
from devicemark.report.items import group_of
from devicemark.report.readme import INDEPENDENCE
from devicemark.report.several_runs import sweep_verdict
from devicemark.report.summary import CAUSE_WORDS
from devicemark.stats.sweep import Sweep, sweeps
from devicemark.store import recompute
from devicemark.store.keyed_hashes import keyed
from devicemark.support.data import Json, json_hash, whole_characters
from devicemark.support.errors import counted, some
from devicemark.tasks import title

_MODELS_IN_A_TAB = 3


def page_data(groups: list[Group], item_files: dict[str, str]) -> Json:
    tables = across_budgets(groups)
    ids = distinct([_table_id(table[0]) for table in tables])
    rows = best_first([row for table in tables for group in table for row in group.rows])
    runs = [(row.id, row.run) for row in rows if row.run]
    shown = [{"id": link, **_table(table, item_files)} for link, table in zip(ids, tables, strict=True)]
    for alike in grouped(shown, lambda table: "{title} {subtitle} {models}".format_map(table)).values():
        for table in alike if len(alike) > 1 else ():
            table["models"] += f" (in {table['runs'][0]['id']})"
    return {
        "tables": shown,
        "pairs": [pair for one, other in combinations(runs, 2) if (pair := pair_of(*one, *other))],
        "causes": [{"id": cause, "title": full, "brief": brief} for cause, (full, brief) in CAUSE_WORDS.items()],
        "footer": INDEPENDENCE,
    }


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
        "models": some(list(dict.fromkeys(row.title for row in rows)), _MODELS_IN_A_TAB),
        "partial": deviations,
        "subtitle": f"Partial, and so not ranked: {deviations}" if deviations else size,
        "is_ranked": is_ranked,
        "items": items,
        "credit": first.credit,
        "caution": cautions(rows),
        "blocks": blocks,
        "tests": [{"id": whole_characters(test), "title": title(test)} for test in tests],
        "devices": [
            {"id": key, "title": name, "waits": under_limits(groups, key, tests), "caution": times_caution(rows, key)}
            for key, name in devices_of(rows).items()
        ],
        "runs": [_run(row, tests) | {"items_file": item_files.get(row.id), "block": block_of[row.id]} for row in rows],
        "categories": _categories(rows),
        "trainings": _trainings(rows),
        "sweeps": [_sweep(sweep, rows) for sweep in sweeps([row.run for row in rows if row.run])],
    }


def _block_title(group: Group) -> str:
    return (
        f"With {group.partial}, ranked among themselves"
        if group.partial
        else "By the protocol, which does not limit thinking"
    )


def _run(row: Row, tests: list[str]) -> Json:
    frontier = zip(curve.b, curve.acc, strict=False) if (curve := row.metrics.time_frontier) else ()
    return {
        "id": row.id,
        "title": row.title,
        "detail": row.label(title=False, backend=True),
        "label": row.label(),
        "folder": row.name,
        "deviations": listed(row.run.deviations) if row.run else "",
        **scores_of(row, tests),
        "tokens": cell(row.metrics.median_tokens, whole),
        # Those of a run on a device are among its speeds.
        "seconds": None if row.config.device else cell(row.median_seconds, partial(decimal, places=2)),
        "lost_to_thinking": cell(row.lost_to_thinking),
        "size": cell(row.size_on_disk_mb, whole),
        "speeds": [
            {"device": key, "source": on.source, "decode": cell(on.decode, decimal), "memory": cell(on.memory, whole)}
            | {"times": times_of(row, key)}
            for key, on in row.speeds.items()
        ],
        "frontier": [(budget, share) for budget, share in frontier if budget],
    }


def _categories(rows: list[Row]) -> list[Json]:
    def score(results: list[Result] | None) -> Json | None:
        return cell(round(recompute.accuracy([result.tally for result in results]), 4)) if results else None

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
                {"at": cell(row.config.step, whole), "score": figure_cell(row.metrics.composite), "name": row.title}
                for row in line
            ]
            lines.append({"title": " · ".join(filter(None, (name, settings))), "points": steps})
    return lines


def _sweep(sweep: Sweep, rows: list[Row]) -> Json:
    best = {"text": "best", "value": 0, "note": "", "ci": None}
    budgets = [
        {
            "name": "unlimited" if point.name == "none" else point.name,
            "thinks": point.run.config.thinks,
            "score": cell(point.score, ci=point.ci),
            "difference": best if point is sweep.best else cell(point.from_best.difference, signed, point.from_best.ci),
            "tokens": cell(point.mean_tokens, whole),
            "cut": cell(point.share_cut),
        }
        for point in sweep.points
    ]
    name = next(row.artifact for row in rows if row.run is sweep.best.run)
    return {"title": name, "verdict": sweep_verdict(sweep), "points": budgets}
