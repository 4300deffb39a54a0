"""A run's speed and memory on each device, however the device's name was typed."""

from dataclasses import dataclass

from devicemark.batteries.sampling import grouped
from devicemark.core.metrics import Measurement
from devicemark.store.speeds import device_key
from devicemark.support.data import whole_characters


@dataclass
class Speed:
    device: str
    source: str
    decode: float | None
    memory: float | None

    @property
    def key(self) -> str:
        return whole_characters(device_key(self.device))


def speeds_of(measurements: list[Measurement]) -> list[Speed]:
    given = [entry for entry in measurements if entry.decode_tokens_per_second or entry.peak_memory_mb]
    return [_merged(entries) for entries in grouped(given, lambda entry: device_key(entry.device)).values()]


def _merged(entries: list[Measurement]) -> Speed:
    """A measured figure is believed before a reported one."""
    entries = sorted(entries, key=lambda entry: entry.source != "measured")
    decode = next((entry for entry in entries if entry.decode_tokens_per_second), entries[0])
    memory = next((entry for entry in entries if entry.peak_memory_mb), decode)
    source = " and ".join(dict.fromkeys([decode.source, memory.source]))
    return Speed(entries[0].device, source, decode.decode_tokens_per_second or None, memory.peak_memory_mb or None)


def devices_of(speeds: list[Speed]) -> dict[str, str]:
    """Each device's key and one spelling of its name. The device with the most runs comes first."""
    by_device = sorted(grouped(speeds, lambda speed: speed.key).items(), key=lambda pair: -len(pair[1]))
    return {key: min(" ".join(speed.device.split()) for speed in found) for key, found in by_device}
