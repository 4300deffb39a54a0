"""Asking the model a suite's questions. Each result is a line of the journal."""

from collections.abc import Callable

from devicemark.engine.job import Generation, Job
from devicemark.likelihood import scoring
from devicemark.likelihood.encoding import GENERATED_TOKENS, Option
from devicemark.likelihood.question import Question
from devicemark.records import ItemId
from devicemark.runtimes.transformers import TransformersBackend
from devicemark.support.data import Json


def choose(
    backend: TransformersBackend,
    chosen: list[tuple[Question, list[Option]]],
    pending: set[ItemId],
    batch_size: int | None,
    keep: Callable[[list[Json]], None],
    on_tokens: Callable[[int], None],
) -> None:
    for indices in scoring.batches((options for _, options in chosen), backend.engine, batch_size):
        batch = [chosen[index] for index in indices]
        if not any(question.id in pending for question, _ in batch):
            continue
        flat = [option for _, options in batch for option in options]
        sums = iter(scoring.log_likelihoods(backend.engine, flat))
        on_tokens(sum(option.scored for option in flat))
        keep(
            [
                _result(
                    question, options, loglikelihoods=[next(sums) for _ in options], tokens=[o.scored for o in options]
                )
                for question, options in batch
            ]
        )


def generate(
    backend: TransformersBackend,
    asked: list[tuple[Question, Option]],
    keep: Callable[[list[Json]], None],
    on_tokens: Callable[[int], None],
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
    backend.generate(Job(prompts, GENERATED_TOKENS, stop_ids, finished, on_tokens, is_complete))


def _result(question: Question, options: list[Option], **fields: object) -> Json:
    return {
        "test": question.test,
        "key": question.key,
        **fields,
        "truncated": any(option.truncated for option in options),
    }
