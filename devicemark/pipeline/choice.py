"""Which battery a user's options name."""

from pathlib import Path

from devicemark.batteries import LIKELIHOOD_BATTERIES, load_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.options import BatteryOptions
from devicemark.support.data import Json
from devicemark.support.files import read_rows
from devicemark.support.reporter import Reporter


def chat_battery(options: BatteryOptions) -> Battery:
    return load_battery(options.battery, data_folder(options.data_dir), options.battery_seed).limited(options.limit)


def prompts(options: BatteryOptions, reporter: Reporter) -> list[Json]:
    """What to ask a model elsewhere: `test`, `key`, `prompt`, and `system` where the item has one."""
    battery = chat_battery(options)
    for warning in battery.warnings:
        reporter.say(warning)
    asked = ("test", "key", "prompt", "system")
    return [{name: value for name, value in item.stated_fields().items() if name in asked} for item in battery.items]


def is_likelihood(battery: str) -> bool:
    path = Path(battery).expanduser()
    if battery in LIKELIHOOD_BATTERIES or not path.is_file():
        return battery in LIKELIHOOD_BATTERIES
    names = {name.strip().lower() for name in next(read_rows(path), ("", {}))[1]}
    return bool(names & {"ctx", "endings"}) and "prompt" not in names
