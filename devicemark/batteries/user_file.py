"""A battery from a user's own file."""

from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

from devicemark.batteries.battery import Battery, items_hash
from devicemark.batteries.published import ifeval_item
from devicemark.checks.ifeval_arguments import instruction_problem
from devicemark.records import TESTS, Item, ItemId, label
from devicemark.support.errors import DevicemarkError
from devicemark.support.fields import Fields
from devicemark.support.files import read_rows


def read_battery(path: Path) -> Battery:
    items: dict[ItemId, Item] = {}
    for place, row in read_rows(path):
        item = read_item(Fields(place, row))
        if item.id in items:
            raise DevicemarkError(f"{place}: {label(item.id)} is repeated. Give each item its own key.")
        items[item.id] = item
    if not items:
        raise DevicemarkError(f"{path} holds no items. Write one JSON object a line, with test, key and prompt.")
    ordered = sorted(items.values(), key=lambda item: TESTS.index(item.test))
    return Battery(path.name, f"file-{items_hash(ordered)[:12]}", f"{path.name} (a user's file)", ordered)


def read_item(fields: Fields) -> Item:
    test, key, prompt = fields.test(), fields.key(), fields.text("prompt")
    group = next((value for name in ("group", "category", "subject") if isinstance(value := fields.get(name), str)), "")
    if test == "ifeval":
        item = _read_ifeval(fields, key, prompt)
        return replace(item, group=group or item.group)
    gold = fields.text("gold").strip()
    if test == "math":
        return Item(test, key, prompt, group, gold)
    n_options = fields.optional_count("n_options")
    if n_options is None or not 2 <= n_options <= len(ascii_uppercase):
        raise fields.error("`n_options` must be the number of options, from 2 to 26. Add or correct it.")
    if gold.upper() not in list(ascii_uppercase[:n_options]):
        raise fields.error(f"`gold` is {gold[:40]!r}. Write a letter from A to {ascii_uppercase[n_options - 1]}.")
    return Item(test, key, prompt, group, gold.upper(), n_options)


def _read_ifeval(fields: Fields, key: str, prompt: str) -> Item:
    ids = [name.strip() for name in fields.list_of("instruction_id_list", str, "instruction ids")]
    kwargs = fields.list_of("kwargs", dict, "objects, one for each instruction")
    if len(ids) != len(kwargs):
        raise fields.error(f"{len(ids)} instructions but {len(kwargs)} `kwargs`. Give one object for each.")
    # Data frames turn whole numbers into floats, which the checkers cannot index with.
    kwargs = [
        {name: int(value) if isinstance(value, float) and value.is_integer() else value for name, value in row.items()}
        for row in kwargs
    ]
    item = ifeval_item({"key": key, "prompt": prompt, "instruction_id_list": ids, "kwargs": kwargs})
    for instruction, arguments in zip(item.instruction_ids, item.kwargs, strict=True):
        if problem := instruction_problem(instruction, arguments, key):
            raise fields.error(problem)
    return item
