"""All that the page shows but the items. No user's word is ever a key here, as JavaScript gives some a meaning."""

from devicemark.batteries import named_battery
from devicemark.core.wording import listed, words
from devicemark.report.board.budgets import sweeps_of
from devicemark.report.board.cells import Cell, decimal_cell, points, share_cell, whole_cell
from devicemark.report.board.columns import briefly, columns_of_replies, columns_of_tests, figure_cell
from devicemark.report.board.devices import devices_of
from devicemark.report.board.entries import Entry, best_first
from devicemark.report.board.naming import distinct
from devicemark.report.board.pairs import pairs_of
from devicemark.report.board.ranking import Group, across_budgets, cautions
from devicemark.report.readme import INDEPENDENCE
from devicemark.stats.causes import CAUSES
from devicemark.store.keyed_hashes import keyed
from devicemark.support.data import Json, json_hash, whole_characters
from devicemark.support.errors import counted


def page_data(groups: list[Group], item_files: dict[str, str]) -> Json:
    tables = across_budgets(groups)
    ids = distinct([_table_id(table[0]) for table in tables])
    return {
        "tables": [{"id": link, **_table(table, item_files)} for link, table in zip(ids, tables, strict=True)],
        "pairs": pairs_of([row for table in tables for group in table for row in group.rows]),
        "causes": [{"id": cause, "title": words, "brief": briefly(cause)} for cause, words in CAUSES.items()],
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
    is_ranked = any(row.rank for row in rows)
    partial = listed(first.conditions.deviations) if first.conditions else ""
    # Unranked runs need no walls between their budgets.
    blocks = [_block_title(group) for group in groups] if is_ranked and any(group.partial for group in groups) else [""]
    block_of = {row.called.id: nth % len(blocks) for nth, group in enumerate(groups) for row in group.rows}
    tests = {name: title for group in groups for name, title in group.tests.items()}
    columns = [*columns_of_tests(rows, tests), *columns_of_replies(rows)]
    return {
        "title": first.title,
        "partial": partial,
        "standing": _standing(first, partial),
        "is_ranked": is_ranked,
        "items": rows[0].n,
        "credit": first.credit,
        "caution": cautions(rows),
        "blocks": blocks,
        "tests": _choices({whole_characters(name): title for name, title in tests.items()}),
        "devices": _choices(devices_of([speed for row in rows for speed in row.speeds])),
        "columns": columns,
        "runs": [_run(row, item_files) | {"block": block_of[row.called.id]} for row in rows],
        "categories": _categories(rows),
        "sweeps": sweeps_of(rows),
    }


def _standing(group: Group, partial: str) -> str:
    if partial:
        return f"Partial, and so not ranked: {partial}"
    return counted(group.rows[0].n, "item") if group.rows[0].n else "Measured elsewhere"


def _block_title(group: Group) -> str:
    return f"With {group.partial}, ranked among themselves" if group.partial else "By the protocol, with no budget"


def _choices(titles: dict[str, str]) -> list[Json]:
    return [{"id": key, "title": title} for key, title in titles.items()]


def _run(row: Entry, item_files: dict[str, str]) -> Json:
    called = row.called
    return {
        "id": called.id,
        "title": called.title,
        "detail": called.detail,
        "label": called.label,
        "folder": row.name,
        "deviations": listed(row.run.deviations) if row.run else "",
        "items_file": item_files.get(called.id),
        "rank": row.shown_rank,
        "score": figure_cell(row.composite),
        "answered": share_cell(row.answered),
        "size": whole_cell(row.size_on_disk_mb),
        "speeds": [
            {
                "device": speed.key,
                "source": speed.source,
                "decode": decimal_cell(speed.decode, 1),
                "memory": whole_cell(speed.memory),
            }
            for speed in row.speeds
        ],
        "frontier": row.frontier,
        "losses": [
            Cell(str(loss.items), loss.points, points(loss.points)) if loss.items else None
            for loss in row.losses.values()
        ],
    }


def _categories(rows: list[Entry]) -> list[Json]:
    sizes = {name: items for row in rows for name, (_, items) in row.categories.items()}
    return [
        {
            "title": name,
            "items": sizes[name],
            "cells": [share_cell(row.categories[name][0]) if name in row.categories else None for row in rows],
        }
        for name in sorted(sizes)
    ]
