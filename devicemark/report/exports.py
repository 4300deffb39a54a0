"""Runs' scores in others' formats: the Hub's evaluation results, and Small Model Board's parquet tables."""

import io
from collections.abc import Callable, Mapping
from pathlib import Path

import pyarrow
import pyarrow.parquet
import yaml
from huggingface_hub import EvalResult, EvalResultEntry, ModelCardData, eval_result_entries_to_yaml

from devicemark.core.wording import listed, words
from devicemark.likelihood.benchmarks import BENCHMARKS
from devicemark.report.summary import headline
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.remote import check_distinct_names
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, counted, some
from devicemark.support.files import write_whole
from devicemark.tasks import title

_TEXT, _WHOLE, _FLAG, _FIGURE = pyarrow.string(), pyarrow.int64(), pyarrow.bool_(), pyarrow.float64()
_RUN = {"model": _TEXT, "revision": _TEXT}
_ITEM = {"benchmark": _TEXT, "subtask": _TEXT, "item_index": _WHOLE, "item_id": _TEXT}
# None of them holds a question's text.
_COLUMNS = {
    "scores": {**_RUN, **_ITEM, "metric": _TEXT, "correct": _FLAG, "chosen": _WHOLE}
    | {"acc": _FLAG, "pred": _WHOLE, "acc_norm": _FLAG, "pred_norm": _WHOLE},
    "items": {**_ITEM, "split": _TEXT, "doc_hash": _TEXT, "n_choices": _WHOLE},
    "models": {**_RUN, "evaluated_as": _TEXT, "params": _WHOLE, "group": _TEXT, "type": _TEXT}
    | {"add_bos_token": _FLAG, "remote_code": _FLAG, "license_tag": _TEXT, "per_item_rows": _FLAG}
    | dict.fromkeys([*BENCHMARKS, "avg5", "cloze_minus_letter"], _FIGURE)
    | {"deviations": _TEXT},
}


def _write(files: Mapping[Path, str | bytes], is_an_export: Callable[[Path], bool]) -> list[Path]:
    for path in files:
        if path.exists() and not is_an_export(path):
            raise DevicemarkError(f"{path} exists, and is not an earlier export. Move it, or choose another --out.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    return list(files)


def export_eval_results(runs: list[RunFolder], out: Path) -> list[Path]:
    """In both of the Hub's forms: a model card's `model-index`, and `.eval_results/`."""
    check_distinct_names(runs)
    files: dict[Path, str] = {}
    for run in runs:
        card = ModelCardData(model_name=run.config.model, eval_results=_card_results(run))
        files[out / f"{run.name}.model-index.yaml"] = card.to_yaml() + "\n"
        if entries := _entries(run):
            files[out / ".eval_results" / f"{run.name}.yaml"] = yaml.safe_dump(
                eval_result_entries_to_yaml(entries), sort_keys=False, allow_unicode=True
            )
    return _write(files, lambda path: b"by devicemark" in b" ".join(path.read_bytes().split()))


def _card_results(run: RunFolder) -> list[EvalResult]:
    def result(test: str | None, name: str, items: int, metric: str, share: float) -> EvalResult:
        source = run.config.data.get(test or "")
        return EvalResult(
            task_type="text-generation",
            dataset_type=source.dataset if source else run.metrics.version,
            dataset_name=f"{name} ({_conditions(run, items)})",
            # The Hub tells results apart by this, and several tests may come from one data set.
            dataset_config=f"{run.metrics.version}/{test}" if test else run.metrics.version,
            dataset_revision=source.revision if source else None,
            metric_type=metric,
            metric_value=round(100 * share, 2),
        )

    results = [
        result(name, title(name), test.n, test.metric or "accuracy", headline(test).value)
        for name, test in run.metrics.tests.items()
    ]
    if composite := run.metrics.composite:
        results.append(result(None, "Composite", run.metrics.n, "composite", composite.value))
    return results


def _entries(run: RunFolder) -> list[EvalResultEntry]:
    """This form is only for a data set on the Hub."""
    return [
        EvalResultEntry(
            dataset_id=source.dataset,
            task_id=name,
            value=round(100 * headline(test).value, 2),
            dataset_revision=source.revision,
            date=run.config.timings.started if run.config.timings else None,
            notes=f"{test.metric or 'accuracy'}; {_conditions(run, test.n)}",
        )
        for name, test in run.metrics.tests.items()
        if (source := run.config.data.get(name)) and not source.host
    ]


def _conditions(run: RunFolder, items: int) -> str:
    """Without these, a figure could pass for one on the whole data set, under its authors' own protocol."""
    parts = [f"{counted(items, 'item')} of {run.config.battery}, by devicemark"]
    if not run.is_likelihood:
        parts.append(f"thinking {run.config.thinking}")
    if run.config.quantization:
        parts.append(run.config.quantization)
    if run.config.backend == "replies":
        parts.append("replies made elsewhere")
    if run.deviations:
        parts.append(f"partial run: {', '.join(map(words, run.deviations))}")
    return "; ".join(parts)


def export_tables(runs: list[RunFolder], out: Path, no_item_rows: tuple[str, ...]) -> list[Path]:
    if others := [run.name for run in runs if run.metrics.version != "small-model-board"]:
        raise DevicemarkError(f"The tables take runs of --battery small-model-board, unlike {some(others)}.")
    if unknown := sorted(set(no_item_rows) - {name for run in runs for name in (run.config.model, run.name)}):
        raise DevicemarkError(
            f"No run is of {some(unknown)}. Give --no-item-rows one of: {some([run.config.model for run in runs])}."
        )
    shared = [not {run.config.model, run.name} & set(no_item_rows) for run in runs]
    items = {(line["test"], line["key"]): line | {"benchmark": line["test"]} for run in runs for line in run.items}
    tables = {
        "scores": [_score(run, line) for run, share in zip(runs, shared, strict=True) if share for line in run.items],
        "items": list(items.values()),
        "models": [_model(run, share) for run, share in zip(runs, shared, strict=True)],
    }
    files = {out / f"{name}.parquet": _parquet(rows, _COLUMNS[name]) for name, rows in tables.items()}
    return _write(files, _is_an_export)


def _parquet(rows: list[Json], columns: Json) -> bytes:
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, pyarrow.schema(columns)), file := io.BytesIO())
    return file.getvalue()


def _is_an_export(path: Path) -> bool:
    try:
        return bool(pyarrow.parquet.read_schema(path).names == list(_COLUMNS[path.stem]))
    except pyarrow.ArrowInvalid:
        return False


def _score(run: RunFolder, line: Json) -> Json:
    has_options = "loglikelihoods" in line
    return line | {
        "model": run.config.model,
        "revision": run.config.revision,
        "benchmark": line["test"],
        "chosen": recompute.pick(line, line["metric"]) if has_options else None,
        "acc": recompute.is_right(line, "acc") if has_options else None,
        "acc_norm": recompute.is_right(line, "acc_norm") if line.get("norm") else None,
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
