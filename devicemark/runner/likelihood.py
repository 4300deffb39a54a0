"""The line for base models: suite, tokens, log-likelihoods, picks."""

from contextlib import closing
from dataclasses import replace

from devicemark.batteries.battery import battery_suffixes
from devicemark.batteries.sources import data_folder
from devicemark.likelihood.asking import choose, generate
from devicemark.likelihood.encoding import Encoder
from devicemark.likelihood.results import item_row
from devicemark.likelihood.suites import Suite, load_suite
from devicemark.options import RunOptions
from devicemark.records import ItemId, Row, Setup, label, row_id
from devicemark.runner.attempt import Keep, attempt
from devicemark.runner.own_folder import own_folder
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.model_sources import open_files
from devicemark.runtimes.transformers import TransformersBackend
from devicemark.store.journal import JOURNAL
from devicemark.store.reader import Run, validating
from devicemark.store.rows import read_row
from devicemark.store.writer import Claim, FolderWriter, dtype_begun
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter

# lm-eval's, for a model that states none.
_DEFAULT_CONTEXT = 2048
_REFUSED = "to a likelihood suite"


def run_likelihood(options: RunOptions, reporter: Reporter) -> Run:
    suite, runtime = suite_asked_for(options), options.runtime
    files, context = open_for_suite(options)
    path, displaces = own_folder(options, _name_parts(options, files.name, suite, context), files.sha256)
    claim = Claim(path, {"model_sha256": files.sha256}, displaces=displaces)
    if runtime.dtype in (None, "auto"):
        # Options often differ by less than 16 bits can tell, so no device chooses them for us.
        runtime = replace(runtime, dtype=dtype_begun([claim]) or "float32")
    with closing(TransformersBackend(files, runtime, reporter)) as backend:
        return attempt(SuiteWork(options, suite, backend, context, claim, reporter), reporter)


def suite_asked_for(options: RunOptions) -> Suite:
    asked = options.battery
    options.chat.refuse(_REFUSED)
    options.budget.refuse(_REFUSED)
    options.system.refuse(_REFUSED)
    options.server.refuse(_REFUSED)
    options.runtime.refuse(_REFUSED, "llama_server", "executorch_python")
    data_dir = data_folder(asked.data_dir)
    return load_suite(asked.battery, data_dir, asked.battery_seed, options.likelihood.only, asked.limit)


def open_for_suite(options: RunOptions) -> tuple[ModelFiles, int]:
    """The model's small files, and the context that it is given."""
    model = options.model
    if (options.runtime.backend or runtime_for(model.model, model.revision)) not in (None, "transformers"):
        raise DevicemarkError(
            "The likelihood suites run on transformers only. Give --model the model's Hub id or folder."
        )
    files = open_files(model)
    return files, _context(files, options.likelihood.context)


def _context(files: ModelFiles, given: int | None) -> int:
    if given and files.context and given > files.context:
        raise DevicemarkError(f"--context is {given}, but the model has only {files.context} positions. Lower it.")
    files.check_runnable()
    stated = files.tokenizer.model_max_length
    return given or files.context or (int(stated) if stated < 1e9 else _DEFAULT_CONTEXT)


def _name_parts(options: RunOptions, model: str, suite: Suite, context: int) -> list[str]:
    parts = [model, *battery_suffixes(suite.name, suite.seed, suite.limit)]
    if suite.only:
        parts.append(suite.only.replace(",", "+"))
    if options.likelihood.add_bos:
        parts.append("bos")
    if options.likelihood.context:
        parts.append(f"context{context}")
    return parts


class SuiteWork:
    def __init__(
        self,
        options: RunOptions,
        suite: Suite,
        backend: TransformersBackend,
        context: int,
        claim: Claim,
        reporter: Reporter,
    ) -> None:
        self._suite, self._backend, self._context, self._reporter = suite, backend, context, reporter
        self._options, self._batch_size = options.likelihood, options.runtime.batch_size
        self._questions = {question.id: question for question in suite.questions}
        encoder = Encoder(backend.files.tokenizer, self._options.add_bos, context)
        self._chosen = [(question, encoder.options(question)) for question in suite.questions if not question.judge]
        self._generated = [(question, encoder.prompt(question)) for question in suite.questions if question.judge]
        identity = backend.identity.describe() | {"battery": suite.version, "items": suite.describe()["items_sha256"]}
        self.claim = replace(claim, identity=identity | {"add_bos": self._options.add_bos, "context": context})
        self.ids, self.command = list(self._questions), options.command(backend.identity.flags)

    def wrote(self, begun: Setup, journal: dict[ItemId, Json]) -> bool:
        return True

    def settle(self, begun: Setup | None) -> Setup:
        dtype = self._backend.identity.dtype
        rounded = f"Warning: scored in {dtype}, whose rounding changes close picks. Published figures are in float32."
        return Setup(
            **self._backend.identity.describe(),
            **self._suite.describe(),
            thinking="none",
            add_bos_token=self._options.add_bos,
            context=self._context,
            license_tag=begun.license_tag if begun else self._backend.files.licence(),
            model_type=self._options.model_type or (begun.model_type if begun else None),
            notices=[] if dtype == "float32" else [rounded],
        )

    def runtime(self) -> Json:
        return self._backend.describe()

    def produce(self, pending: list[ItemId], keep: Keep, folder: FolderWriter) -> None:
        lacking, on_tokens = set(pending), self._reporter.tokens
        options = [option for _, options in self._chosen for option in options]
        self._backend.check_tokens(option.tokens for option in options)
        choose(self._backend, self._chosen, lacking, self._batch_size, keep, on_tokens)
        generate(self._backend, [pair for pair in self._generated if pair[0].id in lacking], keep, on_tokens)

    def grade(self, result: Json) -> Row:
        with validating(f"{self.claim.path / JOURNAL}, {label(row_id(result))}"):
            return read_row(item_row(self._questions[row_id(result)], result))

    def finish(self, results: list[Json], folder: FolderWriter) -> Run:
        return folder.finish([self.grade(result) for result in results])
