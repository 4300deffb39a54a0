"""Chat through a server's chat API. The server applies the template, so we probe how the model thinks."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from devicemark.chat.conversation import in_json_schema
from devicemark.chat.families import MARKERS, PROBE_QUESTION, PROBE_TOKENS, THINK, Markers
from devicemark.chat.profile import Profile, read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.system import with_system
from devicemark.chat.template import Vocabulary
from devicemark.core.config import ChatConfig
from devicemark.core.events import Events, Finished
from devicemark.core.item import label
from devicemark.core.messages import ToolCall, conversation, split_system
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
    has_own_sampler = True

    def __init__(
        self, api: ChatApi, info: ModelInfo, options: ChatOptions, vocabulary: Vocabulary | None, server: Server
    ) -> None:
        self.info, self._api, self._options = info, api, options
        self.server: Server | None = server
        self._hides_thinking, self._fitting = False, 1
        self.generation_config = vocabulary.generation_config if vocabulary else {}
        markers = Markers(*options.markers) if options.markers else None
        known = Profile("none", DEFAULT_SWITCH, markers, None)
        if vocabulary and vocabulary.template:
            known = read_profile(vocabulary.template, vocabulary, options.thinking_mode, markers)
        self.profile = self._probe_mode(known, options.thinking_mode or (known.mode if known.mode != "none" else None))

    def expect_tools(self) -> None:
        """The server knows where a call ends."""

    def identity_fields(self) -> Json:
        return self.info.describe() | {"thinking_mode": self.profile.mode}

    def check_fit(self, requests: Sequence[Request]) -> None:
        """Only the server can count tokens, so the longest prompts are sent to it with a cap of one."""
        if draws := requests[0].draws:
            self._api.check_sampling(draws)
        self._check_shown(requests)
        switch_states = len({request.decoding.thinking for request in requests})
        longest = sorted(requests, key=_size, reverse=True)[: _PROMPTS_MEASURED * switch_states]
        calls = [_call(self.profile, one.with_max_tokens(1)) for one in longest]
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

    def _check_shown(self, requests: Sequence[Request]) -> None:
        """The server does not show its prompt, but one that holds a part of the request is longer than one without."""
        for what, shortened in _PARTS.items():
            if not (request := next((one for one in requests if shortened(one) != one), None)):
                continue
            calls = (_call(self.profile, one.with_max_tokens(1)) for one in (shortened(request), request))
            without, whole = (self._api.pool.require(partial(self._api.complete, call)).prompt_tokens for call in calls)
            if not (without and whole and whole > without):
                why = "drops" if without and whole else "does not count a prompt's tokens, so it may be dropping"
                raise DevicemarkError(
                    f"The server {why} the {what} of {label(request.item)}. Serve a model whose chat template shows "
                    "them (llama-server needs --jinja), or give --model its own file or folder with no --server."
                )

    def _attempt(self, request: Request, on_tokens: OnTokens) -> Reply:
        call = _call(self.profile, request)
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
        call = _call(profile, Request(("", ""), conversation(PROBE_QUESTION), decoding))

        def attempt(on_tokens: OnTokens) -> Reply:
            reply = self._api.complete(call, on_tokens)
            is_empty = not (reply.capped or reply.ended_by_runtime or reply.content or reply.thinking)
            # Lost text would look like a model that does not think.
            if is_empty and SILENT_TOKENS < (reply.generated_tokens or 0) < call.max_tokens:
                raise Transient(f"a reply of {reply.generated_tokens} tokens with no text")
            return reply

        return _check_cap(call.max_tokens, self._api.pool.require(attempt))


def _call(profile: Profile, request: Request) -> ChatRequest:
    (system, turns), decoding = split_system(request.messages), request.decoding
    arguments = dict(with_system(profile.arguments(decoding.thinking), system))
    if "system" in arguments:
        turns = [{"role": "system", "content": arguments.pop("system")}, *turns]
    tools = in_json_schema(request.tools) if request.tools else None
    return ChatRequest(turns, decoding.max_tokens, profile.thinks(decoding.thinking), arguments, tools, request.draws)


def _without_arguments(request: Request) -> Request:
    """A server may refuse a result whose call is gone, so only the call's name and arguments are cut short."""
    cut = {call: ToolCall("f", {}, call.id) for turn in request.messages for call in turn.tool_calls}
    turns = (replace(turn, tool_calls=tuple(cut[call] for call in turn.tool_calls)) for turn in request.messages)
    return replace(request, messages=tuple(turns)) if any(call.arguments for call in cut) else request


def _without_results(request: Request) -> Request:
    turns = (
        replace(one, content="0") if one.role == "tool" and len(one.content) > 16 else one for one in request.messages
    )
    return replace(request, messages=tuple(turns))


_PARTS: dict[str, Callable[[Request], Request]] = {
    "tools": lambda request: replace(request, tools=None),
    "earlier tool calls": _without_arguments,
    "tools' results": _without_results,
}


def _size(request: Request) -> int:
    """In bytes, which is no fewer than its tokens."""
    texts = [one.content + "".join(map(str, one.tool_calls)) for one in request.messages]
    return len("".join([*texts, *map(json.dumps, request.tools or ())]).encode("utf-8", "surrogatepass"))


def _check_cap(cap: int, reply: Reply) -> Reply:
    if exceeds_cap(reply, cap):
        raise DevicemarkError(
            f"The server ignores the cap: asked for at most {cap}, it wrote {min_tokens(reply):,} tokens or more. "
            "Use a server that respects `max_tokens` or `max_completion_tokens`."
        )
    return reply
