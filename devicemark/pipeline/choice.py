"""Which battery a user's options name."""

from pathlib import Path

from devicemark.batteries import LIKELIHOOD_BATTERIES, load_battery
from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import data_folder
from devicemark.options import BatteryOptions
from devicemark.support.files import read_rows


def chat_battery(options: BatteryOptions) -> Battery:
    return load_battery(options.battery, data_folder(options.data_dir), options.battery_seed).limited(options.limit)


def is_likelihood(battery: str) -> bool:
    path = Path(battery).expanduser()
    if battery in LIKELIHOOD_BATTERIES or not path.is_file():
        return battery in LIKELIHOOD_BATTERIES
    names = {name.strip().lower() for name in next(read_rows(path), ("", {}))[1]}
    return bool(names & {"ctx", "endings"}) and "prompt" not in names
