"""Which battery a user's options name."""

from pathlib import Path

from devicemark.batteries import LIKELIHOOD_BATTERIES, load_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.inputs.tables import is_json
from devicemark.options import BatteryOptions
from devicemark.support.data import Json
from devicemark.support.files import read_rows
from devicemark.support.reporter import Reporter
from devicemark.tasks.item import Item


def chat_battery(options: BatteryOptions) -> Battery:
    return load_battery(options.battery, data_folder(options.data_dir), options.battery_seed).limited(options.limit)


def prompts(options: BatteryOptions, reporter: Reporter, system: str | None = None) -> list[Json]:
    """What to ask a model elsewhere. `system` is for the items that have none of their own."""
    battery = chat_battery(options)
    for warning in battery.warnings:
        reporter.say(warning)
    return [_to_ask(item, item.system or system) for item in battery.items]


def _to_ask(item: Item, system: str | None) -> Json:
    return {"test": item.test, "key": item.key, "prompt": item.prompt} | ({"system": system} if system else {})


def is_likelihood(battery: str) -> bool:
    path = Path(battery).expanduser()
    if battery in LIKELIHOOD_BATTERIES or not (path.is_file() and is_json(path)):
        return battery in LIKELIHOOD_BATTERIES
    names = {name.strip().lower() for name in next(read_rows(path), ("", {}))[1]}
    return bool(names & {"ctx", "endings"}) and "prompt" not in names
