"""Reading on llama-server. It tells nothing of a prompt's own tokens, so each token takes a request."""

import math

from pydantic import BaseModel, Field

from devicemark.runtimes.llama_cpp.backend import GgufBackend
from devicemark.runtimes.llama_cpp.client import GREEDY
from devicemark.verifier.replay.reader import Choices

_LIKELIEST = 20


class _Candidate(BaseModel):
    id: int
    logprob: float


class _Position(BaseModel):
    top_logprobs: list[_Candidate] = Field(min_length=1)


class _Completion(BaseModel):
    completion_probabilities: list[_Position] = Field(min_length=1)


class LlamaCppReader:
    most_guesses = 1

    def __init__(self, backend: GgufBackend) -> None:
        self._backend = backend
        # The server says nothing of a token that ends within a character, so it is made to write a whole one.
        # The probabilities are those from before the bias.
        bias = [[backend.encode("a")[-1], 1000]]
        self._options = GREEDY | {"n_predict": 1, "n_probs": _LIKELIEST, "cache_prompt": True, "logit_bias": bias}

    def read(self, prompt: list[int], reply: list[int], guesses: list[int]) -> list[Choices]:
        tokens = prompt + reply
        endpoint = self._backend.endpoint(len(tokens) + 1)
        done = endpoint.exchange(
            "/completion", self._options | {"prompt": tokens}, lambda events: _Completion.model_validate(next(events))
        )
        candidates = done.completion_probabilities[0].top_logprobs
        gaps = {one.id: candidates[0].logprob - one.logprob for one in candidates}
        return [Choices(gaps, guesses[0], gaps.get(guesses[0], math.inf))]
