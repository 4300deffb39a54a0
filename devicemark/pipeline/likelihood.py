"""The line for base models: suite, tokens, log-likelihoods, folder."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from devicemark.backends import SERVER_OPTIONS
from devicemark.backends.llama_cpp.gguf_file import names_gguf
from devicemark.backends.model_files import ModelFiles
from devicemark.backends.transformers import TransformersBackend
from devicemark.batteries.battery import battery_suffixes
from devicemark.batteries.sources import data_folder
from devicemark.engine.job import Generation, Job
from devicemark.folder.reader import RunFolder
from devicemark.folder.writer import FolderWriter, folder_path
from devicemark.likelihood import scoring
from devicemark.likelihood.encoding import GENERATED_TOKENS, Encoder, Option
from devicemark.likelihood.question import Question
from devicemark.likelihood.results import item_row
from devicemark.likelihood.suites import Suite, load_suite
from devicemark.records import ItemId, row_id
from devicemark.settings import Settings
from devicemark.support import machine
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter

_CHAT_OPTIONS = ("thinking", "max_tokens", "thinking_mode", "markers", "llama_server")
# lm-eval's, for a model that states none.
_DEFAULT_CONTEXT = 2048
Keep = Callable[[list[Json]], None]


def run_likelihood(settings: Settings, reporter: Reporter) -> RunFolder:
    settings.refuse((*_CHAT_OPTIONS, *SERVER_OPTIONS), "to a likelihood suite")
    if settings.backend in ("gguf", "mlx") or names_gguf(settings.model):
        raise DevicemarkError(
            "The likelihood suites run on transformers only. Give --model the model's Hub id or folder."
        )
    suite = load_suite(
        settings.battery, data_folder(settings.data_dir), settings.battery_seed, settings.only, settings.limit
    )
    files = ModelFiles(settings.model, settings.revision, settings.trust_remote_code)
    # Options often differ by less than 16 bits can tell, so no device chooses them for us.
    dtype = "float32" if settings.dtype in (None, "auto") else settings.dtype
    with closing(TransformersBackend(files, replace(settings, dtype=dtype), reporter)) as backend:
        context = _context(files, settings.context)
        encoder = Encoder(files.tokenizer, settings.add_bos, context)
        chosen = [(question, encoder.options(question)) for question in suite.questions if not question.judge]
        generated = [(question, encoder.prompt(question)) for question in suite.questions if question.judge]
        with _writer(settings, suite, backend, context) as writer:
            questions = {question.id: question for question in suite.questions}
            rows = {key: item_row(questions[key], result) for key, result in writer.journal.items()}

            def keep(results: list[Json]) -> None:
                results = [result for result in results if row_id(result) not in rows]
                writer.append(results)
                for result in results:
                    rows[row_id(result)] = item_row(questions[row_id(result)], result)
                    reporter.item(rows[row_id(result)])

            notices = _dtype_notices(backend.identity.dtype)
            if len(rows) < len(questions):
                for notice in notices:
                    reporter.say(notice)
                backend.load()
                writer.record(_setup(settings, suite, backend, context) | {"resumed_items": len(rows)})
                writer.log(f"{len(questions) - len(rows)} items to score, {len(rows)} resumed.")
                reporter.begin(writer.path.name, len(questions), list(rows.values()))
                with machine.PeakMemory() as peak:
                    choose(backend, chosen, set(rows), settings.batch_size, keep, reporter)
                    generate(backend, [pair for pair in generated if pair[0].id not in rows], keep, reporter)
                reporter.end()
                writer.record({"peak_memory_mb": max(peak.megabytes, writer.setup.get("peak_memory_mb", 0))})
            writer.record({"model_type": settings.model_type or writer.setup.get("model_type"), "notices": notices})
            return writer.finish([rows[key] for key in questions], suite.version, None)


def choose(
    backend: TransformersBackend,
    chosen: list[tuple[Question, list[Option]]],
    done: set[ItemId],
    batch_size: int | None,
    keep: Keep,
    reporter: Reporter,
) -> None:
    for indices in scoring.batches((options for _, options in chosen), backend.engine, batch_size):
        batch = [chosen[index] for index in indices]
        if all(question.id in done for question, _ in batch):
            continue
        flat = [option for _, options in batch for option in options]
        sums = iter(scoring.log_likelihoods(backend.engine, flat))
        reporter.tokens(sum(option.scored for option in flat))
        keep(
            [
                _result(
                    question, options, loglikelihoods=[next(sums) for _ in options], tokens=[o.scored for o in options]
                )
                for question, options in batch
            ]
        )


def generate(
    backend: TransformersBackend, asked: list[tuple[Question, Option]], keep: Keep, reporter: Reporter
) -> None:
    if not asked:
        return
    until, vocabulary = asked[0][0].until, backend.vocabulary
    stop_ids = frozenset(token for name in vocabulary.end_tokens if (token := vocabulary.token_id(name)) is not None)

    def is_complete(ids: list[int]) -> bool:
        tail = backend.decode(ids[-max(map(len, until)) :])
        return any(stop in tail for stop in until)

    def finished(generation: Generation) -> None:
        question, prompt = asked[generation.index]
        text = backend.files.tokenizer.decode(generation.ids, skip_special_tokens=True)
        for stop in until:
            text = text.partition(stop)[0]
        keep([_result(question, [prompt], answer=text, generated_tokens=len(generation.ids))])

    prompts = [prompt.tokens for _, prompt in asked]
    backend.generate(Job(prompts, GENERATED_TOKENS, stop_ids, finished, reporter.tokens, is_complete))


def _result(question: Question, options: list[Option], **fields: object) -> Json:
    return {
        "test": question.test,
        "key": question.key,
        **fields,
        "truncated": any(option.truncated for option in options),
    }


def _dtype_notices(dtype: str | None) -> list[str]:
    if dtype == "float32":
        return []
    return [f"Warning: scored in {dtype}, whose rounding changes close picks. Published figures are in float32."]


def _context(files: ModelFiles, wanted: int | None) -> int:
    if wanted and files.context and wanted > files.context:
        raise DevicemarkError(f"--context is {wanted}, but the model has only {files.context} positions. Lower it.")
    stated = files.tokenizer.model_max_length
    return wanted or files.context or (int(stated) if stated < 1e9 else _DEFAULT_CONTEXT)


def _writer(settings: Settings, suite: Suite, backend: TransformersBackend, context: int) -> FolderWriter:
    parts = [backend.identity.stem, *battery_suffixes(suite.name, suite.seed, suite.limit)]
    parts += [suite.only.replace(",", "+")] if suite.only else []
    parts += ["bos"] * settings.add_bos + [f"context{context}"] * bool(settings.context)
    identity = backend.identity.describe() | {"battery": suite.version, "items": suite.describe()["items_sha256"]}
    identity |= {"add_bos": settings.add_bos, "context": context}
    return FolderWriter(folder_path(Path(settings.out), settings.name, parts), identity)


def _setup(settings: Settings, suite: Suite, backend: TransformersBackend, context: int) -> Json:
    return {
        **backend.identity.describe(),
        "thinking": "none",
        **suite.describe(),
        "add_bos_token": settings.add_bos,
        "context": context,
        "license_tag": backend.files.licence(),
        "runtime": backend.describe(),
        "hardware": machine.hardware(),
        "packages": machine.packages(),
        "command": settings.command(**backend.identity.flags),
    }
