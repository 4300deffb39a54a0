"""Asking the model a suite's questions. Replies are yielded in the batches that they are computed in."""

from collections.abc import Generator, Iterator
from contextlib import closing

from devicemark.core.events import Finished, Generated
from devicemark.core.item import ItemId
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.likelihood import scoring
from devicemark.likelihood.encoding import GENERATED_TOKENS, Option
from devicemark.likelihood.question import Question
from devicemark.runtimes.transformers import TransformersBackend
from devicemark.support.reporter import Reporter


def score_options(
    backend: TransformersBackend,
    questions: list[tuple[Question, list[Option]]],
    pending: set[ItemId],
    batch_size: int | None,
    reporter: Reporter,
) -> Iterator[dict[ItemId, Reply]]:
    """The batches are made from all the questions, so that a resumed run rounds as an unbroken one does."""
    last = max((nth for nth, (question, _) in enumerate(questions) if question.id in pending), default=-1)
    backend.check_tokens(option.tokens for _, options in questions for option in options)
    for indices in scoring.batches((options for _, options in questions), backend.engine, batch_size):
        if indices[0] > last:
            return
        batch = [questions[index] for index in indices]
        if not any(question.id in pending for question, _ in batch):
            continue
        flat = [option for _, options in batch for option in options]
        sums = iter(scoring.log_likelihoods(backend.engine, flat))
        reporter.tokens(sum(option.scored for option in flat))
        yield {
            question.id: Reply(
                loglikelihoods=[next(sums) for _ in options],
                tokens=[option.scored for option in options],
                truncated=any(option.truncated for option in options),
            )
            for question, options in batch
        }


def generate_answers(
    backend: TransformersBackend, questions: list[tuple[Question, Option]], reporter: Reporter
) -> Generator[dict[ItemId, Reply], None, None]:
    if not questions:
        return
    until, vocabulary = questions[0][0].until, backend.vocabulary
    stop_ids = frozenset(token for name in vocabulary.end_tokens if (token := vocabulary.token_id(name)) is not None)

    def should_stop(ids: list[int]) -> bool:
        tail = backend.decode(ids[-max(map(len, until)) :])
        return any(stop in tail for stop in until)

    asked = {TokenRequest(pair[1].tokens, GENERATED_TOKENS, stop_ids, should_stop): pair for pair in questions}
    with closing(backend.generate(list(asked))) as events:
        for event in events:
            if isinstance(event, Generated):
                reporter.tokens(event.tokens)
            elif isinstance(event, Finished):
                question, prompt = asked[event.request]
                text = backend.files.tokenizer.decode(event.reply.token_ids, skip_special_tokens=True)
                for stop in until:
                    text = text.partition(stop)[0]
                count = event.reply.generated_tokens
                yield {question.id: Reply(answer=text, generated_tokens=count, truncated=prompt.truncated)}
