"""The chat route: the server applies the template, so how the model thinks is learned by asking it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from devicemark.backends.base import Identity, check_context
from devicemark.backends.chat_api import ChatApi, Completion
from devicemark.backends.endpoint import context_ran_out, run_concurrently
from devicemark.chat.families import MARKERS, PROBE_QUESTION, PROBE_TOKENS, THINK, Switch
from devicemark.chat.profile import Profile, read_profile
from devicemark.chat.split import Splitter
from devicemark.chat.template import Vocabulary
from devicemark.errors import DevicemarkError, RunStopped
from devicemark.records import Item, Json, Reply
from devicemark.settings import Settings

# A template ignores an argument that it does not know, so with no template at hand both usual ones are sent.
_USUAL_NAMES = ("enable_thinking", "thinking")
_USUAL_SWITCH = Switch("enable_thinking", dict.fromkeys(_USUAL_NAMES, True), dict.fromkeys(_USUAL_NAMES, False))
# A thought that the prompt opened shows only when it closes.
_LONG_PROBE_TOKENS = 1024
_TRIES_FOR_LOST_TEXT = 3


class ChatSpeaker:
    def __init__(
        self,
        api: ChatApi,
        identity: Identity,
        context: int | None,
        concurrency: int,
        settings: Settings,
        vocabulary: Vocabulary | None,
    ) -> None:
        self._api, self.identity, self._context, self._concurrency = api, identity, context, concurrency
        self._settings = settings
        known = Profile("none", _USUAL_SWITCH, settings.marker_override, None)
        if vocabulary and vocabulary.template:
            known = read_profile(vocabulary.template, vocabulary, settings.thinking_mode, settings.marker_override)
        self.profile = self._prove(known, settings.thinking_mode or (known.mode if known.mode != "none" else None))

    def fingerprint(self) -> Json:
        return {"mode": self.profile.mode, "markers": self.profile.describe()["markers"]}

    def check_fit(self, items: Sequence[Item], wanted: bool) -> None:
        # Only the server can count tokens, so it is asked for one token after each of the longest prompts.
        prompts = sorted((item.prompt for item in items), key=lambda text: -len(text.encode("utf-8", "replace")))[:3]
        longest = max(self._ask(self.profile, prompt, wanted, 1).prompt_tokens or 0 for prompt in prompts)
        check_context(self._context, longest, self._settings.max_tokens, on_server=True)
        self._api.make_room(2 * longest + self._settings.max_tokens)

    def settle(self, recorded: Profile | None) -> Profile:
        return self.profile

    def load(self) -> None:
        """The server holds the model already."""

    def answer(
        self, items: Sequence[Item], wanted: bool, on_reply: Callable[[Reply], None], on_tokens: Callable[[int], None]
    ) -> None:
        def deliver(reply: Reply) -> None:
            on_tokens(reply.generated_tokens or 0)
            on_reply(reply)

        run_concurrently(lambda index: self._reply(items[index], wanted), len(items), self._concurrency, deliver)

    def describe_chat(self, wanted: bool) -> Json:
        return {"template_sha256": None, "rendered": None, "pinned_date": None}

    def describe(self) -> Json:
        return self._api.describe() | {"concurrency": self._concurrency, "context": self._context}

    def close(self) -> None:
        self._api.endpoint.close()

    def _ask(self, profile: Profile, prompt: str, wanted: bool, max_tokens: int) -> Completion:
        return self._api.complete(prompt, profile.thinks(wanted), profile.arguments(wanted), max_tokens)

    def _reply(self, item: Item, wanted: bool) -> Reply:
        cap, thinks = self._settings.max_tokens, self.profile.thinks(wanted)
        for _ in range(_TRIES_FOR_LOST_TEXT):
            said = self._ask(self.profile, item.prompt, wanted, cap)
            if said.content or said.thought or not said.hit_limit:
                break
        else:
            # Some servers keep a thought to themselves. With thinking off there is none to keep.
            if not thinks and cap > PROBE_TOKENS:
                raise RunStopped(
                    "The server returns no text for a reply that reached the cap. Mend it, and run this again."
                )
        if said.hit_limit and said.tokens is not None and said.tokens < cap:
            raise context_ran_out(said.tokens, cap)
        reply = Reply(item.test, item.key, generated_tokens=said.tokens, capped=said.hit_limit)
        if not said.thought:
            return replace(reply, reply=said.content)
        if thinks:
            return replace(reply, answer=said.content, thinking=said.thought)
        # With thinking off the whole reply is scored, so a thought that the server took out goes back in.
        markers = self.profile.markers or THINK
        return replace(reply, reply=markers.open + said.thought + (said.content and markers.close + said.content))

    def _prove(self, known: Profile, expected: str | None) -> Profile:
        """Ask with the switch on and off. `expected` is what the template or the user says."""
        asking = replace(known, mode="switchable")
        if expected in ("none", "always"):
            parsed = expected == "always" and bool(self._ask(asking, PROBE_QUESTION, True, PROBE_TOKENS).thought)
            return replace(known, mode=expected, prompt_opens_thought=False if parsed else known.prompt_opens_thought)
        splitter = Splitter(True, (known.markers,) if known.markers else MARKERS)
        (on, opened), (off, _) = (self._probe(asking, splitter, wanted) for wanted in (True, False))
        mode = "always" if off else "switchable" if on else "none"
        if expected and mode != expected:
            raise DevicemarkError(
                f"The model has a thinking switch, but through this server it {'always' if off else 'never'} thinks: "
                "the switch has no effect. Let the server take `chat_template_kwargs` (llama-server needs --jinja), "
                f"or accept the model as served with --thinking-mode {mode}."
            )
        if mode == "none" and self._settings.thinking == "on":
            raise DevicemarkError(
                "The server's reply held no thought with the thinking switch on: either the model has no thinking "
                "mode, or the server ignores the switch. Use --thinking off, or let it take `chat_template_kwargs`."
            )
        return replace(known, mode=mode, prompt_opens_thought=opened)

    def _probe(self, profile: Profile, splitter: Splitter, wanted: bool) -> tuple[bool, bool | None]:
        """Whether the reply holds a thought, and whether the prompt opened it, as far as that shows."""
        for tokens in (PROBE_TOKENS, min(_LONG_PROBE_TOKENS, (self._context or 2**31) // 2)):
            said = self._ask(profile, PROBE_QUESTION, wanted, tokens)
            if said.thought.strip():
                return True, False
            if splitter.split_text(said.content).thinking:
                return True, splitter.having_seen([Reply("", "", said.content)]).prompt_opens_thought or None
            if not said.hit_limit:
                break
        return False, None
