"""The rows of a chat battery ask what the battery asks."""

from pathlib import Path

from devicemark.batteries import load_battery
from devicemark.batteries.battery import items_hash
from devicemark.core.item import FLOORS, Item, ItemId, label
from devicemark.core.result import Result
from devicemark.store.folder import RunFolder
from devicemark.store.items import asked_hash, prompt_hash
from devicemark.support.data import text_hash
from devicemark.verifier.report import Report


def check_items(run: RunFolder, report: Report, data_dir: Path | None, file: str | None) -> dict[ItemId, Item]:
    """Returns the items as the battery has them, or failing that as the folder does."""
    limit = run.config.limit
    battery = report.find_battery(run, file, lambda name, seed: load_battery(name, data_dir, seed).limited(limit))
    if battery is None:
        if run.is_foreign or any(row.prompt is None for row in run.results):
            return {}
        stated = [run.item(row) for row in run.results]
        if items_hash(stated) != run.config.items_sha256:
            report.problems.append("the items are not those whose hash setup.json records")
        return {item.id: item for item in stated}
    items = {item.id: item for item in battery.items}
    report.check_keys(run, list(items))
    report.check_description(run, battery.describe())
    for row in run.results:
        if item := items.get(row.id):
            report.problems += [
                f"{label(row.id)}: its {name} is not the battery's" for name in _differing(run, row, item)
            ]
    report.checked.append("each prompt and gold is the battery's" if run.has_text else "each item's other fields")
    return items


def _differing(run: RunFolder, row: Result, item: Item) -> list[str]:
    expected, stated = item.as_json(), run.line(row) | {"key": row.key}
    if run.is_foreign:
        stated = {name: value for name, value in stated.items() if value is not None}
    if stated.get("gold") is not None:
        stated["gold"] = str(stated["gold"])
    # A copy without text keeps only some fields, and the replica never had them all.
    required = () if not run.has_text else ("prompt", "gold") if run.is_foreign else tuple(expected)
    differing = [
        name for name in expected if (name in stated or name in required) and stated.get(name) != expected[name]
    ]
    differing += [name for name in ("locale", "bare", *FLOORS) if stated.get(name) and name not in expected]
    system = row.system_sha256 if row.system is None else text_hash(row.system)
    if run.has_own_battery and run.config.hash_key and not run.has_text:
        differing += ["system"] * (bool(system) != bool(item.system))
    elif system != (item.system and text_hash(item.system)):
        differing.append("system")
    elif prompt_hash(row) != asked_hash(item.prompt, item.system):
        differing.append("prompt")
    if not differing and type(item).from_json(stated | expected) != item:
        differing.append("list of instructions")
    return list(dict.fromkeys(differing))
