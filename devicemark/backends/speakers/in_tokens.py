"""Chat over a runtime that speaks token ids: our template going in, the raw text coming out."""

from collections.abc import Sequence
from dataclasses import replace

from devicemark.backends.base import AddsStartToken, TokenBackend
from devicemark.backends.speakers.seam import Listener, Request, Said, Terms, check_context
from devicemark.chat.families import PROBE_QUESTION, PROBE_TOKENS
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.template import DUMMY_MESSAGE, PINNED_DATE
from devicemark.engine.job import Generation, Job
from devicemark.options import ChatOptions
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError


class TokenSpeaker:
    def __init__(self, backend: TokenBackend, chat: ChatOptions, on_server: bool) -> None:
        self._backend, self._chat, self._on_server = backend, chat, on_server
        model = backend.identity.model
        self._start: list[int] = []
        self._template = chat_template(backend.vocabulary, model)
        self.profile = read_profile(self._template, backend.vocabulary, chat.thinking_mode, chat.marker_override)
        fingerprint = {"template": self._template.sha256, **self.profile.fingerprint()}
        self.identity = replace(backend.identity, fingerprint=fingerprint)
        ids = (backend.vocabulary.token_id(token) for token in self.profile.stop_tokens)
        self._stop_ids = frozenset(token for token in ids if token is not None)
        if not self._stop_ids:
            raise DevicemarkError(f"{model} names no end token, so no reply would end. Set its `eos_token`.")

    def check_fit(self, requests: Sequence[Request], thinking: bool) -> None:
        self._start = self._missing_start(thinking)
        sizes = [(len(self._encode(request.message, thinking)), request.cap) for request in requests]
        check_context(self._backend.context, *max(sizes, key=sum), self._on_server)

    def settle(self, thinking: bool, recorded: Json | None) -> Terms:
        missing = self._missing_start(thinking)
        # Release 0.1.0 added no BOS. A run that it began goes on without, and says so, rather than blend the two.
        self._start = missing if recorded is None or recorded.get("bos_added") else []
        if self.profile.needs_probe:
            probed = Profile.from_description(recorded) if recorded else None
            if probed is None or self._chat.marker_override not in (None, probed.markers):
                probed = self.profile.after_probe(self._probe())
            self.profile = probed
        description = self.profile.describe() | {
            "template_sha256": self._template.sha256,
            "rendered": self._template.prompt(DUMMY_MESSAGE, self.profile.arguments(thinking)),
            "bos_added": bool(self._start),
            "pinned_date": PINNED_DATE.date().isoformat(),
            "stop_token_ids": sorted(self._stop_ids),
        }
        deviations = () if self._start == missing else ("prompts that lack the model's BOS token",)
        return Terms(self.profile, description, deviations)

    def answer(self, requests: Sequence[Request], thinking: bool, listener: Listener) -> None:
        caps = [request.cap for request in requests]
        job = Job(
            [self._encode(request.message, thinking) for request in requests],
            max(caps),
            self._stop_ids,
            on_reply=lambda generation: listener.on_reply(requests[generation.index], self._read(generation)),
            on_tokens=listener.on_tokens,
            caps=caps,
            on_failure=lambda index, why: listener.on_failure(requests[index], why),
        )
        self._backend.generate(job)

    def describe(self) -> Json:
        self._backend.load()
        return self._backend.describe()

    def close(self) -> None:
        self._backend.close()

    def _missing_start(self, thinking: bool) -> list[int]:
        start = self._backend.start_token() if isinstance(self._backend, AddsStartToken) else None
        return [] if start is None or self._as_written(DUMMY_MESSAGE, thinking)[0] == start else [start]

    def _as_written(self, message: str, thinking: bool) -> list[int]:
        return self._backend.encode(self._template.prompt(message, self.profile.arguments(thinking)))

    def _encode(self, message: str, thinking: bool) -> list[int]:
        return self._start + self._as_written(message, thinking)

    def _read(self, generation: Generation) -> Said:
        ids, text = generation.ids, self._backend.decode(generation.ids)
        # llama.cpp ends on tokens of its own choosing too, which the splitter would not know to cut.
        if not generation.capped and not any(token in text for token in self.profile.stop_tokens):
            text = self._backend.decode(ids[:-1])
        return Said(text, "limit" if generation.capped else "model", len(ids), token_ids=ids, model=generation.model)

    def _probe(self) -> str:
        self._backend.load()
        replies: list[Generation] = []
        self._backend.generate(Job([self._encode(PROBE_QUESTION, False)], PROBE_TOKENS, self._stop_ids, replies.append))
        return self._backend.decode(replies[0].ids)
