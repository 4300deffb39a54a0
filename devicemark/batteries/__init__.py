"""Loading a battery: a published one, the generated one, or a user's file."""

import re
from pathlib import Path

from devicemark.batteries.battery import Battery
from devicemark.batteries.bfcl import BFCL_VERSION, bfcl
from devicemark.batteries.fresh import fresh
from devicemark.batteries.published import BATTERY_OF_VERSION, published
from devicemark.batteries.sources import data_folder
from devicemark.batteries.user_file import read_battery
from devicemark.core.config import LimitRule
from devicemark.core.options import BatteryOptions
from devicemark.core.protocol import CHAT_BATTERIES, LIKELIHOOD_BATTERIES
from devicemark.inputs.rows import is_json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_rows
from devicemark.support.reporter import Reporter


def load_battery(
    name: str,
    data_dir: Path | None = None,
    seed: int | None = None,
    columns: str | None = None,
    has_checks: bool = False,
) -> Battery:
    """`columns` and `has_checks` are for a user's file."""
    if name == "fresh":
        return fresh(seed or 0)
    if name in LIKELIHOOD_BATTERIES:
        raise DevicemarkError(
            f"{name} is a likelihood suite, with no prompts or replies. Use it with `devicemark run`."
        )
    if seed is not None:
        raise DevicemarkError("--battery-seed applies only to fresh and arith-fresh. Leave it out.")
    if name in BATTERY_OF_VERSION.values():
        return published(name, data_dir)
    if name == "bfcl":
        return bfcl(data_dir)
    if Path(name).expanduser().is_file():
        return read_battery(Path(name).expanduser(), columns, has_checks)
    known = ", ".join(CHAT_BATTERIES + LIKELIHOOD_BATTERIES)
    raise DevicemarkError(f"The battery {name!r} is neither a file nor a known name. Use a file's path, or: {known}.")


def load_chat_battery(options: BatteryOptions, reporter: Reporter, rule: LimitRule = "prefix") -> Battery:
    if options.battery in CHAT_BATTERIES:
        options.refuse("to a built-in battery", "columns", "checks")
    data_dir, has_checks = data_folder(options.data_dir), bool(options.checks)
    battery = load_battery(options.battery, data_dir, options.battery_seed, options.columns, has_checks)
    for warning in battery.warnings:
        reporter.warn(warning)
    return battery.limited(options.limit, rule)


def is_likelihood(battery: str) -> bool:
    """A user's file is a likelihood suite if it has contexts and endings instead of prompts."""
    path = Path(battery).expanduser()
    if battery in LIKELIHOOD_BATTERIES or not (path.is_file() and is_json(path)):
        return battery in LIKELIHOOD_BATTERIES
    names = {name.strip().lower() for name in next(read_rows(path), ("", {}))[1]}
    return bool(names & {"ctx", "endings"}) and "prompt" not in names


def named_battery(version: str) -> tuple[str | None, int | None]:
    """The built-in battery of this version, and its seed. Never a path, since a folder is not trusted."""
    if generated := re.fullmatch(r"((?:arith-)?fresh)-v1-seed(\d+)", version):
        return generated[1], int(generated[2])
    if version == BFCL_VERSION:
        return "bfcl", None
    return version if version in LIKELIHOOD_BATTERIES else BATTERY_OF_VERSION.get(version), None
