"""DeviceMark's own published board, to be shown apart from the runs."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from devicemark.core.metrics import Figure, Frontier
from devicemark.core.record import Interval, Number, first_fault
from devicemark.report.board.devices import Speed
from devicemark.report.board.entries import Entry, points_of
from devicemark.report.board.naming import Name
from devicemark.report.board.ranking import Group
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_rows

_CREDIT = (
    "Published by DeviceMark (Daisuke Majima, devicemark.github.io) under CC-BY-4.0. Measured there, on its own "
    "battery and runtime, so these rows are not ranked with the others."
)


class _Quality(BaseModel):
    ifeval_mean4: Number
    ifeval_ci: Interval
    mmlu_acc: Number
    mmlu_ci: Interval
    math_acc: Number
    math_ci: Interval
    gen_tokens_median: Number | None = None
    time_frontier: Frontier | None = None


class _Published(BaseModel):
    model: str
    quant: str | None = None
    composite: Figure
    quality: _Quality
    iphone_tok_s: Number | None = None
    mem_mb: Number | None = None


def reference_group(path: Path) -> Group:
    entries: list[Entry] = []
    for place, row in read_rows(path):
        try:
            entries.append(_entry(_Published.model_validate(row), len(entries)))
        except ValidationError as error:
            raise DevicemarkError(
                f"{place}: not a row of DeviceMark's board ({first_fault(error)}). "
                "Give --reference its site/board.json."
            ) from error
    return Group("DeviceMark's published board", entries, credit=_CREDIT)


def _entry(row: _Published, place: int) -> Entry:
    quality = row.quality
    return Entry(
        # No folder's name holds a slash.
        called=Name(f"published/{place}", row.model, row.quant or ""),
        name=row.model,
        quantization=row.quant,
        model=row.model,
        runtime=row.quant or "",
        composite=row.composite,
        tests={
            "ifeval": Figure(value=quality.ifeval_mean4, ci=quality.ifeval_ci),
            "mmlu_pro": Figure(value=quality.mmlu_acc, ci=quality.mmlu_ci),
            "math": Figure(value=quality.math_acc, ci=quality.math_ci),
        },
        median_tokens=quality.gen_tokens_median,
        frontier=points_of(quality.time_frontier),
        speeds=[Speed("iPhone", "reported", row.iphone_tok_s, row.mem_mb)] if row.iphone_tok_s or row.mem_mb else [],
    )
