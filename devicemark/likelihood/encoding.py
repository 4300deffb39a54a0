"""From a question's text to the token ids that are scored, cut from the left to fit."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from devicemark.core.item import label
from devicemark.likelihood.question import Question
from devicemark.support.data import whole_characters
from devicemark.support.errors import DevicemarkError

GENERATED_TOKENS = 256


@dataclass(frozen=True)
class Option:
    """The last `scored` tokens are the ending."""

    tokens: list[int]
    scored: int
    truncated: bool


class Encoder:
    """`context` is the most positions that the model may see."""

    def __init__(self, tokenizer: Any, add_bos: bool, context: int) -> None:
        self._tokenizer, self._context = tokenizer, context
        self._bos = tokenizer.bos_token_id if add_bos else None
        if add_bos and self._bos is None:
            raise DevicemarkError("This model's tokenizer has no BOS token. Leave out --add-bos.")
        self._start = lru_cache(8)(self._encode_start)

    def options(self, question: Question) -> list[Option]:
        # The last token is only predicted, so it takes no position.
        most = min(self._context + 1, question.most_tokens or self._context + 1)
        options = []
        for context, ending in question.pairs:
            start, end = self._pair(context, ending, question.apart)
            if not start or not 0 < len(end) < most:
                raise DevicemarkError(
                    f"{label(question.id)} has an ending of {len(end)} tokens after a context of {len(start)}. Both "
                    f"need a token, and the ending must fit in {most - 1}. Correct the item, or raise --context."
                )
            options.append(Option((start + end)[-most:], len(end), len(start) + len(end) > most))
        return options

    def prompt(self, question: Question) -> Option:
        room = self._context - GENERATED_TOKENS
        if room < 1:
            raise DevicemarkError(
                f"{question.test} generates {GENERATED_TOKENS} tokens, and the context is only {self._context}. "
                "Raise --context, or leave that benchmark out with --only."
            )
        tokens = self._start(question.contexts[0], True)
        return Option(tokens[-room:], 0, len(tokens) > room)

    def _pair(self, context: str, ending: str, apart: bool) -> tuple[list[int], list[int]]:
        if apart:
            return self._start(context, False), self._encode(ending, False)
        # As in lm-eval, a context's trailing space belongs to the ending.
        start = self._start(context.rstrip(), True)
        return start, self._encode_start(context + ending, True)[len(start) :]

    def _encode_start(self, text: str, special: bool) -> list[int]:
        tokens = self._encode(text, special)
        return tokens if self._bos is None or tokens[:1] == [self._bos] else [self._bos, *tokens]

    def _encode(self, text: str, special: bool) -> list[int]:
        return list(self._tokenizer.encode(whole_characters(text), add_special_tokens=special, verbose=False))
