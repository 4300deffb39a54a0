"""A run's rows as a model is to read them: what it was asked, what it wrote, and where it was allowed to end."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from devicemark.analysis.reading.follow import Bounds, Follower
from devicemark.analysis.reading.model import ReadingModel
from devicemark.analysis.reading.spelling import Spelling, parts_of
from devicemark.analysis.reading.tolerance import Tolerance
from devicemark.backends.base import AddsStartToken
from devicemark.chat.families import COMMON_STOP_TOKENS, KNOWN_MARKERS, MARKERS, THINK, Markers
from devicemark.chat.profile import Profile, read_profile
from devicemark.chat.split import Splitter
from devicemark.folder.reader import Run
from devicemark.records import PROTOCOL_CAP, Row
from devicemark.support.data import whole_characters
from devicemark.support.errors import DevicemarkError, counted

_SECONDS_BETWEEN_LINES = 15


def why_unreadable(run: Run) -> str | None:
    if run.is_likelihood:
        return "It is a likelihood suite, which has no replies to read. Run it again, and `compare` the two."
    if any(row.prompt is None or row.answer is None for row in run.rows):
        return "This copy holds no text. Ask for the folder that it was exported from."
    if all(map(is_missing, run.rows)):
        return "It has no replies."
    return None


def is_missing(row: Row) -> bool:
    """An item with no reply, which was scored as wrong. One with text or credit is read, whatever it says of itself."""
    return bool(row.written.get("missing")) and not (row.thinking or row.answer or row.correct)


def _profile(run: Run, model: ReadingModel) -> Profile:
    """The model's own, but for the two things that a run may override: whether it thinks, and between what."""
    chat, own = run.setup.chat, model.profile
    mode = "switchable" if own.switch and run.setup.thinking in ("on", "off") else "always" if run.thinks else "none"
    markers = Markers(*chat.markers) if chat and chat.markers else None
    return read_profile(model.template, model.backend.vocabulary, mode, markers)


class Replies:
    def __init__(self, run: Run, model: ReadingModel) -> None:
        self.run, self._model, self.profile = run, model, _profile(run, model)
        self.all = [row for row in run.rows if not is_missing(row)]
        self.drawn = model.draw(self.all)
        self.cap = run.setup.max_tokens or PROTOCOL_CAP
        self._stop_ids = model.token_ids(model.profile.stop_tokens)
        self._end_ids = frozenset(self._stop_ids + model.token_ids(COMMON_STOP_TOKENS))

    def each(self) -> Iterator[Row]:
        """The rows that were drawn, with word of the progress."""
        say = self._model.reporter.say
        say(f"{self.run.name}: reading {counted(len(self.drawn), 'reply', 'replies')}.")
        shown = time.monotonic()
        for done, row in enumerate(self.drawn, 1):
            yield row
            if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                say(f"{done}/{len(self.drawn)}")

    def text(self, tokens: list[int]) -> str:
        return self._model.tokenizer.text(tuple(tokens))

    @cached_property
    def only_closes_a_thought(self) -> bool:
        """What was fed in at the budget is the folder's word. It may hold its message, and none of the answer."""
        chat, markers = self.run.setup.chat, self.profile.markers
        if not (chat and chat.closing_ids and markers):
            return False
        before, closed, after = self.text(chat.closing_ids).partition(markers.close)
        message = before.strip().removeprefix(markers.opener).strip()
        return bool(closed) and not after.strip() and message == (chat.budget_message or "").strip()

    def splitter(self, row: Row) -> Splitter:
        # A server may return a thought apart, though the run asked for none.
        if self.run.thinks or not row.thinking:
            return self.profile.splitter(self.run.thinks)
        return replace(self.profile.splitter(False), thinking=True, prompt_opens_thought=False)

    def follower(self, row: Row, tolerance: Tolerance, strict: bool = True) -> Follower:
        """Unless `strict`, a capped reply may have any number of tokens."""
        prompt, splitter = self._prompt(row), self.splitter(row)
        markers = splitter.markers if splitter.thinking else ()
        if markers in ((THINK,), MARKERS):
            # These are only assumed, and a run's replies may have shown others.
            markers = KNOWN_MARKERS
        parts = parts_of(whole_characters(row.thinking or ""), whole_characters(row.answer or ""), markers)
        bounds = self._bounds(row, len(prompt))
        if not strict and row.capped:
            bounds = replace(bounds, breaks_off_at=0)
        return Follower(self._model.reader, prompt, Spelling(parts, self._model.tokenizer), bounds, tolerance)

    def _bounds(self, row: Row, prompt_length: int) -> Bounds:
        chat, context = self.run.setup.chat, self._model.backend.context
        if context and prompt_length >= context:
            raise DevicemarkError(
                f"A prompt is longer than the context of {self._model.identity.model}. Check --model."
            )
        return Bounds(
            self._stop_ids,
            self._end_ids,
            most_tokens=min(self.cap, context - prompt_length) if context else self.cap,
            may_end_itself=not row.capped,
            breaks_off_at=0 if row.ended_by_runtime else None if row.capped is False else self.cap,
            fed_at=self.run.setup.thinking_budget if row.thought_cut else None,
            fed_ids=tuple((chat and chat.closing_ids) or ()),
        )

    def _prompt(self, row: Row) -> list[int]:
        backend, arguments = self._model.backend, self.profile.arguments(self.run.thinks)
        ids = backend.encode(self._model.template.prompt(whole_characters(row.prompt or ""), arguments))
        start = backend.start_token() if isinstance(backend, AddsStartToken) else None
        return ids if start in (None, ids[0]) else [start, *ids]
