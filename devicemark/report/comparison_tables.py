"""A comparison in cells and sentences, the same on the terminal and in Markdown."""

from collections.abc import Callable

from devicemark.report.markdown import Table, escaped, markdown
from devicemark.report.summary import percent, whole
from devicemark.stats.causes import CAUSES
from devicemark.stats.comparison import Comparison, Entry, Gate, Line, Lineup, Speed
from devicemark.store.speeds import device_key
from devicemark.tasks import title


def points(difference: float) -> str:
    return f"{100 * difference:+.1f}"


def _span(line: Line) -> str:
    return f"{points(line.ci[0])} to {points(line.ci[1])}"


def comparison_table(result: Comparison) -> Table:
    lines: list[tuple[str, Line]] = [(title(name), test) for name, test in result.tests.items()]
    if result.composite:
        lines.append(("composite", result.composite))
    table = [["test", "items", "A", "B", "B - A", "95% interval", "only A", "only B", "McNemar p", "retention"]]
    for name, line in lines:
        scores = percent(line.a), percent(line.b), points(line.difference), _span(line)
        flips = str(line.mcnemar.only_a), str(line.mcnemar.only_b), f"{line.mcnemar.p:.3g}"
        table.append([name, str(line.n), *scores, *flips, percent(line.retention)])
    return table


def cause_table(result: Comparison) -> Table:
    """Only the causes that changed. Empty where none did."""
    changed = [
        [CAUSES[cause], str(change.a), str(change.b), points(change.difference)]
        for cause, change in result.causes.items()
        if change.a != change.b or change.difference
    ]
    return [["why points were lost", "items in A", "items in B", "B - A in score"], *changed] if changed else []


def gate_remarks(gate: Gate) -> list[str]:
    return [gate.reach, *(f"Warning: {warning}" for warning in gate.warnings)]


def lineup_table(lineup: Lineup) -> Table:
    """A column that no run has a figure for is left out."""
    columns: list[tuple[str, Callable[[Entry], str]]] = [
        ("run", lambda entry: entry.name),
        ("disk MB", lambda entry: whole(entry.size_on_disk_mb)),
    ]
    devices = {device_key(speed.device): speed.device for entry in reversed(lineup.runs) for speed in entry.speeds}
    for key in sorted(devices):
        columns += _speed_columns(devices[key])
    columns += [
        ("median seconds", lambda entry: "-" if entry.median_seconds is None else f"{entry.median_seconds:,.2f}"),
        ("items", lambda entry: str(entry.n)),
    ]
    table = [[name for name, _ in columns], *([cell(entry) for _, cell in columns] for entry in lineup.runs)]
    table = [row + scores for row, scores in zip(table, _score_cells(lineup), strict=True)]
    known = [column for column in zip(*table, strict=True) if set(column[1:]) != {"-"} or column[0] == "run"]
    return [list(row) for row in zip(*known, strict=True)]


def _speed_columns(device: str) -> list[tuple[str, Callable[[Entry], str]]]:
    def on_it(entry: Entry) -> Speed:
        there = (speed for speed in entry.speeds if device_key(speed.device) == device_key(device))
        return next(there, Speed(device, None, None))

    def rate(entry: Entry) -> str:
        return f"{rate:.1f}" if (rate := on_it(entry).decode_tokens_per_second) else "-"

    return [(f"tok/s on {device}", rate), (f"peak MB on {device}", lambda entry: whole(on_it(entry).peak_memory_mb))]


def _score_cells(lineup: Lineup) -> Table:
    lines = [entry.against_first.composite if entry.against_first else None for entry in lineup.runs]
    table = [["score", "difference", "95% interval", "retention", "is it real?"]]
    for entry, line in zip(lineup.runs, lines, strict=True):
        paired = [points(line.difference), _span(line), percent(line.retention), _word(line)] if line else 4 * ["-"]
        table.append([percent(entry.score), *paired])
    if not all(lines[1:]):
        # A suite of which only some tests were run has no overall figure.
        tests = list(lineup.runs[0].tests)
        table[0] += map(title, tests)
        for row, entry in zip(table[1:], lineup.runs, strict=True):
            row += (_test_cell(entry, test) for test in tests)
    return table


def _test_cell(entry: Entry, test: str) -> str:
    line = entry.against_first.tests.get(test) if entry.against_first else None
    return percent(entry.tests.get(test)) + (f" ({points(line.difference)}, {_word(line)})" if line else "")


def _word(line: Line) -> str:
    if not line.is_clear:
        return "not clear"
    return "better" if line.difference > 0 else "worse"


def lineup_remarks(lineup: Lineup) -> list[str]:
    said = [f"Each difference is from {lineup.runs[0].name}, paired on the same items.", *lineup.notes]
    for entry in lineup.runs:
        if entry.against_first and (gate := entry.against_first.gate):
            said.append(" ".join([f"With {entry.name} as B: {gate.verdict}", *gate_remarks(gate)]))
    return said


def as_markdown(result: Comparison | Lineup) -> str:
    if isinstance(result, Lineup):
        opening, tables, remarks = "", [lineup_table(result)], lineup_remarks(result)
    else:
        opening = f"A is {result.a.name}, and B is {result.b.name}. {result.verdict}"
        tables = [comparison_table(result), cause_table(result)]
        remarks = result.notes + (gate_remarks(result.gate) if result.gate else [])
    parts = [
        f"**{escaped(result.gate.verdict)}**" if result.gate else "",
        escaped(opening),
        *(markdown(table) for table in tables if table),
        "\n".join(f"- {escaped(remark)}" for remark in remarks),
    ]
    return "\n\n".join(filter(None, parts))
