"""Runs as a time limit would have left them: an item counts only if its whole reply arrives in time."""

import math
from dataclasses import dataclass, replace

from devicemark.core.options import duration
from devicemark.stats.latency import Times, devices_with_times, times_on
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import device_key
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some
from devicemark.support.shell import pasteable


@dataclass(frozen=True)
class TimedRun:
    run: RunFolder
    times: Times
    limited: RunFolder


class Within:
    """`limit` is in seconds, or has its unit. `device` may be left out where the runs know only one."""

    def __init__(self, runs: list[RunFolder], limit: float | str, device: str | None, needs_all: bool) -> None:
        self.seconds = _seconds(limit)
        if suites := [run.name for run in runs if run.is_likelihood]:
            raise DevicemarkError(f"--within times replies, and {some(suites)} has only likelihoods. Leave it out.")
        self.device = _chosen_device(runs, device)
        times = [times_on(run, self.device) for run in runs]
        self.timed = [
            TimedRun(run, one, limited(run, one, self.seconds)) for run, one in zip(runs, times, strict=True) if one
        ]
        self.left_out = [run for run, one in zip(runs, times, strict=True) if not one]
        if self.left_out and (needs_all or len(self.timed) < 2):
            raise DevicemarkError(" ".join(map(self.why_left_out, self.left_out)))

    @property
    def compared(self) -> list[RunFolder]:
        """A lone run is set against itself with no limit."""
        unlimited = [self.timed[0].run] if len(self.timed) == 1 else []
        return unlimited + [one.limited for one in self.timed]

    def why_left_out(self, run: RunFolder) -> str:
        if self.device and device_key(self.device) in map(device_key, devices_with_times(run)):
            return (
                f"{run.name} does not count its replies' tokens, so it has no times. Score it with `generated_tokens`."
            )
        command = pasteable(["devicemark", "speed", "--add-to", run.path.as_posix()])
        where = f" on {self.device}" if self.device else ""
        return f"{run.name} has no speed{where}. Add one with `{command}`, and --model and --on, or --reported-on."


def limited(run: RunFolder, times: Times, seconds: float) -> RunFolder:
    """A reply that earned nothing anyway keeps its own cause."""
    lost = [time > seconds and any(result.tally[:4]) for result, time in zip(run.results, times.seconds, strict=True)]
    if not any(lost):
        return run
    lines = [_unanswered(line) if is_lost else line for line, is_lost in zip(run.items, lost, strict=True)]
    copy = replace(run, items=lines, scores=recompute.compute(lines, run.metrics.version, run.config.max_tokens))
    late = {"late": True, "cause": "late"}
    copy.results = [
        one.model_copy(update=late) if is_lost else one for one, is_lost in zip(copy.results, lost, strict=True)
    ]
    return copy


def in_time(run: RunFolder, times: Times, seconds: float) -> int:
    return sum(time <= seconds and not one.missing for one, time in zip(run.results, times.seconds, strict=True))


def _unanswered(line: Json) -> Json:
    changes: Json = {"answered": False, "correct": False}
    if line["test"] == "ifeval":
        broken = {"prompt": False, "instructions": [False] * len(line["ifeval"]["strict"]["instructions"])}
        changes["ifeval"] = {"strict": broken, "loose": broken}
    return line | changes


def _seconds(limit: float | str) -> float:
    try:
        seconds = float(limit)
    except ValueError:
        seconds = duration(str(limit))
    if not 0 < seconds < math.inf:
        raise DevicemarkError(f"--within is {limit!r}. Give a number of seconds above 0, or a time such as 90s or 2m.")
    return seconds


def _chosen_device(runs: list[RunFolder], typed: str | None) -> str | None:
    known = {device_key(name): name for run in reversed(runs) for name in devices_with_times(run)}
    names = some([repr(name) for name in sorted(known.values())])
    if typed is None and len(known) > 1:
        raise DevicemarkError(f"These runs have speeds on {names}. Choose one with --on.")
    if typed is None:
        return next(iter(known.values()), None)
    if known and device_key(typed) not in known:
        raise DevicemarkError(
            f"None of {some([run.name for run in runs])} has a speed on {typed!r}. Give --on one of {names}."
        )
    return known.get(device_key(typed), typed)
