"""Small Model Board's three parquet tables, which hold no question text."""

from pathlib import Path

import pyarrow
import pyarrow.parquet

from devicemark.core.wording import listed
from devicemark.likelihood.benchmarks import BENCHMARKS
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, some

_TEXT, _WHOLE, _FLAG, _FIGURE = pyarrow.string(), pyarrow.int64(), pyarrow.bool_(), pyarrow.float64()
_ITEM = {"benchmark": _TEXT, "subtask": _TEXT, "item_index": _WHOLE, "item_id": _TEXT}
_COLUMNS = {
    "scores": {"model": _TEXT, "revision": _TEXT, **_ITEM, "metric": _TEXT, "correct": _FLAG, "chosen": _WHOLE}
    | {"acc": _FLAG, "pred": _WHOLE, "acc_norm": _FLAG, "pred_norm": _WHOLE},
    "items": {**_ITEM, "split": _TEXT, "doc_hash": _TEXT, "n_choices": _WHOLE},
    "models": {
        "model": _TEXT,
        "revision": _TEXT,
        "evaluated_as": _TEXT,
        "params": _WHOLE,
        "group": _TEXT,
        "type": _TEXT,
    }
    | {"add_bos_token": _FLAG, "remote_code": _FLAG, "license_tag": _TEXT, "per_item_rows": _FLAG}
    | dict.fromkeys([*BENCHMARKS, "avg5", "cloze_minus_letter"], _FIGURE)
    | {"deviations": _TEXT},
}


def export_tables(runs: list[RunFolder], out: Path, no_item_rows: tuple[str, ...]) -> list[Path]:
    if others := [run.name for run in runs if run.metrics.version != "small-model-board"]:
        raise DevicemarkError(f"The tables take runs of --battery small-model-board, unlike {some(others)}.")
    if unknown := sorted(set(no_item_rows) - {name for run in runs for name in (run.config.model, run.name)}):
        raise DevicemarkError(
            f"No run is of {some(unknown)}. Give --no-item-rows one of: {some([run.config.model for run in runs])}."
        )
    shared = [not {run.config.model, run.name} & set(no_item_rows) for run in runs]
    items = {(row["test"], row["key"]): row | {"benchmark": row["test"]} for run in runs for row in run.items}
    tables = {
        "scores": [_score(run, row) for run, share in zip(runs, shared, strict=True) if share for row in run.items],
        "items": list(items.values()),
        "models": [_model(run, share) for run, share in zip(runs, shared, strict=True)],
    }
    for path in (out / f"{name}.parquet" for name in tables):
        if path.exists() and not _is_an_export(path):
            raise DevicemarkError(f"{path} exists, and is not an earlier export. Move it, or choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows, pyarrow.schema(_COLUMNS[name])), out / f"{name}.parquet"
        )
    return [out / f"{name}.parquet" for name in tables]


def _is_an_export(path: Path) -> bool:
    try:
        return bool(pyarrow.parquet.read_schema(path).names == list(_COLUMNS[path.stem]))
    except pyarrow.ArrowInvalid:
        return False


def _score(run: RunFolder, row: Json) -> Json:
    has_options = "loglikelihoods" in row
    return row | {
        "model": run.config.model,
        "revision": run.config.revision,
        "benchmark": row["test"],
        "chosen": recompute.pick(row, row["metric"]) if has_options else None,
        "acc": recompute.is_right(row, "acc") if has_options else None,
        "acc_norm": recompute.is_right(row, "acc_norm") if row.get("norm") else None,
    }


def _model(run: RunFolder, per_item_rows: bool) -> Json:
    runtime, gain = run.config.runtime, run.metrics.cloze_minus_letter
    size = runtime["parameters"]
    shares = {name: test.score for name, test in run.metrics.tests.items()}
    shares |= {"avg5": run.metrics.avg5, "cloze_minus_letter": gain.value if gain else None}
    return {
        "model": run.config.model,
        "revision": run.config.revision,
        "evaluated_as": run.name,
        "params": size,
        "group": "≤ 200M" if size <= 200e6 else "200M–400M" if size <= 400e6 else "> 400M",
        "type": run.config.model_type or "not stated",
        "add_bos_token": run.config.add_bos_token,
        "remote_code": runtime["remote_code"],
        "license_tag": run.config.license_tag,
        "per_item_rows": per_item_rows,
        **{name: round(100 * share, 2) for name, share in shares.items() if share is not None},
        "deviations": listed(run.deviations),
    }
