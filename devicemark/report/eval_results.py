"""A run's scores in the Hub's two forms of evaluation results: a model card's `model-index`, and `.eval_results/`."""

from pathlib import Path

import yaml
from huggingface_hub import EvalResult, EvalResultEntry, ModelCardData, eval_result_entries_to_yaml

from devicemark.core.wording import words
from devicemark.report.summary import headline
from devicemark.store.folder import RunFolder
from devicemark.store.remote import check_distinct_names
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.files import write_whole
from devicemark.tasks import title


def export_eval_results(runs: list[RunFolder], out: Path) -> list[Path]:
    check_distinct_names(runs)
    files: dict[Path, str] = {}
    for run in runs:
        card = ModelCardData(model_name=run.config.model, eval_results=_card_results(run))
        files[out / f"{run.name}.model-index.yaml"] = card.to_yaml() + "\n"
        if entries := _entries(run):
            files[out / ".eval_results" / f"{run.name}.yaml"] = yaml.safe_dump(
                eval_result_entries_to_yaml(entries), sort_keys=False, allow_unicode=True
            )
    for path in files:
        if path.exists() and b"by devicemark" not in b" ".join(path.read_bytes().split()):
            raise DevicemarkError(f"{path} exists, and is not an earlier export. Move it, or choose another --out.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content)
    return list(files)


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
            metric_value=_percent(share),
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
            value=_percent(headline(test).value),
            dataset_revision=source.revision,
            date=run.config.timings.started if run.config.timings else None,
            notes=f"{test.metric or 'accuracy'}; {_conditions(run, test.n)}",
        )
        for name, test in run.metrics.tests.items()
        if (source := run.config.data.get(name))
    ]


def _percent(share: float) -> float:
    return round(100 * share, 2)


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
