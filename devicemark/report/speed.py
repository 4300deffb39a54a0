"""What `speed` prints."""

import statistics

from devicemark.core.metrics import Measurement, Moment
from devicemark.core.timing import Readings
from devicemark.report.formats import decimal, percent, rate, whole
from devicemark.report.markdown import Block, Lines, Table, table_of
from devicemark.report.readme import speed_table

_MOMENTS_SHOWN = 12


def speed_report(entry: Measurement) -> list[Block]:
    depths = [
        [whole(one.prompt_tokens), rate(one.prefill_tokens_per_second), rate(one.decode_tokens_per_second)]
        for one in entry.depths or ()
    ]
    return [
        [list(column) for column in zip(*speed_table([entry]), strict=True)],
        [["prompt tokens", "prefill tok/s", "decode tok/s"], *depths] if depths else [],
        _sustained_table(entry.sustained) if entry.sustained else [],
        Lines(_remarks(entry)),
    ]


def _sustained_table(moments: list[Moment]) -> Table:
    rows = []
    for one in [*moments[: -1 : len(moments) // _MOMENTS_SHOWN + 1], moments[-1]]:
        readings = one.readings or Readings()
        cells = [("seconds", whole(one.seconds)), ("decode tok/s", rate(one.decode_tokens_per_second))]
        cells += [("processor °C", decimal(readings.processor_c)), ("skin °C", decimal(readings.skin_c))]
        rows.append([*cells, ("thermal status", whole(readings.thermal_status))])
    return table_of(rows, always=2)


def _remarks(entry: Measurement) -> list[str]:
    lines = []
    if (trials := entry.decode_trials) and len(trials) > 1:
        lines.append(f"The {len(trials)} trials ranged from {rate(min(trials))} to {rate(max(trials))} tok/s.")
    heats = [readings and readings.processor_c for readings in (entry.readings_before, entry.readings_after)]
    if all(heats):
        lines.append(f"The processor was at {heats[0]} °C before them, and at {heats[1]} °C after.")
    if entry.was_rested is False:
        lines.append("The device was not cool and idle when some of these were timed.")
    if (moments := entry.sustained) and len(moments) > 1:
        cold = moments[0].decode_tokens_per_second
        late = statistics.median(one.decode_tokens_per_second for one in moments[2 * len(moments) // 3 :])
        lines.append(
            f"Sustained, over the last third: {rate(late)} tok/s, which is {percent(late / cold, 0)} of the first "
            f"trial's {rate(cold)}."
        )
    if drawn := entry.energy:
        lines.append(f"The whole device drew {drawn['watts']} W, or {drawn['joules_per_token']} J a decoded token.")
    return lines
