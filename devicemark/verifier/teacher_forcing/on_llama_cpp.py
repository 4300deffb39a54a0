"""Teacher forcing on llama-server. It gives no logprobs for a prompt's tokens, so each token takes a request."""

import math

from pydantic import AliasPath, BaseModel, Field

from devicemark.core.sampling import Draws
from devicemark.runtimes.llama_cpp.backend import GgufBackend
from devicemark.runtimes.llama_cpp.client import GREEDY
from devicemark.verifier.teacher_forcing.search import Prediction
from devicemark.verifier.teacher_forcing.tolerance import Tolerance

_TOP_K = 20
_TOP_LOGPROBS = AliasPath("completion_probabilities", 0, "top_logprobs")


class _Candidate(BaseModel):
    id: int
    logprob: float


class _Completion(BaseModel):
    top: list[_Candidate] = Field(min_length=1, validation_alias=_TOP_LOGPROBS)


class LlamaCppPredictor:
    most_guesses = 1

    def __init__(self, backend: GgufBackend) -> None:
        self._backend = backend
        # The server gives no logprobs if its token ends within a character, so a bias forces a whole one.
        # The logprobs are computed before the bias is applied.
        bias = [[backend.encode("a")[-1], 1000]]
        self._options = GREEDY | {"n_predict": 1, "n_probs": _TOP_K, "cache_prompt": True, "logit_bias": bias}

    def predict(
        self, prompt: list[int], reply: list[int], guesses: list[int], draws: Draws | None, tolerance: Tolerance
    ) -> list[Prediction]:
        tokens = prompt + reply
        endpoint = self._backend.endpoint(len(tokens) + 1)
        done = endpoint.exchange(
            "/completion", self._options | {"prompt": tokens}, lambda events: _Completion.model_validate(next(events))
        )
        gaps = {one.id: done.top[0].logprob - one.logprob for one in done.top}
        return [Prediction(gaps, guesses[0], gaps.get(guesses[0], math.inf))]
