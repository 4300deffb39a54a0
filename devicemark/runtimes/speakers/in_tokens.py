"""Chat over a runtime that speaks token ids: our template going in, the raw text coming out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from devicemark.chat.closing import Closing, closing_for
from devicemark.chat.families import PROBE_QUESTION, PROBE_TOKENS, THINK
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.system import system_arguments
from devicemark.chat.template import DUMMY_MESSAGE, PINNED_DATE
from devicemark.engine.job import Branching, Generation, Job
from devicemark.options import ChatOptions
from devicemark.runtimes.base import AddsStartToken, ExportedContext, LocalBackend, TokenBackend
from devicemark.runtimes.speakers.seam import Listener, Request, Said, Server, Terms, check_context
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError


class TokenSpeaker:
    def __init__(self, backend: TokenBackend, chat: ChatOptions, server: Server | None = None) -> None:
        self.backend, self._chat, self.server = backend, chat, server
        model = backend.identity.model
        self._start: list[int] = []
        self._arguments: dict[tuple[str | None, bool], Json] = {}
        self._template = chat_template(backend.vocabulary, model)
        self.profile = read_profile(self._template, backend.vocabulary, chat.thinking_mode, chat.marker_override)
        fingerprint = {**backend.identity.fingerprint, "template": self._template.sha256, **self.profile.fingerprint()}
        self.identity = replace(backend.identity, fingerprint=fingerprint)
        ids = (backend.vocabulary.token_id(token) for token in self.profile.stop_tokens)
        self._stop_ids = frozenset(token for token in ids if token is not None)
        if not self._stop_ids:
            raise DevicemarkError(f"{model} names no end token, so no reply would end. Set its `eos_token`.")

    def check_fit(self, requests: Sequence[Request], *thinking: bool) -> None:
        self._start = self._missing_start(thinking[0])
        sizes = [(len(self.prompt_ids(request, on)), request.cap) for request in requests for on in thinking]
        prompt, cap = max(sizes, key=sum)
        is_exported = isinstance(self.backend, ExportedContext)
        check_context(self.backend.context, prompt, cap, self.server is not None, is_exported)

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
        asked: list[Request] = []
        prompts: list[list[int]] = []
        caps: list[int] = []
        points: list[tuple[int, ...]] = []

        def add(more: Sequence[Request]) -> range:
            for request in more:
                asked.append(request)
                prompts.append([*self.prompt_ids(request, thinking), *request.begun])
                caps.append(request.cap - len(request.begun))
                points.append(tuple(length - len(request.begun) for length in request.branches_at))
            return range(len(asked) - len(more), len(asked))

        def on_reply(generation: Generation) -> None:
            listener.on_reply(asked[generation.index], self._read(generation, asked[generation.index].begun))

        def grow(index: int, ids: list[int]) -> range:
            more = (
                listener.on_growth and points[index] and listener.on_growth(asked[index], [*asked[index].begun, *ids])
            )
            return add(more or ())

        add(requests)
        longest = max(len(prompt) - len(request.begun) for prompt, request in zip(prompts, asked, strict=True))
        job = Job(
            prompts,
            self._chat.max_tokens if listener.on_growth else max(caps),
            self._stop_ids,
            on_reply,
            listener.on_tokens,
            caps=caps,
            on_failure=lambda index, why: listener.on_failure(asked[index], why),
            branching=listener.on_growth and Branching(points, longest + self._chat.max_tokens, grow),
        )
        self.backend.generate(job)

    def prompt_ids(self, request: Request, thinking: bool) -> list[int]:
        if (request.system, thinking) not in self._arguments:
            arguments = system_arguments(self._template, self.profile, thinking, request.system)
            self._arguments[request.system, thinking] = arguments
        prompt = self._template.prompt(request.message, self._arguments[request.system, thinking])
        return self._start + self.backend.encode(prompt)

    def closing(self, message: str) -> Closing:
        """What is fed in at a thinking budget."""
        markers, arguments = self.profile.markers or THINK, self.profile.arguments(True)
        if any(word in message for word in (markers.opener, markers.close, *self.profile.stop_tokens)):
            raise DevicemarkError("--budget-message holds a marker or an end token. Give it only the sentence.")
        return closing_for(markers, message, arguments, self.backend.vocabulary, self.backend.encode)

    def describe(self) -> Json:
        self.backend.load()
        size = {} if self.server else {"bytes_on_disk": cast(LocalBackend, self.backend).bytes_on_disk()}
        return self.backend.describe() | size

    def close(self) -> None:
        self.backend.close()

    def _missing_start(self, thinking: bool) -> list[int]:
        start = self.backend.start_token() if isinstance(self.backend, AddsStartToken) else None
        if start is None:
            return []
        written = self.backend.encode(self._template.prompt(DUMMY_MESSAGE, self.profile.arguments(thinking)))
        return [] if written[0] == start else [start]

    def _read(self, generation: Generation, begun: tuple[int, ...] = ()) -> Said:
        said = Said("", "limit" if generation.capped else "model", model=generation.model)
        if generation.text is not None:
            text = self.backend.decode(list(begun)) + generation.text
            return replace(said, text=text, tokens=len(begun) + (generation.count or 0))
        ids = [*begun, *generation.ids]
        text = self.backend.decode(ids)
        # llama.cpp ends on tokens of its own choosing too, which the splitter would not know to cut.
        if not generation.capped and not any(token in text for token in self.profile.stop_tokens):
            text = self.backend.decode(ids[:-1])
        return replace(said, text=text, tokens=len(ids), token_ids=ids)

    def _probe(self) -> str:
        self.backend.load()
        replies: list[Generation] = []
        prompt = self.prompt_ids(Request(("", ""), PROBE_QUESTION, PROBE_TOKENS), False)
        self.backend.generate(Job([prompt], PROBE_TOKENS, self._stop_ids, replies.append))
        return self._read(replies[0]).text
