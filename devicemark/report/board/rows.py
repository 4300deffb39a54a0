"""One run as a row of the board: its names, its figures and its speed on each device."""

import re
from collections import Counter
from dataclasses import dataclass, field

from devicemark.batteries.sampling import grouped
from devicemark.core.metrics import Figure, Frontier, Measurement
from devicemark.report.summary import headline, median_seconds
from devicemark.stats.causes import Loss, losses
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


@dataclass
class Row:
    # For links. It stays the same when the board gains or loses other runs.
    id: str
    name: str
    model: str
    # The model without its owner, file type or precision.
    title: str
    precision: str | None
    quantization: str | None
    runtime: str
    composite: Figure | None
    tests: dict[str, Figure]
    median_tokens: float | None
    frontier: Frontier | None
    # By the device's key, which is the same however its name was typed.
    speeds: dict[str, Speed]
    # A row of the published board has no folder, and so none of these.
    run: RunFolder | None = None
    thinking: str | None = None
    thinking_budget: int | None = None
    n: int | None = None
    answered: float | None = None
    size_on_disk_mb: float | None = None
    median_seconds: float | None = None
    lost_to_thinking: float | None = None
    losses: dict[str, Loss] = field(default_factory=dict)
    rank: int | None = None
    tied: bool = False
    # Whether only its folder tells it from another run of its table.
    is_ambiguous: bool = False

    @property
    def rank_text(self) -> str:
        return f"={self.rank}" if self.tied else str(self.rank or "")

    @property
    def artifact(self) -> str:
        return f"{self.title} {self.precision or ''}".strip()

    def label(self, title: bool = True, backend: bool = False) -> str:
        thinking = f"thinking {self.thinking}" if self.thinking not in (None, "none") else ""
        if self.thinking_budget is not None:
            thinking = f"thinking budget {self.thinking_budget}"
        runtime = self.run.config.backend if backend and self.run else ""
        parts = self.title if title else "", self.precision, thinking, runtime, self.id if self.is_ambiguous else ""
        return " · ".join(filter(None, parts))


def rows_of(runs: list[RunFolder]) -> list[Row]:
    # Folders of one name are told apart by what they hold, and never by their order.
    names = Counter(run.name for run in runs)
    ids = [run.name if names[run.name] == 1 else f"{run.name}~{json_hash([run.setup, run.items])[:6]}" for run in runs]
    rows = list(map(_row, runs, distinct(list(map(whole_characters, ids)))))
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
    return sorted(rows, key=lambda row: -row.composite.value if row.composite else 0)


def devices_of(rows: list[Row]) -> dict[str, str]:
    """Each device's key and one spelling of its name. The device with the most runs comes first."""
    keys = Counter(key for row in rows for key in row.speeds).most_common()
    return {key: min(" ".join(row.speeds[key].device.split()) for row in rows if key in row.speeds) for key, _ in keys}


def _row(run: RunFolder, link: str) -> Row:
    config, metrics, n = run.config, run.metrics, len(run.results)
    title = _FILE_TYPE.sub("", _OWNER.sub("", config.model))
    if precision := config.quantization or config.dtype:
        title = re.sub(rf"(?<=.)[-._]{re.escape(precision)}$", "", title, flags=re.IGNORECASE)
    lost = {} if run.is_likelihood else losses(run.results)
    speeds = [entry for entry in read_speeds(run.path) if entry.decode_tokens_per_second or entry.peak_memory_mb]
    by_device = grouped(speeds, lambda entry: whole_characters(device_key(entry.device)))
    return Row(
        id=link,
        name=run.name,
        model=config.model,
        title=title,
        precision=precision,
        quantization=config.quantization,
        runtime=" ".join(filter(None, (config.backend, config.quantization, config.dtype))),
        composite=metrics.composite,
        tests={name: headline(test) for name, test in metrics.tests.items()},
        median_tokens=metrics.median_tokens,
        frontier=metrics.time_frontier,
        speeds={key: _speed(entries) for key, entries in by_device.items()},
        run=run,
        thinking=config.thinking,
        thinking_budget=config.thinking_budget,
        n=n,
        answered=metrics.answered_pct,
        size_on_disk_mb=size_on_disk_mb(run),
        median_seconds=median_seconds(run.results),
        lost_to_thinking=round(lost["thought_unclosed"].items / n, 4) if lost and config.thinks else None,
        losses=lost,
    )


def _speed(entries: list[Measurement]) -> Speed:
    """A measured figure is believed before a reported one."""
    entries = sorted(entries, key=lambda entry: entry.source != "measured")
    decode = next((entry for entry in entries if entry.decode_tokens_per_second), entries[0])
    memory = next((entry for entry in entries if entry.peak_memory_mb), decode)
    source = " and ".join(dict.fromkeys([decode.source, memory.source]))
    return Speed(entries[0].device, source, decode.decode_tokens_per_second or None, memory.peak_memory_mb or None)
