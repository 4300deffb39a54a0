"""Small Model Board's eight benchmarks, from lm-eval's own task definitions and our pinned files."""

import json
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from devicemark.batteries.sources import Source
from devicemark.likelihood.question import Question
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError, first_line

_SEED = 1234
_PARQUET = "{split}-00000-of-00001.parquet"


@dataclass(frozen=True)
class Benchmark:
    definitions: str  # a pattern inside lm_eval/tasks
    metric: str
    items: int
    source: Source  # its file may name {config} and {split}
    split: str = "test"


_ARC = Source("allenai/ai2_arc", "{config}/" + _PARQUET, "210d026faf9955653af8916fad021475a3f00453", "CC-BY-SA-4.0")
_HELLASWAG = Source("Rowan/hellaswag", "data/" + _PARQUET, "218ec52e09a7e7462a5400043bb9a69a41d06b76", "MIT")
_PIQA = Source("baber/piqa", "piqa_{split}.parquet", "142f6d7367fd9877f0fb3b5734ea6a545f54cdd1", "AFL-3.0")
_WINO = Source("allenai/winogrande", "{config}/" + _PARQUET, "01e74176c63542e6b0bcb004dcdea22d94fb67b5", "CC-BY")
_MMLU = Source("cais/mmlu", "{config}/" + _PARQUET, "c30699e8356da336a370243923dbaf21066bb9fe", "MIT")
_GSM8K = Source("openai/gsm8k", "{config}/" + _PARQUET, "740312add88f781978c0658806c59bc2815b9866", "MIT")
BENCHMARKS = {
    "arc_easy": Benchmark("arc/arc_easy.yaml", "acc", 2376, _ARC),
    "arc_challenge": Benchmark("arc/arc_challenge.yaml", "acc_norm", 1172, _ARC),
    "hellaswag": Benchmark("hellaswag/hellaswag.yaml", "acc_norm", 10042, _HELLASWAG, "validation"),
    "piqa": Benchmark("piqa/piqa.yaml", "acc_norm", 1838, _PIQA, "validation"),
    "winogrande": Benchmark("winogrande/default.yaml", "acc", 1267, _WINO, "validation"),
    "mmlu_letter": Benchmark("mmlu/default/mmlu_*.yaml", "acc", 14042, _MMLU),
    "mmlu_cloze": Benchmark("mmlu/continuation/mmlu_*.yaml", "acc", 14042, _MMLU),
    "gsm8k": Benchmark("gsm8k/gsm8k.yaml", "exact_match", 1319, _GSM8K),
}


@dataclass(frozen=True)
class Document:
    """An item before its prompt is rendered, which is slow, so that a limit is taken first."""

    test: str
    group: str
    index: int
    doc: Json
    task: Any
    context: str | None

    @property
    def key(self) -> str:
        if self.group:
            return f"{self.group}/{self.index}"
        return str(self.doc["id"] if self.test.startswith("arc_") else self.index)


def load_documents(name: str, data_dir: Path | None) -> list[Document]:
    try:
        tasks = load_tasks(name, data_dir)
    except DevicemarkError:
        raise
    except Exception as error:
        raise DevicemarkError(
            f"The files of {BENCHMARKS[name].source.dataset} are not as lm-eval expects ({first_line(error)}). "
            "Download them again."
        ) from error
    documents = []
    for task in tasks:
        shots, subject = task.config.num_fewshot, task.config.dataset_name if len(tasks) > 1 else ""
        for index, doc in enumerate(task.eval_docs):
            # Examples are drawn from one random stream, so an item's depend on every item before it.
            context = task.fewshot_context(doc, shots) if shots else None
            documents.append(Document(name, subject, index, doc, task, context))
    return documents


def load_tasks(name: str, data_dir: Path | None) -> list[Any]:
    import datasets
    import lm_eval.tasks
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    datasets.disable_progress_bars()
    benchmark, tasks = BENCHMARKS[name], []
    for path in sorted(Path(lm_eval.tasks.__file__).parent.glob(benchmark.definitions)):
        config = load_yaml(path)
        splits = {}
        for split in [benchmark.split, "train"] if config.get("num_fewshot") else [benchmark.split]:
            file = benchmark.source.file.format(config=config.get("dataset_name"), split=split)
            splits[split] = datasets.Dataset.from_list(replace(benchmark.source, file=file).rows(data_dir))
        fields = ("training_split", "validation_split", "fewshot_split")
        unused = {field: None for field in fields if config.get(field) not in splits}
        task = ConfigurableTask(config=config | unused | {"custom_dataset": partial(_given, splits)})
        task.set_fewshot_seed(_SEED)
        tasks.append(task)
    return tasks


def _given(splits: Json, **_: object) -> Json:
    return splits


def question(document: Document) -> Question:
    task, doc, benchmark = document.task, document.doc, BENCHMARKS[document.test]
    context = document.context or task.fewshot_context(doc, 0)
    place = {"subtask": document.group or document.test, "item_index": document.index, "item_id": document.key}
    common = Question(
        document.test,
        document.key,
        doc_hash=text_hash(json.dumps(doc, indent=2, ensure_ascii=False)),
        contexts=(context,),
        metric=benchmark.metric,
        norm="chars" if "acc_norm" in task._metric_fn_list else None,
        apart=False,
        facets={"subject": document.group} if document.group else {},
        extra=place | {"split": benchmark.split},
    )
    if task.OUTPUT_TYPE == "generate_until":
        return replace(common, until=tuple(task.config.generation_kwargs["until"]), judge=partial(_judge, task, doc))
    requests = task.construct_requests(doc=doc, ctx=context, metadata=(task.config.task, document.index, 1))
    contexts, endings = zip(*(request.args for request in requests), strict=True)
    choices = task.doc_to_choice(doc)
    gold = task.doc_to_text(doc) if task.multiple_input else task.doc_to_target(doc)
    label = choices.index(gold) if isinstance(gold, str) else gold
    contexts = contexts if task.multiple_input else contexts[:1]
    return replace(common, contexts=contexts, endings=endings, label=label, chars=tuple(map(len, choices)))


def _judge(task: Any, doc: Json, reply: str) -> tuple[str, bool]:
    flexible = next(ensemble for ensemble in task._filters if ensemble.name == "flexible-extract")
    replies: Any = [[reply]]
    for step in flexible.filters:
        replies = step().apply(replies, [doc])
    parsed = next(iter(replies))
    return parsed, bool(task.process_results(doc, [parsed])["exact_match"])
