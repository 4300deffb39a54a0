"""The chat route: the server applies the template, so how the model thinks is learned by asking it."""

from collections.abc import Sequence
from dataclasses import replace

from devicemark.chat.families import MARKERS, PROBE_QUESTION, PROBE_TOKENS, THINK, Switch
from devicemark.chat.profile import Profile, read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.system import with_system
from devicemark.chat.template import Vocabulary
from devicemark.options import ChatOptions
from devicemark.records import CAP_SLACK, SILENT_TOKENS, Reply
from devicemark.runtimes.base import Identity
from devicemark.runtimes.http.chat_api import ChatApi, Question
from devicemark.runtimes.http.pool import Batch, Pool, Tell
from devicemark.runtimes.http.retry import Transient
from devicemark.runtimes.speakers.reply_check import fewest_tokens, passes_the_cap
from devicemark.runtimes.speakers.seam import Listener, Request, Said, Server, Terms, check_context
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

# A template ignores an argument that it does not know, so with no template at hand both usual ones are sent.
_USUAL_NAMES = ("enable_thinking", "thinking")
_USUAL_SWITCH = Switch("enable_thinking", dict.fromkeys(_USUAL_NAMES, True), dict.fromkeys(_USUAL_NAMES, False))
# A thought that the prompt opened shows only when it closes.
_LONG_PROBE_TOKENS = 1024
_PROMPTS_MEASURED = 3
GREETING = Question(PROBE_QUESTION, 1, False, _USUAL_SWITCH.off)


class ChatSpeaker:
    def __init__(
        self,
        api: ChatApi,
        pool: Pool,
        identity: Identity,
        context: int | None,
        chat: ChatOptions,
        vocabulary: Vocabulary | None,
        server: Server,
    ) -> None:
        self.server: Server | None = server
        self._api, self._pool, self._context, self._chat = api, pool, context, chat
        self._hides_thought, self._fitting = False, 1
        known = Profile("none", _USUAL_SWITCH, chat.marker_override, None)
        if vocabulary and vocabulary.template:
            known = read_profile(vocabulary.template, vocabulary, chat.thinking_mode, chat.marker_override)
        self.profile = self._prove(known, chat.thinking_mode or (known.mode if known.mode != "none" else None))
        self.identity = replace(identity, fingerprint={"mode": self.profile.mode})

    def check_fit(self, requests: Sequence[Request], *thinking: bool) -> None:
        """Only the server can count tokens, so it is asked for one after each of the longest prompts."""
        longest = sorted(requests, key=_size, reverse=True)[:_PROMPTS_MEASURED]
        questions = [_question(self.profile, one.message, 1, on, one.system) for one in longest for on in thinking]
        replies: list[Said] = []
        # A prompt that fails here is named in its turn.
        self._pool.run(
            Batch(
                len(questions),
                lambda index, tell: self._api.complete(questions[index], tell),
                lambda index, said: replies.append(_within(1, said)),
                ping=self._ping,
            )
        )
        prompt = max((said.prompt_tokens or 0 for said in replies), default=0)
        cap = max(request.cap for request in requests)
        check_context(self._context, prompt, cap, on_server=True)
        self._fitting = (self._context or 0) // (prompt + cap)
        self._api.make_room(cap + (2 * prompt if len(replies) == len(questions) else _size(longest[0])))

    def settle(self, thinking: bool, recorded: Json | None) -> Terms:
        unknown = {"template_sha256": None, "rendered": None, "pinned_date": None}
        return Terms(self.profile, self.profile.describe() | unknown)

    def answer(self, requests: Sequence[Request], thinking: bool, listener: Listener) -> None:
        batch: Batch[Said] = Batch(
            len(requests),
            lambda index, tell: self._attempt(requests[index], thinking, tell),
            lambda index, said: listener.on_reply(requests[index], said),
            lambda index, why: listener.on_failure(requests[index], why),
            listener.on_tokens,
            self._ping,
            fitting=self._fitting,
        )
        self._pool.run(batch)

    def describe(self) -> Json:
        return self._api.describe() | {"concurrency": self._pool.width, "context": self._context}

    def close(self) -> None:
        self._pool.endpoint.close()

    def _ping(self) -> Said:
        return self._api.complete(GREETING, lambda count: None)

    def _attempt(self, request: Request, thinking: bool, tell: Tell) -> Said:
        question = _question(self.profile, request.message, request.cap, thinking, request.system)
        said = self._api.complete(question, tell)
        if said.ended_by == "limit" and said.tokens is None and self._reached_the_cap(question, said, tell):
            said = replace(said, tokens=request.cap)
        if question.thinking or not said.thought:
            return replace(said, hides_thought=self._hides_thought)
        # With thinking off the whole reply is scored, so a thought that the server took out goes back in.
        markers = self.profile.markers or THINK
        text = markers.open + said.thought + (said.text and markers.close + said.text)
        return replace(said, text=text, thought="")

    def _reached_the_cap(self, question: Question, said: Said, tell: Tell) -> bool:
        """For a server that gives no count. A lower cap shortens the reply, unless the context is what cut it."""
        if fewest_tokens(said) >= question.cap - CAP_SLACK:
            return False
        lower = replace(question, cap=max(question.cap - CAP_SLACK - 1, 1))
        again = self._api.complete(lower, lambda count: tell(0))
        whole, part = said.thought + said.text, again.thought + again.text
        return again.ended_by == "limit" and whole.startswith(part) and 0 < len(part) < len(whole)

    def _ask(self, profile: Profile, thinking: bool, cap: int) -> Said:
        question = _question(profile, PROBE_QUESTION, cap, thinking)

        def attempt(tell: Tell) -> Said:
            said = self._api.complete(question, tell)
            is_empty = said.ended_by == "model" and not (said.text or said.thought)
            # It would pass for a reply without a thought.
            if is_empty and SILENT_TOKENS < (said.tokens or 0) < cap:
                raise Transient(f"a reply of {said.tokens} tokens with no text")
            return said

        return _within(cap, self._pool.one(attempt))

    def _prove(self, known: Profile, expected: str | None) -> Profile:
        """Ask with the switch on and off. `expected` is what the template or the user says."""
        asking = replace(known, mode="switchable")
        if expected == "none":
            return replace(known, mode=expected)
        if expected == "always":
            said = self._ask(asking, True, PROBE_TOKENS)
            self._hides_thought = not said.thought and not said.text
            return replace(known, mode=expected, prompt_opens_thought=not said.thought and known.prompt_opens_thought)
        splitter = Splitter(True, (known.markers,) if known.markers else MARKERS)
        (on, opened), (off, _) = (self._probe(asking, splitter, thinking) for thinking in (True, False))
        mode = "always" if off else "switchable" if on else "none"
        if expected and mode != expected:
            raise DevicemarkError(
                f"The model has a thinking switch, but through this server it {'always' if off else 'never'} thinks: "
                "the switch has no effect. Let the server take `chat_template_kwargs` (llama-server needs --jinja), "
                f"or accept the model as served with --thinking-mode {mode}."
            )
        if mode == "none" and self._chat.thinking == "on":
            raise DevicemarkError(
                "The server's reply held no thought with the thinking switch on: either the model has no thinking "
                "mode, or the server ignores the switch. Use --thinking off, or let it take `chat_template_kwargs`."
            )
        return replace(known, mode=mode, prompt_opens_thought=opened)

    def _probe(self, profile: Profile, splitter: Splitter, thinking: bool) -> tuple[bool, bool | None]:
        """Whether the reply holds a thought, and whether the prompt opened it, as far as that shows."""
        for cap in (PROBE_TOKENS, min(_LONG_PROBE_TOKENS, (self._context or 2**31) // 2)):
            said = self._ask(profile, thinking, cap)
            if said.thought.strip():
                return True, False
            if splitter.split_text(said.text).thinking:
                return True, splitter.having_seen([Reply("", "", said.text)]).prompt_opens_thought or None
            if said.ended_by != "limit" and fewest_tokens(said) < cap and said.tokens is not None:
                break
        return False, None


def _question(profile: Profile, message: str, cap: int, thinking: bool, system: str | None = None) -> Question:
    return Question(message, cap, profile.thinks(thinking), with_system(profile.arguments(thinking), system))


def _size(request: Request) -> int:
    return len(f"{request.system or ''}{request.message}".encode())


def _within(cap: int, said: Said) -> Said:
    if passes_the_cap(said, cap):
        raise DevicemarkError(
            f"The server ignores the cap: asked for at most {cap}, it wrote {fewest_tokens(said):,} tokens or more. "
            "Use a server that heeds `max_tokens` or `max_completion_tokens`."
        )
    return said
