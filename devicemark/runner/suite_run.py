"""One folder of a likelihood suite: its config, its log-likelihoods and its picks."""

from contextlib import closing
from functools import cached_property
from pathlib import Path

from devicemark.core.config import RunConfig
from devicemark.core.item import ReplyId, label
from devicemark.core.notices import Notice
from devicemark.core.options import RuntimeOptions
from devicemark.core.reply import Reply
from devicemark.core.spec import RunSpec
from devicemark.likelihood.asking import generate_answers, score_options
from devicemark.likelihood.encoding import Encoder, Option
from devicemark.likelihood.question import suite_line
from devicemark.likelihood.suites import Suite
from devicemark.runner.command import command_line
from devicemark.runner.job import NewReplies
from devicemark.runtimes.artifact import runtime_for
from devicemark.runtimes.local import BackendArguments, open_files
from devicemark.runtimes.model_files import ModelFiles
from devicemark.runtimes.transformers import TransformersBackend
from devicemark.store.deviations import deviations_of_options
from devicemark.store.items import read_result
from devicemark.store.journal import JOURNAL, Replies
from devicemark.store.setup_file import validating
from devicemark.store.writer import FolderWriter, Target
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter

# lm-eval's, for a model that states none.
_DEFAULT_CONTEXT = 2048


def open_for_suite(
    spec: RunSpec, runtime: RuntimeOptions, reporter: Reporter, in_memory: ModelFiles | None
) -> tuple[TransformersBackend, int]:
    """The model, and the length of the context that it is given."""
    if (runtime.backend or runtime_for(spec.model.model, spec.model.revision)) not in (None, "transformers"):
        raise DevicemarkError(
            "The likelihood suites run on transformers only. Give --model the model's Hub id or folder."
        )
    files, given = in_memory or open_files(spec.model), spec.likelihood.context
    if given and files.context and given > files.context:
        raise DevicemarkError(f"--context is {given}, but the model has only {files.context} positions. Lower it.")
    backend = TransformersBackend(BackendArguments(spec.model, runtime, reporter, in_memory=files))
    stated = files.tokenizer.model_max_length
    return backend, given or files.context or (int(stated) if stated < 1e9 else _DEFAULT_CONTEXT)


class SuiteRun:
    """A `PlannedRun`."""

    def __init__(
        self,
        spec: RunSpec,
        target: Target,
        backend: TransformersBackend,
        suite: Suite,
        context: int,
        reporter: Reporter,
    ) -> None:
        self.target, self.spec, self._backend, self._reporter = target, spec, backend, reporter
        self._suite, self._context = suite, context
        self._questions = {question.id: question for question in suite.questions}
        self.order = suite.order

    def command(self, limit: int | None = None) -> str:
        resolved = self._backend.info.flags | ({"limit": limit} if limit else {})
        return command_line(["run"], vars(self.spec).values(), resolved)

    def describe_prefix(self, limit: int) -> Json:
        return self._suite.limited(limit).describe()

    def request_hash(self, item: ReplyId) -> str:
        return json_hash([self._questions[item[:2]].until, *map(vars, self._encoded[item])])

    def wrote(self, folder: Path, stored: RunConfig, replies: Replies) -> bool:
        return True

    def keep_evidence(self, folder: Path) -> None:
        pass

    def configure(self, stored: RunConfig | None) -> RunConfig:
        # A question that cannot be encoded is refused before the model is loaded.
        _ = self._encoded
        dtype, options, suite = self._backend.info.dtype or "", self.spec.likelihood, self._suite
        return RunConfig(
            **self._backend.info.describe(),
            **self._suite.describe(),
            deviations=deviations_of_options(suite.version, suite.limit, suite.only) + suite.wrong_sizes,
            limit_rule=suite.limit_rule,
            thinking="none",
            add_bos_token=options.add_bos,
            context=self._context,
            license_tag=stored.license_tag if stored else self._backend.files.licence(),
            model_type=options.model_type or (stored.model_type if stored else None),
            notices=[] if dtype == "float32" else [Notice(code="low_precision", text=dtype)],
        )

    def confirm_model(self) -> None:
        pass

    def describe_runtime(self) -> Json:
        return self._backend.describe()

    def reused(self, reply: Reply) -> Reply:
        return reply

    def generate(self, writers: dict["SuiteRun", FolderWriter], horizon: int | None) -> NewReplies:
        pending = {item for item in self.order.items(horizon) if item not in writers[self].replies}
        batch_size = self.spec.runtime.batch_size
        asked = [(self._questions[item], self._encoded[item]) for item in self.order.ids]
        with_options = [(question, options) for question, options in asked if not question.judge]
        for replies in score_options(self._backend, with_options, pending, batch_size, self._reporter):
            yield self, dict(replies.items())
        unanswered = [
            (question, options[0]) for question, options in asked if question.judge and question.id in pending
        ]
        with closing(generate_answers(self._backend, unanswered, self._reporter)) as answers:
            for replies in answers:
                yield self, dict(replies.items())

    def grade(self, item: ReplyId, reply: Reply) -> Json:
        with validating(f"{self.target.path / JOURNAL}, {label(item)}"):
            read_result(line := suite_line(self._questions[item[:2]], reply))
            return line

    def grade_all(self, config: RunConfig, replies: Replies) -> list[Json]:
        return [self.grade(item, replies[item]) for item in self._questions if item in replies]

    @cached_property
    def _encoded(self) -> dict[ReplyId, list[Option]]:
        """Each question's options, or else its prompt, whose answer is generated."""
        encoder = Encoder(self._backend.files.tokenizer, self.spec.likelihood.add_bos, self._context)
        return {one.id: [encoder.prompt(one)] if one.judge else encoder.options(one) for one in self._suite.questions}
