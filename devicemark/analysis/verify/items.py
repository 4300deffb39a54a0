"""The rows of a chat battery ask what the battery asks."""

from pathlib import Path

from devicemark.analysis.verify.report import Report
from devicemark.batteries import load_battery
from devicemark.batteries.battery import items_hash
from devicemark.folder.reader import RunFolder, has_text, is_ours
from devicemark.folder.rows import item_fields, item_of
from devicemark.records import Item, ItemId, label, row_id
from devicemark.support.data import Json, text_hash

_TEXT = ("prompt", "gold", "kwargs")


def check_items(run: RunFolder, report: Report, data_dir: Path | None, file: str | None) -> dict[ItemId, Item]:
    """Returns the items as the battery has them, or failing that as the folder does."""
    limit = run.setup["limit"] if is_ours(run) else None
    battery = report.find_battery(run, file, lambda name, seed: load_battery(name, data_dir, seed).limited(limit))
    if battery is None:
        if not (is_ours(run) and all("prompt" in row for row in run.items)):
            return {}
        stated = [item_of(row) for row in run.items]
        if items_hash(stated) != run.setup["items_sha256"]:
            report.problems.append("the items are not those whose hash setup.json records")
        return {item.id: item for item in stated}
    items = {item.id: item for item in battery.items}
    report.check_keys(run, list(items))
    report.check_description(run, battery.describe())
    required = (_TEXT if is_ours(run) else _TEXT[:2]) if has_text(run) else ()
    for row in run.items:
        if item := items.get(row_id(row)):
            report.problems += [
                f"{label(item.id)}: its {name} is not the battery's" for name in _differing(row, item, required)
            ]
    report.checked.append("each prompt and gold is the battery's" if has_text(run) else "each prompt's hash")
    return items


def _differing(row: Json, item: Item, required: tuple[str, ...]) -> list[str]:
    expected = item_fields(item) | {"prompt_sha256": text_hash(item.prompt)}
    stated = row | ({"gold": str(row["gold"])} if row.get("gold") is not None else {})
    names = [name for name in expected if name in row or name in required]
    differing = [name for name in names if stated.get(name) != expected[name]]
    if not row.keys() & {"prompt", "prompt_sha256"}:
        differing.append("prompt")
    if tuple(rule["id"] for rule in row.get("rules") or ()) != item.instruction_ids:
        differing.append("list of instructions")
    return list(dict.fromkeys(differing))
