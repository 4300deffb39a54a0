"""Any number of runs, each set against the first."""

import statistics
from collections import Counter

from devicemark.core.wording import listed
from devicemark.report.summary import scoring_caution, whose_word
from devicemark.stats.compare import compare
from devicemark.stats.comparison import Comparison, Entry, Lineup, LineupGate, Speed
from devicemark.stats.gate import gate
from devicemark.stats.prompting import prompting_differences
from devicemark.store.folder import RunFolder
from devicemark.store.speeds import device_key, read_speeds, size_on_disk_mb
from devicemark.support.errors import DevicemarkError, some


def compare_runs(
    runs: list[RunFolder], fail_if_worse: bool = False, margin: float | None = None
) -> Comparison | Lineup:
    """`margin` is in points."""
    if len(runs) < 2:
        raise DevicemarkError("A comparison needs two runs or more. Give the base first, then the others.")
    if margin is not None and not fail_if_worse:
        raise DevicemarkError("--margin is the loss that --fail-if-worse allows. Give both, or neither.")
    if margin is not None and not 0 <= margin < 100:
        raise DevicemarkError(f"--margin is {margin:g}. Give a number of points from 0 to under 100, such as 2.")
    allowed = (margin or 0) / 100 if fail_if_worse else None
    if len(runs) > 2:
        return line_up(runs, allowed)
    result = compare(*runs)
    if allowed is not None:
        result.gate = gate(runs[0], runs[1], allowed)
    return result


def line_up(runs: list[RunFolder], margin: float | None = None) -> Lineup:
    """With a `margin`, which is a share, each run is gated too."""
    base, names = runs[0], _names(runs)
    entries = [_entry(names[0], base, None)]
    for name, run in zip(names[1:], runs[1:], strict=True):
        try:
            result = compare(base, run, among=len(runs) - 1)
            if margin is not None:
                result.gate = gate(base, run, margin, among=len(runs) - 1)
        except DevicemarkError as error:
            raise DevicemarkError(f"{name} cannot be set against {names[0]}. {error}") from error
        entries.append(_entry(name, run, result))
    lineup = Lineup(base.config.battery, entries, _notes(runs, entries))
    if margin is not None:
        failed = [entry.name for entry in entries if (one := entry.against_first) and one.gate and one.gate.failed]
        verdict = f"FAIL: against {names[0]}, the gate fails {some(failed)}." if failed else "PASS: every run passes."
        lineup.gate = LineupGate(bool(failed), verdict)
    return lineup


def _names(runs: list[RunFolder]) -> list[str]:
    """Folders of one name are told apart by the folders that hold them, or else by their places in the table."""
    names = [run.name for run in runs]
    held = [f"{run.path.absolute().parent.name}/{run.name}" if names.count(run.name) > 1 else run.name for run in runs]
    counts = Counter(held)
    return [name if counts[name] == 1 else f"{name} ({place})" for place, name in enumerate(held, 1)]


def _entry(name: str, run: RunFolder, against_first: Comparison | None) -> Entry:
    seconds = [row.seconds for row in run.results if row.seconds is not None]
    return Entry(
        name=name,
        model=run.config.model,
        quantization=run.config.quantization,
        thinking=run.config.thinking,
        n=len(run.results),
        score=run.metrics.composite.value if run.metrics.composite else None,
        tests={test: one.acc if one.score is None else one.score for test, one in run.metrics.tests.items()},
        size_on_disk_mb=size_on_disk_mb(run),
        median_seconds=statistics.median(seconds) if seconds else None,
        speeds=_speeds(run),
        against_first=against_first,
    )


def _speeds(run: RunFolder) -> list[Speed]:
    """One for each device, with the latest of each figure."""
    speeds: dict[str, Speed] = {}
    for entry in read_speeds(run.path):
        speed = speeds.setdefault(device_key(entry.device), Speed(entry.device, None, None))
        speed.decode_tokens_per_second = entry.decode_tokens_per_second or speed.decode_tokens_per_second
        speed.peak_memory_mb = entry.peak_memory_mb or speed.peak_memory_mb
    return list(speeds.values())


def _notes(runs: list[RunFolder], entries: list[Entry]) -> list[str]:
    partial: dict[str, list[str]] = {}
    notes = []
    for run, entry in zip(runs, entries, strict=True):
        if run.deviations:
            partial.setdefault(listed(run.deviations), []).append(entry.name)
        notes += scoring_caution(run, entry.name) + whose_word(run)
        if not (result := entry.against_first):
            continue
        if result.n < max(entry.n, entries[0].n):
            notes.append(f"{entry.name} is set against {entries[0].name} on only the {result.n} items that they share.")
        if result.other_system_prompt:
            notes.append(f"{entry.name} had another system prompt than {entries[0].name}.")
        notes += prompting_differences(runs[0], run, (entries[0].name, entry.name))
    said = [f"Partial runs ({how}): {'all' if len(who) == len(runs) else some(who)}." for how, who in partial.items()]
    return list(dict.fromkeys(said + notes))
