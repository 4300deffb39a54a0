"""Chat over a runtime that speaks token ids: our template going in, the raw text coming out."""

from collections.abc import Callable, Sequence

from devicemark.backends.base import Identity, TokenBackend, check_context
from devicemark.chat.families import PROBE_QUESTION, PROBE_TOKENS
from devicemark.chat.profile import Profile, chat_template, read_profile
from devicemark.chat.template import DUMMY_MESSAGE, PINNED_DATE
from devicemark.errors import DevicemarkError
from devicemark.records import Item, Json, Reply, whole_characters
from devicemark.settings import Settings
from devicemark.tokens import Generation, Job


class TokenSpeaker:
    def __init__(self, backend: TokenBackend, settings: Settings) -> None:
        self._backend, self._settings = backend, settings
        self._template = chat_template(backend.vocabulary, settings.model)
        self.profile = read_profile(
            self._template, backend.vocabulary, settings.thinking_mode, settings.marker_override
        )
        self._as_read = self.profile.describe()
        ids = (backend.vocabulary.token_id(token) for token in self.profile.stop_tokens)
        self._stop_ids = frozenset(token for token in ids if token is not None)
        if not self._stop_ids:
            raise DevicemarkError(f"{settings.model} names no end token, so no reply would end. Set its `eos_token`.")

    @property
    def identity(self) -> Identity:
        return self._backend.identity

    def fingerprint(self) -> Json:
        return {"template": self._template.sha256, **self._as_read}

    def check_fit(self, items: Sequence[Item], wanted: bool) -> None:
        longest = max(len(self._encode(item.prompt, wanted)) for item in items)
        check_context(self._backend.context, longest, self._settings.max_tokens, self._settings.server is not None)

    def settle(self, recorded: Profile | None) -> Profile:
        if self.profile.needs_probe:
            self.profile = recorded or self.profile.after_probe(self._probe())
        return self.profile

    def load(self) -> None:
        self._backend.load()

    def answer(
        self, items: Sequence[Item], wanted: bool, on_reply: Callable[[Reply], None], on_tokens: Callable[[int], None]
    ) -> None:
        def finished(generation: Generation) -> None:
            item, ids = items[generation.index], generation.ids
            # llama.cpp ends on tokens of its own choosing too, which the splitter would not know to cut.
            foreign_end = bool(ids) and not generation.capped and ids[-1] not in self._stop_ids
            text = self._backend.decode(ids[:-1] if foreign_end else ids)
            on_reply(Reply(item.test, item.key, text, generated_tokens=len(ids), capped=generation.capped))

        prompts = [self._encode(item.prompt, wanted) for item in items]
        self._backend.generate(Job(prompts, self._settings.max_tokens, self._stop_ids, finished, on_tokens))

    def describe_chat(self, wanted: bool) -> Json:
        return {
            "template_sha256": self._template.sha256,
            "rendered": self._template.prompt(DUMMY_MESSAGE, self.profile.arguments(wanted)),
            "pinned_date": PINNED_DATE.date().isoformat(),
            "stop_token_ids": sorted(self._stop_ids),
        }

    def describe(self) -> Json:
        return self._backend.describe()

    def close(self) -> None:
        self._backend.close()

    def _encode(self, message: str, wanted: bool) -> list[int]:
        return self._backend.encode(self._template.prompt(whole_characters(message), self.profile.arguments(wanted)))

    def _probe(self) -> str:
        self.load()
        replies: list[Generation] = []
        self._backend.generate(Job([self._encode(PROBE_QUESTION, False)], PROBE_TOKENS, self._stop_ids, replies.append))
        return self._backend.decode(replies[0].ids)
