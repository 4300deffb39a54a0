"""What is asked: the published batteries, the generated one, or a user's file."""

import re
from pathlib import Path

from devicemark.batteries.battery import Battery
from devicemark.batteries.fresh import fresh
from devicemark.batteries.published import BATTERY_OF_VERSION, devicemark_v0, replica_v1
from devicemark.batteries.user_file import read_battery
from devicemark.support.errors import DevicemarkError

CHAT_BATTERIES = ("replica-v1", "devicemark-v0", "fresh")
LIKELIHOOD_BATTERIES = ("small-model-board", "arithmark-2", "arithmark-3", "arith-fresh", "open-slm", "base-bench")


def load_battery(name: str, data_dir: Path | None = None, seed: int | None = None) -> Battery:
    if name == "fresh":
        return fresh(seed or 0)
    if name in LIKELIHOOD_BATTERIES:
        raise DevicemarkError(
            f"{name} is a likelihood suite, with no prompts or replies. Use it with `devicemark run`."
        )
    if seed is not None:
        raise DevicemarkError("--battery-seed applies only to fresh and arith-fresh. Leave it out.")
    if name == "replica-v1":
        return replica_v1(data_dir)
    if name == "devicemark-v0":
        return devicemark_v0(data_dir)
    if Path(name).expanduser().is_file():
        return read_battery(Path(name).expanduser())
    known = ", ".join(CHAT_BATTERIES + LIKELIHOOD_BATTERIES)
    raise DevicemarkError(f"The battery {name!r} is neither a file nor a known name. Use a file's path, or: {known}.")


def named_battery(version: str) -> tuple[str | None, int | None]:
    """The built-in battery of this version, and its seed. A folder never names a file to be read."""
    if generated := re.fullmatch(r"((?:arith-)?fresh)-v1-seed(\d+)", version):
        return generated[1], int(generated[2])
    return version if version in LIKELIHOOD_BATTERIES else BATTERY_OF_VERSION.get(version), None
