"""llama-server's own API, in token ids."""

import functools
from collections.abc import Callable

from devicemark.backends.endpoint import Endpoint, Transient, context_ran_out, run_concurrently
from devicemark.records import Json
from devicemark.tokens import Generation, Job

# A GGUF or the server's flags may carry other defaults, so every sampler is named.
BASIC_GREEDY: Json = {
    "temperature": 0,
    "top_k": 1,
    "seed": 0,
    "repeat_penalty": 1.0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
GREEDY = BASIC_GREEDY | {
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "typical_p": 1.0,
    "dynatemp_range": 0,
    "mirostat": 0,
}


class LlamaClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.token_id = functools.cache(self._token_id)

    def encode(self, text: str) -> list[int]:
        body = {"content": text, "add_special": False, "parse_special": True}
        return self._endpoint.post("/tokenize", body, lambda answer: list(answer["tokens"]))

    def decode(self, ids: list[int]) -> str:
        return self._endpoint.post("/detokenize", {"tokens": ids}, lambda answer: str(answer["content"]))

    def generate(self, job: Job, concurrency: int, while_waiting: Callable[[], None] | None = None) -> None:
        stops = [self.decode([token]) for token in job.stop_ids]
        options = GREEDY | {"n_predict": job.max_tokens, "return_tokens": True, "cache_prompt": False}
        options |= {"stop": stops, "preserved_tokens": stops, "ignore_eos": not stops, "samplers": ["top_k"]}

        def complete(index: int) -> Generation:
            body = options | {"prompt": job.prompts[index]}
            return self._endpoint.post("/completion", body, functools.partial(_read, job, index))

        run_concurrently(complete, len(job.prompts), concurrency, job.deliver, while_waiting)

    def _token_id(self, token: str) -> int | None:
        ids = self.encode(token)
        return ids[0] if len(ids) == 1 else None


def _read(job: Job, index: int, answer: Json) -> Generation:
    ids, how = answer["tokens"], answer["stop_type"]
    if how not in ("eos", "word", "limit") or not ids:
        raise Transient(f"a reply that ended with {how!r} after {len(ids)} tokens")
    generation = job.generation(index, ids)
    if how == "limit" and not generation.capped and generation.ids[-1] not in job.stop_ids:
        raise context_ran_out(len(ids), job.max_tokens)
    return Generation(index, generation.ids, generation.capped and how == "limit")
