"""Waiting until a device is cool and idle."""

import time
from collections.abc import Callable

from devicemark.devices.sensors import Sample, busy_share

# A charging phone rests near 32 °C and a board near 50, so above this a device is cool once it stops cooling.
_COOL_C, _SETTLED_C, _SETTLED_SECONDS = 35, 1.0, 20
_MOST_BUSY = 0.2
_PAUSE_SECONDS = 2


def wait_until_rested(sample: Callable[[], Sample], seconds: float, say: Callable[[str], None]) -> str | None:
    """Returns why the device is not rested, if the time ran out first."""
    samples, has_said = [sample()], False
    while True:
        time.sleep(_PAUSE_SECONDS)
        samples.append(sample())
        if not (why := why_not_rested(samples)) or samples[-1].time - samples[0].time >= seconds:
            return why
        if not has_said:
            say(f"Waiting up to {seconds:.0f} seconds for the device, which {why}.")
            has_said = True


def why_not_rested(samples: list[Sample]) -> str | None:
    last, now = samples[-1], samples[-1].readings
    if now.thermal_status:
        return f"has the thermal status {now.thermal_status}"
    if (busy := busy_share(samples[-2], last) or 0) > _MOST_BUSY:
        return f"is {busy:.0%} busy"
    if (heat := _heat(last)) is None or (heat <= _COOL_C and not now.throttled):
        return None
    earlier = next((_heat(one) for one in reversed(samples) if last.time - one.time >= _SETTLED_SECONDS), None)
    return None if earlier is not None and abs(earlier - heat) < _SETTLED_C else f"is at {heat:.0f} °C"


def _heat(sample: Sample) -> float | None:
    readings = sample.readings
    return max(filter(None, (readings.processor_c, readings.skin_c, readings.battery_c)), default=None)
