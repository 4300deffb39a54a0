"""A device's heat, load and battery, as far as they can be read without root."""

import re
import time
from dataclasses import dataclass
from itertools import pairwise

from devicemark.core.timing import Readings
from devicemark.devices.shell import Shell
from devicemark.support.data import Json

_COMMANDS = {
    "thermal": "dumpsys thermalservice",
    "battery": "dumpsys battery",
    "power": "dumpsys power | grep mWakefulness=",
    "zones": 'for z in /sys/class/thermal/thermal_zone*; do read k <$z/type && read t <$z/temp && echo "$t $k"; done',
    "clocks": "for p in /sys/devices/system/cpu/cpufreq/policy*; do "
    'read a <$p/scaling_max_freq && read b <$p/cpuinfo_max_freq && echo "$a $b"; done',
    "ticks": "head -n 1 /proc/stat",
}
# Android's types of sensor.
_PROCESSORS, _BATTERY, _SKIN = ("0", "1", "9"), ("2",), ("3",)
_SENSOR = re.compile(r"Temperature\{mValue=(-?[\d.]+(?:E-?\d+)?), mType=(\d+),")
# Other zones may be constants, and so are these processors' zones that only hold a threshold.
_PROCESSOR_ZONE, _THRESHOLD_ZONE = re.compile("cpu|gpu|soc.thermal|x86_pkg|^(big|mid|little)$"), re.compile("trip|lmh")
# The charge counter can stand still for minutes, so a shorter span says little.
ENERGY_SECONDS = 30 * 60


@dataclass(frozen=True)
class Sample:
    time: float
    readings: Readings
    # The processors' busy ticks and all their ticks, since the device started.
    ticks: tuple[int, int] | None
    # In µAh and mV. None unless the device runs on its battery.
    battery: tuple[int, int] | None


def take_sample(shell: Shell) -> Sample:
    return parse_sample(shell.ask(_COMMANDS), time.monotonic())


def parse_sample(said: dict[str, str], at: float) -> Sample:
    # Android prints this once the battery's state has been set by hand.
    is_faked = "UPDATES STOPPED" in said["battery"]
    battery = {} if is_faked else dict(re.findall(r"^\s*([\w ]+): (\S+)\s*$", said["battery"], re.MULTILINE))
    # The block before this one is stale, and the one after it lists thresholds.
    current = re.split(r"\n(?=\S)", said["thermal"].partition("Current temperatures from HAL:")[2])[0]
    sensors = [(kind, float(value)) for value, kind in _SENSOR.findall(current)]
    zones = [
        int(value) / 1000
        for value, kind in re.findall(r"^(-?\d+) (.+)$", said["zones"].lower(), re.MULTILINE)
        if _PROCESSOR_ZONE.search(kind) and not _THRESHOLD_ZONE.search(kind)
    ]

    def hottest(kinds: tuple[str, ...], otherwise: list[float]) -> float | None:
        return _hottest([value for kind, value in sensors if kind in kinds]) or _hottest(otherwise)

    status = re.search(r"^Thermal Status: ([0-6])\b", said["thermal"], re.MULTILINE)
    clocks = re.findall(r"^(\d+) (\d+)$", said["clocks"], re.MULTILINE)
    wakefulness = re.search(r"mWakefulness=(\w+)", said["power"])
    readings = {
        "processor_c": hottest(_PROCESSORS, zones),
        "skin_c": hottest(_SKIN, []),
        "battery_c": hottest(_BATTERY, [_positive(battery, "temperature") / 10]),
        "thermal_status": status and int(status[1]),
        "throttled": any(int(allowed) < int(top) for allowed, top in clocks) if clocks else None,
        "awake": wakefulness and wakefulness[1] == "Awake",
    }
    given = Readings.model_validate({name: value for name, value in readings.items() if value is not None})
    return Sample(at, given, _ticks(said["ticks"]), _charge(battery))


def busy_share(before: Sample, after: Sample) -> float | None:
    if not (before.ticks and after.ticks) or after.ticks[1] <= before.ticks[1]:
        return None
    return (after.ticks[0] - before.ticks[0]) / (after.ticks[1] - before.ticks[1])


def energy(samples: list[Sample]) -> Json | None:
    """What the whole device drew across these samples. None unless it was unplugged throughout, and for long enough."""
    batteries = [sample.battery for sample in samples if sample.battery]
    if len(batteries) < max(2, len(samples)) or (seconds := samples[-1].time - samples[0].time) < ENERGY_SECONDS:
        return None
    steps = [(before[0] - after[0], (before[1] + after[1]) / 2000) for before, after in pairwise(batteries)]
    # A counter that rose was charged between two samples.
    if any(drawn < 0 for drawn, _ in steps) or not (joules := sum(drawn * volts * 0.0036 for drawn, volts in steps)):
        return None
    return {"joules": round(joules), "seconds": round(seconds), "watts": round(joules / seconds, 2)}


def _hottest(values: list[float]) -> float | None:
    """A sensor with nothing to report gives 0, or a number far out of range."""
    return max((round(value, 1) for value in values if value and -40 < value < 150), default=None)


def _positive(fields: dict[str, str], name: str) -> int:
    return int(fields[name]) if fields.get(name, "").isdecimal() else 0


def _charge(battery: dict[str, str]) -> tuple[int, int] | None:
    sources = {value for name, value in battery.items() if name.endswith(" powered")}
    charge, millivolts = _positive(battery, "Charge counter"), _positive(battery, "voltage")
    return (charge, millivolts) if sources == {"false"} and charge and 2000 < millivolts < 20000 else None


def _ticks(line: str) -> tuple[int, int] | None:
    # The fourth and fifth are idle time. Those after the eighth repeat earlier ones.
    ticks = list(map(int, re.findall(r"\d+", line)[:8]))
    return (sum(ticks) - sum(ticks[3:5]), sum(ticks)) if len(ticks) > 4 else None
