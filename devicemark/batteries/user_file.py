"""A battery from a user's own file."""

from dataclasses import replace
from pathlib import Path

from devicemark.batteries.battery import Battery, items_hash
from devicemark.records import ItemId, label
from devicemark.support.errors import DevicemarkError
from devicemark.support.fields import Fields
from devicemark.support.files import read_rows
from devicemark.tasks import TASKS, spellings
from devicemark.tasks.item import Item


def read_battery(path: Path) -> Battery:
    items: dict[ItemId, Item] = {}
    for place, row in read_rows(path):
        item = read_item(Fields(place, row))
        if item.id in items:
            raise DevicemarkError(f"{place}: {label(item.id)} is repeated. Give each item its own key.")
        items[item.id] = item
    if not items:
        raise DevicemarkError(f"{path} holds no items. Write one JSON object a line, with test, key and prompt.")
    ordered = sorted(items.values(), key=lambda item: list(TASKS).index(item.test))
    return Battery(path.name, f"file-{items_hash(ordered)[:12]}", f"{path.name} (a user's file)", ordered)


def read_item(fields: Fields) -> Item:
    test, key, prompt = fields.one_of("test", spellings()), fields.key(), fields.text("prompt")
    group = next((value for name in ("group", "category", "subject") if isinstance(value := fields.get(name), str)), "")
    system = fields.optional_text("system") or ""
    return replace(TASKS[test].read(fields, test, key, prompt, group), system=system if system.strip() else None)
