"""llama-server's own API, in token ids."""

import functools
import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, TypeAdapter

from devicemark.chat.template import Template, Vocabulary
from devicemark.core.events import Events, Finished, Generated
from devicemark.core.reply import Reply
from devicemark.core.request import TokenRequest
from devicemark.core.sampling import SETTINGS
from devicemark.core.timing import Readings, Timeline
from devicemark.runtimes.http.client import NO_PENALTIES, TokenClient, TokenIds, sampling_fields, token_reply
from devicemark.runtimes.http.pool import Batch, OnTokens, Pool
from devicemark.runtimes.trial import Trial
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

# Ollama takes these too.
BASIC_GREEDY = NO_PENALTIES | {"temperature": 0, "top_k": 1, "repeat_penalty": 1.0}
_SAMPLERS_OFF: Json = {"dry_multiplier": 0, "xtc_probability": 0, "typical_p": 1.0, "dynatemp_range": 0, "mirostat": 0}
GREEDY = BASIC_GREEDY | _SAMPLERS_OFF
# Its own order applies the temperature last, which changes what top-p and min-p keep.
SAMPLER_ORDER: Json = {"samplers": list(SETTINGS)}
# Some builds parse even a raw completion as chat, and answer 500 on invalid UTF-8. This parser does nothing.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})
_OPTIONS = GREEDY | {"samplers": ["top_k"], "return_tokens": True, "cache_prompt": False, "chat_parser": _NO_PARSER}


class _SlotSettings(BaseModel):
    n_ctx: NonNegativeInt = 0


class Props(BaseModel):
    """The response to `/props`. A router's holds only its role, and each of its models has its own."""

    default_generation_settings: _SlotSettings | None = None
    role: str = ""
    total_slots: NonNegativeInt = 0
    model_path: str = ""
    chat_template: str = ""
    bos_token: str = ""
    eos_token: str = ""
    build_info: str = ""

    @property
    def is_llama(self) -> bool:
        return self.default_generation_settings is not None

    @property
    def context(self) -> int | None:
        return (self.default_generation_settings.n_ctx or None) if self.default_generation_settings else None


class _Text(BaseModel):
    content: str


class _Timings(BaseModel):
    """By the server's own clock: up to the first token, and from there to the last."""

    prompt_ms: NonNegativeFloat
    predicted_ms: NonNegativeFloat


class _Completion(BaseModel):
    tokens: TokenIds = Field(min_length=1)
    stop_type: Literal["eos", "word", "limit"]
    model: str | None = None
    timings: _Timings | None = None

    def timeline(self, polled: Timeline) -> Timeline | None:
        """`polled` has the counts that were seen along the way, each with its seconds before the reply arrived."""
        if not self.timings:
            return None
        first, total = self.timings.prompt_ms / 1000, (self.timings.prompt_ms + self.timings.predicted_ms) / 1000
        points = [(1, first)]
        for count, ago in polled:
            # During the prefill, a slot still shows the last request's count.
            if points[-1][0] < count < len(self.tokens) and points[-1][1] < total - ago:
                points.append((count, total - ago))
        return [(count, round(seconds, 3)) for count, seconds in (*points, (len(self.tokens), total))]


class _SlotState(BaseModel):
    n_decoded: int


class _Slot(BaseModel):
    is_processing: bool
    # Newer builds wrap the state in a list.
    next_token: list[_SlotState] | _SlotState = []

    @property
    def decoded(self) -> int:
        states = self.next_token if isinstance(self.next_token, list) else [self.next_token]
        return sum(state.n_decoded for state in states) if self.is_processing else 0


_SLOTS = TypeAdapter(list[_Slot])


class LlamaClient(TokenClient):
    def __init__(self, pool: Pool, props: Props, model: str | None = None) -> None:
        """`model` is needed only by a router."""
        super().__init__(pool, model, props.context)
        self._routing = {"model": model} if model else {}
        variables = {"bos_token": props.bos_token, "eos_token": props.eos_token}
        template = Template(props.chat_template, {name: token for name, token in variables.items() if token})
        ends = (props.eos_token,) if props.eos_token else ()
        self.vocabulary = Vocabulary(template, ends, functools.cache(self._token_id))

    def encode(self, text: str, add_special: bool = False) -> list[int]:
        return self.tokenize(self._routing | {"content": text, "add_special": add_special, "parse_special": True})

    def decode(self, ids: list[int]) -> str:
        return self.endpoint.post("/detokenize", self._routing | {"tokens": ids}, _Text.model_validate).content

    def start_token(self) -> int | None:
        """The server is asked, since it adds a BOS for some tokenizers even if the GGUF's header has no such flag."""
        first = self.encode("a", add_special=True)[0]
        return None if first == self.encode("a")[0] else first

    def ping(self) -> Reply:
        return Reply(served_model=self._complete({"prompt": "a", "n_predict": 1}).model)

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        body = {"prompt": prompt, "n_predict": 1 + decoded, "ignore_eos": True}
        done = self.pool.require(lambda _: self._complete(body))
        if not done.timings:
            raise DevicemarkError("This llama-server does not say how long a reply took. Update llama.cpp.")
        times = done.timings.prompt_ms, done.timings.predicted_ms
        prefill, decode = (max(milliseconds / 1000, 1e-6) for milliseconds in times)
        return Trial(len(prompt), prefill, len(done.tokens) - 1, decode)

    def generate(
        self, requests: Sequence[TokenRequest], take_readings: Callable[[], Readings] | None = None
    ) -> Events[TokenRequest]:
        """Its streams omit tokens that end inside a character, so replies are not streamed and progress is polled.

        With `take_readings`, which needs a server of one slot, each reply has those and its timeline.
        """
        stops = [self.decode([token]) for token in requests[0].stop_ids]
        ending = {"stop": stops, "preserved_tokens": stops, "ignore_eos": not stops}
        # Tokens, for the progress line only.
        finished = running = reported = 0
        polled: Timeline = []

        def attempt(request: TokenRequest, on_tokens: OnTokens) -> Reply:
            sampling = sampling_fields(request.draws) | SAMPLER_ORDER if request.draws else {}
            polled.clear()
            done = self._complete(ending | sampling | {"prompt": request.prompt, "n_predict": request.max_tokens})
            reply, now = token_reply(request, done.tokens, done.stop_type == "limit", done.model), time.monotonic()
            if not take_readings:
                return reply
            timeline = done.timeline([(count, now - then) for count, then in polled if then < now])
            return replace(reply, timeline=timeline, readings=take_readings().as_json() or None)

        def unreported(total: int) -> int:
            nonlocal reported
            # The total dips between a slot's end and its reply's arrival.
            before, reported = reported, max(total, reported)
            return reported - before

        def poll() -> int | None:
            nonlocal running
            path = f"/slots?{urlencode(self._routing)}".removesuffix("?")
            if (slots := self.endpoint.poll(path, _SLOTS.validate_python)) is None:
                return None
            before, running = running, sum(slot.decoded for slot in slots)
            polled.append((running, time.monotonic()))
            return None if running == before else unreported(finished + running)

        fitting = (self.context or 0) // max(request.max_length for request in requests)
        # A copy of the pool, since a batch may lower its concurrency to fit its own requests.
        with closing(Batch(replace(self.pool), requests, attempt, self.ping, poll, fitting).run()) as events:
            for event in events:
                if isinstance(event, Finished):
                    finished += event.reply.generated_tokens or 0
                    yield Generated(unreported(finished))
                yield event

    def describe(self) -> Json:
        return {"server": "llama-server"} | super().describe()

    def _complete(self, body: Json) -> _Completion:
        return self.endpoint.request("/completion", _OPTIONS | self._routing | body, _Completion.model_validate)

    def _token_id(self, token: str) -> int | None:
        ids = self.encode(token)
        return ids[0] if len(ids) == 1 else None
