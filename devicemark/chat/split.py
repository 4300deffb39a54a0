"""Splitting a reply into its thought and the answer that is scored."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from devicemark.chat.families import (
    COMMON_STOP_TOKENS,
    KNOWN_MARKERS,
    MARKERS,
    PROSE,
    SPELLINGS,
    THINK,
    TRAILING_STOP_TOKENS,
    WRAPPERS,
    Markers,
)
from devicemark.records import Reply


@dataclass(frozen=True)
class Parts:
    thinking: str
    answer: str
    unclosed: bool = False


@dataclass(frozen=True)
class Splitter:
    thinking: bool
    markers: tuple[Markers, ...] = MARKERS
    prompt_opens_thought: bool | None = None
    # Empty where no tokenizer is at hand.
    stop_tokens: tuple[str, ...] = ()

    def split(self, reply: Reply) -> Parts:
        if reply.reply is not None:
            return self.split_text(reply.reply)
        thought, answer = (reply.thinking or "").strip(), self._cut(reply.answer or "").strip()
        if not self.thinking:
            return Parts(thought, answer)
        # Whoever split this reply took any thought that the prompt opened, but may have left a later one.
        rest = replace(self, prompt_opens_thought=False).split_text(answer)
        unclosed = rest.unclosed or (not answer and bool(thought) and reply.capped is not False)
        return Parts("\n".join(filter(None, (thought, rest.thinking))), rest.answer, unclosed)

    def split_text(self, text: str) -> Parts:
        text = self._cut(text)
        if not self.thinking:
            return Parts("", text.strip())
        markers = self._markers_in(text)
        text = _respelled(text, markers)
        thought, closed, answer = text.rpartition(markers.close)
        if markers.opener in answer or (self.prompt_opens_thought and not closed):
            return Parts(_without_opener(text, markers), "", unclosed=True)
        return Parts(_without_opener(thought, markers), _unwrapped(answer.strip()))

    def thought_end(self, text: str) -> int | None:
        """Where the last closing marker begins."""
        text = self._cut(text)
        markers = self._markers_in(text)
        if markers.close in text:
            return text.rindex(markers.close)
        # Another spelling moves the marker, but leaves what follows it alone.
        _, closed, answer = _respelled(text, markers).rpartition(markers.close)
        return max(0, len(text) - len(closed + answer)) if closed else None

    def having_seen(self, replies: Iterable[Reply]) -> "Splitter":
        """Settles from the replies what no template showed: their markers, and whether the prompt opens a thought."""
        if not self.thinking:
            return self
        texts = [self._cut(reply.reply) for reply in replies if reply.reply is not None]
        informed = replace(self, markers=self._markers_shown_by(texts))
        if self.prompt_opens_thought is not None:
            return informed
        return replace(informed, prompt_opens_thought=any(informed._closes_unopened(text) for text in texts))

    def marker_notice(self, replies: Iterable[Reply]) -> str | None:
        """For a thinking row whose replies do not use the markers that were expected."""
        replies = list(replies)
        if not self.thinking or not replies:
            return None
        informed = self.having_seen(replies)
        if informed.markers != self.markers:
            [used] = informed.markers
            return f"The replies think between `{used.opener}` and `{used.close}`, so they are split there."
        if any(informed.split(reply).thinking or self.has_markers(reply.reply or "") for reply in replies):
            return None
        expected = f"`{self.markers[0].opener}`" if len(self.markers) == 1 else "any known marker"
        return (
            f"Warning: the row is labelled as thinking, but no reply opens a thought with {expected}. If the model "
            "marks its thoughts in another way, they were scored as answers and the score is wrong: read a reply in "
            "items.jsonl, and run again with --markers OPEN CLOSE."
        )

    def has_markers(self, text: str) -> bool:
        return any(markers.opener in text or markers.close in text for markers in self.markers)

    def _closes_unopened(self, text: str) -> bool:
        markers = self._markers_in(text)
        before, closed, _ = _respelled(text, markers).partition(markers.close)
        return bool(closed) and markers.opener not in before

    def _markers_in(self, text: str) -> Markers:
        """The family that this reply uses. A thought may quote another family's tags."""

        def evidence(markers: Markers) -> tuple[bool, ...]:
            spelled = _respelled(text, markers)
            return _opens(text, markers), markers.close in spelled, markers.opener in spelled, spelled != text

        if self.markers == MARKERS and _opens(text, PROSE) and _closes(text, PROSE):
            return PROSE
        return max(self.markers, key=evidence)

    def _markers_shown_by(self, texts: list[str]) -> tuple[Markers, ...]:
        """`<think>` is assumed of a template that names no markers. More replies may open with another family's."""
        if self.markers not in ((THINK,), MARKERS) or self.prompt_opens_thought:
            return self.markers
        others = (one for one in KNOWN_MARKERS if one not in self.markers and any(_closes(text, one) for text in texts))
        openings = {one: sum(_opens(text, one) for text in texts) for one in others}
        if max(openings.values(), default=0) > sum(map(self.has_markers, texts)):
            return (max(openings, key=openings.__getitem__),)
        return self.markers

    def _cut(self, text: str) -> str:
        for token in self.stop_tokens or COMMON_STOP_TOKENS:
            text = text.partition(token)[0]
        if not self.stop_tokens:
            for token in TRAILING_STOP_TOKENS:
                text = text.rstrip().removesuffix(token)
        return text


def _respelled(text: str, markers: Markers) -> str:
    for pattern, usual in SPELLINGS.get(markers, ()):
        text = re.sub(pattern, usual, text)
    return text


def _opens(text: str, markers: Markers) -> bool:
    return _respelled(text, markers).lstrip().startswith(markers.opener)


def _closes(text: str, markers: Markers) -> bool:
    return markers.close in _respelled(text, markers)


def _without_opener(thought: str, markers: Markers) -> str:
    return thought.strip().removeprefix(markers.opener).strip()


def _unwrapped(answer: str) -> str:
    for opener, closer in WRAPPERS:
        if answer.startswith(opener):
            inside = answer.removeprefix(opener).removesuffix(closer)
            # The cap may cut the closer off. A closer in mid-answer means that the tags enclose only a part.
            if not closer or closer not in inside:
                return inside.strip()
    return answer
