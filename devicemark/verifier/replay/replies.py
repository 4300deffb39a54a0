"""A run's rows as a model is to read them: what it was asked, what it wrote, and where it was allowed to end."""

import time
from collections.abc import Iterator
from dataclasses import replace

from devicemark.chat.families import COMMON_STOP_TOKENS, KNOWN_MARKERS
from devicemark.chat.split import Splitter
from devicemark.core.config import ChatConfig
from devicemark.core.item import label
from devicemark.core.messages import conversation
from devicemark.core.options import ChatOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.result import Result
from devicemark.runtimes.template_runtime import TemplateRuntime
from devicemark.store.folder import RunFolder
from devicemark.support.data import whole_characters
from devicemark.support.errors import DevicemarkError, counted
from devicemark.verifier.replay.follow import Bounds, Follower
from devicemark.verifier.replay.model import ReadingModel
from devicemark.verifier.replay.spelling import Spelling, parts_of
from devicemark.verifier.replay.tolerance import Tolerance

_SECONDS_BETWEEN_LINES = 15


def why_unreadable(run: RunFolder) -> str | None:
    if run.is_likelihood:
        return "It is a likelihood suite, which has no replies to read. Run it again, and `compare` the two."
    if any(row.prompt is None or row.answer is None for row in run.results):
        return "This copy holds no text. Ask for the folder that it was exported from."
    return None if any(map(_has_a_reply, run.results)) else "It has no replies."


def _has_a_reply(row: Result) -> bool:
    return bool(not row.missing or row.thinking or row.answer)


def _runtime(run: RunFolder, model: ReadingModel) -> tuple[TemplateRuntime, ChatConfig]:
    """The folder may say only what a run's options can: whether the model thinks, and between which markers."""
    chat, switched = run.config.chat, model.profile.switch and run.config.thinking in ("on", "off")
    mode = "switchable" if switched else "always" if run.config.thinks else "none"
    options = ChatOptions.pick({"thinking_mode": mode, "markers": chat and chat.markers})
    runtime = TemplateRuntime(model.backend, options)
    return runtime, runtime.configure(run.config.thinks, chat if run.config.backend == "gguf" else None)


class Replies:
    """It raises an error, before any weights are used, for a run that this model could not have been given."""

    def __init__(self, run: RunFolder, model: ReadingModel) -> None:
        self.run, self.model = run, model
        self._runtime, chat = _runtime(run, model)
        self.profile, self.cap = self._runtime.profile, run.config.max_tokens or PROTOCOL_CAP
        self.all = list(filter(_has_a_reply, run.results))
        self.drawn = model.draw(self.all)
        self._prompts = {row.id: self._prompt(row) for row in self.drawn}
        self._stop_ids = model.token_ids(self.profile.stop_tokens)
        self._end_ids = frozenset(self._stop_ids + model.token_ids(COMMON_STOP_TOKENS))
        message = (run.config.chat and run.config.chat.budget_message) or ""
        closing = None if run.config.thinking_budget is None else self._runtime.closing(message)
        self.closing_ids = closing.ids if closing else ()
        # The `chat` of setup.json, as a run of this model would have written it.
        self.chat = chat.as_json() | {
            "closing_ids": closing and list(closing.ids),
            "closing_text": closing and closing.text,
        }
        # Otherwise a server or another tool split the replies, and counted in its own way.
        self.are_raw = not run.is_foreign and run.config.backend not in ("server-chat", "replies")

    def each(self) -> Iterator[Result]:
        """The rows that were drawn, with word of the progress."""
        say = self.model.reporter.say
        say(f"{self.run.name}: reading {counted(len(self.drawn), 'reply', 'replies')}.")
        shown = time.monotonic()
        for done, row in enumerate(self.drawn, 1):
            yield row
            if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                say(f"{done}/{len(self.drawn)}")

    def text(self, tokens: list[int]) -> str:
        return self.model.tokenizer.text(tuple(tokens))

    def splitter(self, row: Result) -> Splitter:
        # A server may return a thought apart, though the run asked for none.
        if self.run.config.thinks or not row.thinking:
            return self.profile.splitter(self.run.config.thinks)
        return replace(self.profile.splitter(False), thinking=True, prompt_opens_thought=False)

    def follower(self, row: Result, tolerance: Tolerance, strict: bool = True) -> Follower:
        """Unless `strict`, a capped reply may have any number of tokens."""
        prompt, splitter = self._prompts[row.id], self.splitter(row)
        # A run's replies may have shown other markers than were assumed.
        markers = (*splitter.markers, *KNOWN_MARKERS)
        parts = parts_of(whole_characters(row.thinking or ""), whole_characters(row.answer or ""), markers)
        bounds = self._bounds(row, len(prompt))
        if not strict and row.capped:
            bounds = replace(bounds, breaks_off_at=0)
        return Follower(self.model.reader, prompt, Spelling(parts, self.model.tokenizer), bounds, tolerance)

    def _bounds(self, row: Result, prompt_length: int) -> Bounds:
        context = self.model.backend.context
        return Bounds(
            self._stop_ids,
            self._end_ids,
            most_tokens=min(self.cap, context - prompt_length) if context else self.cap,
            may_end_itself=not row.capped,
            breaks_off_at=0 if row.ended_by_runtime else None if row.capped is False else self.cap,
            fed_at=row.thinking_tokens if row.thought_cut else None,
            fed_ids=self.closing_ids,
        )

    def _prompt(self, row: Result) -> list[int]:
        system, context = row.system or self.run.config.system, self.model.backend.context
        ids = self._runtime.prompt_ids(conversation(row.prompt or "", system), self.run.config.thinks)
        if context and len(ids) >= context:
            raise DevicemarkError(f"The prompt of {label(row.id)} is longer than the model's context. Check --model.")
        return ids
