"""One run as a row of the board: its names, its figures and its speed on each device."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from devicemark.batteries.order import grouped
from devicemark.core.config import RunConfig
from devicemark.core.metrics import Measurement, Metrics
from devicemark.report.summary import headline, median_seconds
from devicemark.stats.causes import losses
from devicemark.stats.latency import Times, devices_with_times, times_on
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import device_key, read_speeds, size_on_disk_mb
from devicemark.support.data import json_hash, whole_characters

_OWNER = re.compile(r"^[\w.-]+/(?=[^/])")
_FILE_TYPE = re.compile(r"(?<=.)\.(gguf|litertlm)$", re.IGNORECASE)


@dataclass
class Speed:
    device: str = ""
    source: str = ""
    decode: float | None = None
    memory: float | None = None


class Row:
    """A row of the published board has a config and metrics, but no `run`."""

    def __init__(self, link: str, config: RunConfig, metrics: Metrics, run: RunFolder | None = None) -> None:
        # For links. It stays the same when the board gains or loses other runs.
        self.id = link
        self.config, self.metrics, self.run = config, metrics, run
        self.name = run.name if run else config.model
        self.n = metrics.n if run else None
        self.precision = config.quantization or config.dtype or ""
        self.title = _title(config.model, self.precision) if run else config.model
        self.artifact = f"{self.title} {self.precision}".strip()
        self.tests = {name: headline(test) for name, test in metrics.tests.items()}
        self.median_seconds = median_seconds(run.results) if run else None
        self.losses = losses(run.results) if run and not run.is_likelihood else {}
        unclosed = self.losses.get("thought_unclosed")
        self.lost_to_thinking = (
            round(unclosed.items / len(run.results), 4) if run and unclosed and config.thinks else None
        )
        self.rank: int | None = None
        self.tied = False
        # Whether only its folder tells it from another run of its table.
        self.is_ambiguous = False

    @cached_property
    def speeds(self) -> dict[str, Speed]:
        return _speeds(self.run) if self.run else {}

    @cached_property
    def size_on_disk_mb(self) -> float | None:
        return size_on_disk_mb(self.run) if self.run else None

    @cached_property
    def times(self) -> dict[str, Times]:
        """By the key of each device on which they are known."""
        names = devices_with_times(self.run) if self.run else []
        return {_key(name): times for name in names if self.run and (times := times_on(self.run, name))}

    @property
    def rank_text(self) -> str:
        return f"={self.rank}" if self.tied else str(self.rank or "")

    def label(self, title: bool = True, backend: bool = False) -> str:
        thinking = "" if self.config.thinking in ("", "none") else f"thinking {self.config.thinking}"
        if self.config.thinking_budget is not None:
            thinking = f"thinking budget {self.config.thinking_budget}"
        runtime = self.config.backend if backend else ""
        where = self.config.device and f"run on {self.config.device}"
        name = self.title if self.config.step is None else f"{self.title} · step {self.config.step}"
        sampling = self.config.sampling.words if self.config.sampling else ""
        parts = name if title else "", self.precision, thinking, sampling, runtime, where
        return " · ".join(filter(None, (*parts, self.id if self.is_ambiguous else "")))


def rows_of(runs: list[RunFolder]) -> list[Row]:
    # Folders of one name are told apart by what they hold, and never by their order.
    names = Counter(run.name for run in runs)
    ids = [run.name if names[run.name] == 1 else f"{run.name}~{json_hash([run.setup, run.items])[:6]}" for run in runs]
    ids = distinct(list(map(whole_characters, ids)))
    rows = [Row(link, run.config, run.metrics, run) for link, run in zip(ids, runs, strict=True)]
    # Runs of different tables are told apart by their table.
    labels = [
        (run.conditions.battery, run.conditions.without_budget().deviations, run.conditions.own_cap, row.label())
        for run, row in zip(runs, rows, strict=True)
    ]
    for row, label in zip(rows, labels, strict=True):
        row.is_ambiguous = labels.count(label) > 1
    return rows


def distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "+"
        taken[name] = None
    return list(taken)


def best_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -row.metrics.composite.value if row.metrics.composite else 0)


def devices_of(rows: list[Row]) -> dict[str, str]:
    """Each device's key and one spelling of its name. The device with the most runs comes first."""
    keys = Counter(key for row in rows for key in row.speeds).most_common()
    return {key: min(" ".join(row.speeds[key].device.split()) for row in rows if key in row.speeds) for key, _ in keys}


def _title(model: str, precision: str) -> str:
    """Without its owner, file type or precision."""
    title = _FILE_TYPE.sub("", _OWNER.sub("", model))
    return re.sub(rf"(?<=.)[-._]{re.escape(precision)}$", "", title, flags=re.IGNORECASE) if precision else title


def _key(device: str) -> str:
    """It is the same however the name was typed."""
    return whole_characters(device_key(device))


def _speeds(run: RunFolder) -> dict[str, Speed]:
    given = [entry for entry in read_speeds(run.path) if entry.decode_tokens_per_second or entry.peak_memory_mb]
    if device := run.config.device:
        given.append(Measurement(device=device, source="measured", peak_memory_mb=run.config.peak_memory_mb))
    return {key: _speed(entries) for key, entries in grouped(given, lambda entry: _key(entry.device)).items()}


def _speed(entries: list[Measurement]) -> Speed:
    """A measured figure is believed before a reported one."""
    entries = sorted(entries, key=lambda entry: entry.source != "measured")
    decode = next((entry for entry in entries if entry.decode_tokens_per_second), entries[0])
    memory = next((entry for entry in entries if entry.peak_memory_mb), decode)
    source = " and ".join(dict.fromkeys([decode.source, memory.source]))
    return Speed(entries[0].device, source, decode.decode_tokens_per_second or None, memory.peak_memory_mb or None)
