"""Chat on a backend that takes token ids: we render the model's template, and decode its reply."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from devicemark.chat.conversation import Renderer
from devicemark.chat.families import PROBE_QUESTION, PROBE_TOKENS, THINK, TOOL_STOP_TOKENS, Markers
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.system import system_arguments
from devicemark.chat.template import DUMMY_MESSAGE, PINNED_DATE
from devicemark.chat.thought import Closing, closing_for
from devicemark.core.config import ChatConfig
from devicemark.core.events import Events, Failed, Finished, Partial, all_replies
from devicemark.core.item import label
from devicemark.core.messages import Messages, Tools, conversation, split_system, turns_of
from devicemark.core.option import flag
from devicemark.core.options import ChatOptions
from devicemark.core.reply import Reply
from devicemark.core.request import Request, TokenRequest
from devicemark.runtimes.base import Server, TokenBackend
from devicemark.runtimes.local import LocalBackend
from devicemark.runtimes.table import RUNTIMES
from devicemark.runtimes.validation import check_context
from devicemark.support.data import Json, whole_characters
from devicemark.support.errors import DevicemarkError


class TemplateRuntime:
    def __init__(self, backend: TokenBackend, options: ChatOptions, server: Server | None = None) -> None:
        self.backend, self.info, self.server = backend, backend.info, server
        self._max_tokens, self._markers = options.max_tokens, Markers(*options.markers) if options.markers else None
        self._template = chat_template(backend.vocabulary, self.info.model)
        self.profile = self._unprobed = read_profile(
            self._template, backend.vocabulary, options.thinking_mode, self._markers
        )
        self._renderer, self._has_tools = Renderer(self._template), False
        self.generation_config, self.has_own_sampler = backend.vocabulary.generation_config, backend.has_own_sampler
        self._stop_ids = frozenset(backend.vocabulary.token_ids(self.profile.stop_tokens))
        if not self._stop_ids:
            raise DevicemarkError(f"{self.info.model} names no end token, so no reply would end. Set its `eos_token`.")
        self._bos: list[int] = []
        # The template's arguments, by system prompt and thinking switch.
        self._arguments: dict[tuple[str | None, bool], Json] = {}

    def expect_tools(self) -> None:
        more = [token for token in TOOL_STOP_TOKENS if self.backend.vocabulary.token_id(token) is not None]
        stop_tokens = tuple(dict.fromkeys([*self.profile.stop_tokens, *more]))
        self.profile = self._unprobed = replace(self.profile, stop_tokens=stop_tokens)
        self._stop_ids, self._has_tools = frozenset(self.backend.vocabulary.token_ids(stop_tokens)), True

    def identity_fields(self) -> Json:
        hashes = {"template_sha256": self._template.sha256, "tokenizer_sha256": self.info.tokenizer_sha256}
        return self.info.describe() | self._unprobed.identity_fields() | hashes

    def check_fit(self, requests: Sequence[Request]) -> None:
        self._bos = self._needed_bos(requests[0].decoding.thinking)
        sampling = requests[0].decoding.sampling
        for name in sampling.settings if sampling else ():
            if name not in self.backend.sampling_settings:
                raise DevicemarkError(f"{self.info.backend} cannot sample with {flag(name)}. Leave it out.")
        if sampling and sampling.temperature > (most := self.backend.highest_temperature):
            raise DevicemarkError(f"{self.info.backend} takes a --temperature of up to {most:g}. Give a lower one.")
        for request in (one for one in requests if one.tools or turns_of(one.messages)):
            turns, arguments = self._turns_and_arguments(request.messages, request.decoding.thinking)
            try:
                self._renderer.check(turns, request.tools, arguments)
            except DevicemarkError as error:
                raise DevicemarkError(f"{self.info.model} cannot be asked {label(request.item)}: {error}") from error
        sizes = [
            (len(self.prompt_ids(one.messages, one.decoding.thinking, one.tools)), one.max_tokens) for one in requests
        ]
        prompt, cap = max(sizes, key=sum)
        check_context(self.backend.context, prompt, cap, self.server is not None, self.backend.context_is_exported)
        self.backend.reserve_context(prompt + cap)

    def configure(self, thinking: bool, stored: ChatConfig | None) -> ChatConfig:
        needed = self._needed_bos(thinking)
        # A run that was started without the BOS token resumes without it, so that all its prompts match.
        self._bos = needed if stored is None or stored.bos_added else []
        if self.profile.needs_probe:
            probed = Profile.from_config(stored) if stored else None
            if probed is None or self._markers not in (None, probed.markers):
                probed = self.profile.after_probe(self._probe())
            self.profile = probed
        config = ChatConfig(
            **self.profile.describe(),
            template_sha256=self._template.sha256,
            rendered=self._template.prompt(DUMMY_MESSAGE, self.profile.arguments(thinking)),
            bos_added=bool(self._bos),
            pinned_date=PINNED_DATE.date().isoformat(),
            stop_token_ids=sorted(self._stop_ids),
        )
        # A runtime that returns text may have dropped the marker.
        if self._has_tools and not (self.info.backend in RUNTIMES and RUNTIMES[self.info.backend].returns_text):
            config.call_opener = self._renderer.call_opener
        if self._bos != needed:
            config.bos_missing = True
        return config

    def generate(self, requests: Sequence[Request]) -> Events[Request]:
        asked = {self._token_request(request): request for request in requests}
        with closing(self.backend.generate(list(asked))) as events:
            for event in events:
                if isinstance(event, Finished):
                    request = asked[event.request]
                    reply = replace(event.reply, prompt_tokens=len(event.request.prompt) - len(request.prefill))
                    yield Finished(request, self._with_text(reply, request.prefill))
                elif isinstance(event, Failed):
                    yield Failed(asked[event.request], event.reason)
                elif isinstance(event, Partial):
                    partial = Partial(asked[event.request], [*asked[event.request].prefill, *event.token_ids])
                    yield partial
                    branches = {self._token_request(request): request for request in partial.branches}
                    asked |= branches
                    event.branches.extend(branches)
                else:
                    yield event

    def prompt_ids(self, messages: Messages, thinking: bool, tools: Tools | None = None) -> list[int]:
        turns, arguments = self._turns_and_arguments(messages, thinking)
        return self._bos + self.backend.encode(whole_characters(self._renderer.prompt(turns, tools, arguments)))

    def closing(self, message: str) -> Closing:
        """What is inserted at a thinking budget."""
        markers, arguments = self.profile.markers or THINK, self.profile.arguments(True)
        if any(word in message for word in (markers.opener, markers.close, *self.profile.stop_tokens)):
            raise DevicemarkError("--budget-message holds a marker or an end token. Give it only the sentence.")
        return closing_for(markers, message, arguments, self.backend.vocabulary, self.backend.encode)

    def describe(self) -> Json:
        self.backend.load()
        size = {"bytes_on_disk": self.backend.bytes_on_disk()} if isinstance(self.backend, LocalBackend) else {}
        return self.backend.describe() | size

    def close(self) -> None:
        self.backend.close()

    def _turns_and_arguments(self, messages: Messages, thinking: bool) -> tuple[list[Json], Json]:
        system, turns = split_system(messages)
        if (system, thinking) not in self._arguments:
            self._arguments[system, thinking] = system_arguments(self._template, self.profile, thinking, system)
        return turns, self._arguments[system, thinking]

    def _token_request(self, request: Request) -> TokenRequest:
        forced = len(request.prefill)
        return TokenRequest(
            [*self.prompt_ids(request.messages, request.decoding.thinking, request.tools), *request.prefill],
            request.max_tokens - forced,
            self._stop_ids,
            branch_points=tuple(length - forced for length in request.branch_points),
            branch_max_tokens=self._max_tokens - forced if request.branch_points else 0,
            draws=request.draws,
        )

    def _with_text(self, reply: Reply, prefill: tuple[int, ...] = ()) -> Reply:
        """The whole reply, the prefill included."""
        if reply.token_ids is None:
            text = self.backend.decode(list(prefill)) + reply.content
            return replace(reply, text=text, generated_tokens=len(prefill) + (reply.generated_tokens or 0))
        ids = [*prefill, *reply.token_ids]
        text = self.backend.decode(ids)
        # llama.cpp also stops on end tokens that are not in the profile, which the splitter would not remove.
        if not reply.capped and not any(token in text for token in self.profile.stop_tokens):
            text = self.backend.decode(ids[:-1])
        timeline = reply.timeline and [(len(prefill) + count, seconds) for count, seconds in reply.timeline]
        return replace(reply, text=text, generated_tokens=len(ids), token_ids=ids, timeline=timeline)

    def _needed_bos(self, thinking: bool) -> list[int]:
        """The BOS token that the backend's own chat route adds, unless the template writes it."""
        if (bos := self.backend.start_token()) is None:
            return []
        written = self.backend.encode(self._template.prompt(DUMMY_MESSAGE, self.profile.arguments(thinking)))
        return [] if written[0] == bos else [bos]

    def _probe(self) -> str:
        """The start of a reply to a fixed question, which shows whether the model always thinks."""
        self.backend.load()
        requests = [TokenRequest(self.prompt_ids(conversation(PROBE_QUESTION), False), PROBE_TOKENS, self._stop_ids)]
        [reply] = all_replies(requests, self.backend.generate(requests))
        return self._with_text(reply).content
