"""Chat through a server's chat API. The server applies the template, so we probe how the model thinks."""

from collections.abc import Sequence
from dataclasses import replace

from devicemark.chat.families import MARKERS, PROBE_QUESTION, PROBE_TOKENS, THINK, Markers
from devicemark.chat.profile import Profile, read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.system import with_system
from devicemark.chat.template import Vocabulary
from devicemark.core.config import ChatConfig
from devicemark.core.events import Events, Finished
from devicemark.core.messages import Messages, conversation, split_system
from devicemark.core.options import ChatOptions
from devicemark.core.protocol import CAP_SLACK, SILENT_TOKENS
from devicemark.core.reply import Reply
from devicemark.core.request import Decoding, Request
from devicemark.runtimes.base import ModelInfo, Server
from devicemark.runtimes.http.chat_api import DEFAULT_SWITCH, ChatApi, ChatRequest
from devicemark.runtimes.http.errors import Transient
from devicemark.runtimes.http.pool import Batch, OnTokens
from devicemark.runtimes.validation import check_context, exceeds_cap, min_tokens
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

# If the prompt opens the thought, only its closing marker reveals it.
_LONG_PROBE_TOKENS = 1024
_PROMPTS_MEASURED = 3


class ChatApiRuntime:
    def __init__(
        self, api: ChatApi, info: ModelInfo, options: ChatOptions, vocabulary: Vocabulary | None, server: Server
    ) -> None:
        self.info, self._api, self._options = info, api, options
        self.server: Server | None = server
        self._hides_thinking, self._fitting = False, 1
        markers = Markers(*options.markers) if options.markers else None
        known = Profile("none", DEFAULT_SWITCH, markers, None)
        if vocabulary and vocabulary.template:
            known = read_profile(vocabulary.template, vocabulary, options.thinking_mode, markers)
        self.profile = self._probe_mode(known, options.thinking_mode or (known.mode if known.mode != "none" else None))

    def identity_fields(self) -> Json:
        return self.info.describe() | {"thinking_mode": self.profile.mode}

    def check_fit(self, requests: Sequence[Request]) -> None:
        """Only the server can count tokens, so the longest prompts are sent to it with a cap of one."""
        switch_states = len({request.decoding.thinking for request in requests})
        longest = sorted(requests, key=_size, reverse=True)[: _PROMPTS_MEASURED * switch_states]
        calls = [_call(self.profile, one.messages, replace(one.decoding, max_tokens=1)) for one in longest]
        # A prompt that fails here fails again during the run, and is reported then.
        events = Batch(self._api.pool, calls, self._api.complete, self._api.ping).run()
        replies = [_check_cap(1, event.reply) for event in list(events) if isinstance(event, Finished)]
        prompt = max((reply.prompt_tokens or 0 for reply in replies), default=0)
        cap = max(request.max_tokens for request in requests)
        check_context(self._api.context, prompt, cap, on_server=True)
        self._fitting = (self._api.context or 0) // (prompt + cap)
        self._api.reserve_context(cap + (2 * prompt if len(replies) == len(calls) else _size(longest[0])))

    def configure(self, thinking: bool, stored: ChatConfig | None) -> ChatConfig:
        return ChatConfig(**self.profile.describe(), template_sha256=None, rendered=None, pinned_date=None)

    def generate(self, requests: Sequence[Request]) -> Events[Request]:
        return Batch(self._api.pool, requests, self._attempt, self._api.ping, fitting=self._fitting).run()

    def describe(self) -> Json:
        return self._api.describe()

    def close(self) -> None:
        self._api.close()

    def _attempt(self, request: Request, on_tokens: OnTokens) -> Reply:
        call = _call(self.profile, request.messages, request.decoding)
        reply = self._api.complete(call, on_tokens)
        if reply.capped and reply.generated_tokens is None and self._reached_the_cap(call, reply, on_tokens):
            reply = replace(reply, generated_tokens=request.max_tokens)
        if call.thinking or not reply.thinking:
            return replace(reply, thinking_hidden=self._hides_thinking)
        # With thinking off the whole reply is scored, so a thought that the server separated is put back.
        markers = self.profile.markers or THINK
        text = markers.open + reply.thinking + (reply.content and markers.close + reply.content)
        return replace(reply, text=text, answer=None, thinking=None)

    def _reached_the_cap(self, call: ChatRequest, reply: Reply, on_tokens: OnTokens) -> bool:
        """For a server that gives no count. A lower cap shortens the reply, unless the context is what cut it."""
        if min_tokens(reply) >= call.max_tokens - CAP_SLACK:
            return False
        lower = replace(call, max_tokens=max(call.max_tokens - CAP_SLACK - 1, 1))
        again = self._api.complete(lower, lambda count: on_tokens(0))
        whole, part = ((one.thinking or "") + one.content for one in (reply, again))
        return bool(again.capped) and whole.startswith(part) and 0 < len(part) < len(whole)

    def _probe_mode(self, known: Profile, expected: str | None) -> Profile:
        """Probes with the switch on and off. `expected` is the mode that the template or the user states."""
        switchable = replace(known, mode="switchable")
        if expected == "none":
            return replace(known, mode=expected)
        if expected == "always":
            reply = self._ask(switchable, Decoding(PROBE_TOKENS, thinking=True))
            self._hides_thinking = not (reply.thinking or reply.content)
            return replace(known, mode=expected, prompt_opens_thought=not reply.thinking and known.prompt_opens_thought)
        splitter = Splitter(True, (known.markers,) if known.markers else MARKERS)
        (on, opened), (off, _) = (self._probe(switchable, splitter, thinking) for thinking in (True, False))
        mode = "always" if off else "switchable" if on else "none"
        if expected and mode != expected:
            raise DevicemarkError(
                f"The model has a thinking switch, but through this server it {'always' if off else 'never'} thinks: "
                "the switch has no effect. Let the server take `chat_template_kwargs` (llama-server needs --jinja), "
                f"or accept the model as served with --thinking-mode {mode}."
            )
        if mode == "none" and self._options.thinking == "on":
            raise DevicemarkError(
                "The server's reply held no thought with the thinking switch on: either the model has no thinking "
                "mode, or the server ignores the switch. Use --thinking off, or let it take `chat_template_kwargs`."
            )
        return replace(known, mode=mode, prompt_opens_thought=opened)

    def _probe(self, profile: Profile, splitter: Splitter, thinking: bool) -> tuple[bool, bool | None]:
        """Whether the reply holds a thought, and whether the prompt opened it (None if unknown)."""
        for cap in (PROBE_TOKENS, min(_LONG_PROBE_TOKENS, (self._api.context or 2**31) // 2)):
            reply = self._ask(profile, Decoding(cap, thinking))
            if (reply.thinking or "").strip():
                return True, False
            if splitter.split_text(reply.content).thinking:
                return True, splitter.having_seen([Reply(reply.content)]).prompt_opens_thought or None
            if not reply.capped and reply.generated_tokens is not None and reply.generated_tokens < cap:
                break
        return False, None

    def _ask(self, profile: Profile, decoding: Decoding) -> Reply:
        call = _call(profile, conversation(PROBE_QUESTION), decoding)

        def attempt(on_tokens: OnTokens) -> Reply:
            reply = self._api.complete(call, on_tokens)
            is_empty = not (reply.capped or reply.ended_by_runtime or reply.content or reply.thinking)
            # Lost text would look like a model that does not think.
            if is_empty and SILENT_TOKENS < (reply.generated_tokens or 0) < call.max_tokens:
                raise Transient(f"a reply of {reply.generated_tokens} tokens with no text")
            return reply

        return _check_cap(call.max_tokens, self._api.pool.require(attempt))


def _call(profile: Profile, messages: Messages, decoding: Decoding) -> ChatRequest:
    system, turns = split_system(messages)
    arguments = dict(with_system(profile.arguments(decoding.thinking), system))
    if "system" in arguments:
        turns = [{"role": "system", "content": arguments.pop("system")}, *turns]
    return ChatRequest(turns, decoding.max_tokens, profile.thinks(decoding.thinking), arguments)


def _size(request: Request) -> int:
    return sum(len(message.content.encode("utf-8", "surrogatepass")) for message in request.messages)


def _check_cap(cap: int, reply: Reply) -> Reply:
    if exceeds_cap(reply, cap):
        raise DevicemarkError(
            f"The server ignores the cap: asked for at most {cap}, it wrote {min_tokens(reply):,} tokens or more. "
            "Use a server that respects `max_tokens` or `max_completion_tokens`."
        )
    return reply
