"""Splitting a reply into its thought and the answer that is scored."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from devicemark.chat import families
from devicemark.chat.families import APRIEL, MARKERS, PROSE, THINK, WRAPPERS, Markers
from devicemark.chat.markers import (
    closes,
    is_answer,
    is_empty,
    is_thought,
    markers_in_use,
    normalized,
    opening_tag,
    opens,
)
from devicemark.core.notices import Notice
from devicemark.core.reply import Reply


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

    def split(self, reply: Reply, keep_wrapper: bool = False) -> Parts:
        if reply.text is not None:
            return self.split_text(reply.text, keep_wrapper)
        thought, answer = (reply.thinking or "").strip(), self._cut(reply.answer or "").strip()
        if not self.thinking:
            return Parts(thought, self.split_text(answer, keep_wrapper).answer)
        # The tool that split this reply removed a thought that the prompt opened, but may have left a later one.
        rest = replace(self, prompt_opens_thought=False).split_text(answer, keep_wrapper)
        unclosed = rest.unclosed or (not answer and bool(thought) and reply.capped is not False)
        return Parts("\n".join(filter(None, (thought, rest.thinking))), rest.answer, unclosed)

    def split_text(self, text: str, keep_wrapper: bool = False) -> Parts:
        text, unwrapped = self._cut(text), partial(_unwrapped, only_special_tokens=keep_wrapper)
        if not self.thinking:
            return Parts("", unwrapped(self._without_empty_thought(text.strip())))
        markers = self._markers_in(text)
        text = normalized(text, markers)
        thought, closed, answer = text.rpartition(markers.close)
        if markers.opener in answer or (self.prompt_opens_thought and not closed):
            return Parts(_without_opener(text, markers), "", unclosed=True)
        answer = markers.close + answer if closed and markers == APRIEL else answer
        return Parts(_without_opener(thought, markers), unwrapped(answer.strip()))

    def thought_end(self, text: str) -> int | None:
        """Where the last closing marker begins."""
        text = self._cut(text)
        markers = self._markers_in(text)
        if markers.close in text:
            return text.rindex(markers.close)
        # Normalizing a variant moves the marker, but does not change the text after it.
        _, closed, answer = normalized(text, markers).rpartition(markers.close)
        return max(0, len(text) - len(closed + answer)) if closed else None

    def having_seen(self, replies: Iterable[Reply]) -> "Splitter":
        """Infers from the replies what no template showed: their markers, and whether the prompt opens a thought."""
        if not self.thinking:
            return self
        texts = [self._cut(reply.text) for reply in replies if reply.text is not None]
        informed = replace(self, markers=self._markers_shown_by(texts))
        if self.prompt_opens_thought is not None and informed.markers == self.markers:
            return informed
        return replace(informed, prompt_opens_thought=any(informed._closes_unopened(text) for text in texts))

    def unexpected_thoughts(self, replies: list[Reply]) -> tuple[Markers | None, int]:
        """For a run without thinking: the markers of the thoughts that its replies hold anyway, and how many do."""
        texts = [self._cut(reply.content) for reply in replies]
        for markers, count in markers_in_use(texts, False, self.prompt_opens_thought is None).most_common(1):
            return markers, count
        return None, sum(bool(reply.thinking and reply.thinking.strip()) for reply in replies)

    def marker_notice(self, replies: list[Reply]) -> Notice | None:
        """For a thinking run whose replies do not use the markers that were expected."""
        if not self.thinking or not replies:
            return None
        informed = self.having_seen(replies)
        if informed.markers != self.markers:
            [used] = informed.markers
            return Notice(code="other_markers", opener=used.opener, closer=used.close)
        if any(informed.split(reply).thinking or self.has_markers(reply.text or "") for reply in replies):
            return None
        return Notice(code="no_thoughts")

    def has_markers(self, text: str) -> bool:
        return any(markers.opener in text or markers.close in text for markers in self.markers)

    def _closes_unopened(self, text: str) -> bool:
        markers = self._markers_in(text)
        before, closed, _ = normalized(text, markers).partition(markers.close)
        return bool(closed) and markers.opener not in before

    def _markers_in(self, text: str) -> Markers:
        """The family that this reply uses. A thought may quote another family's tags."""

        def evidence(markers: Markers) -> tuple[bool, ...]:
            standard = normalized(text, markers)
            return opens(text, markers), markers.close in standard, markers.opener in standard, standard != text

        if self.markers == MARKERS and opens(text, PROSE) and closes(text, PROSE):
            return PROSE
        return max(self.markers, key=evidence)

    def _markers_shown_by(self, texts: list[str]) -> tuple[Markers, ...]:
        """If a template names no markers, `<think>` is assumed, unless more replies use another family's."""
        if self.markers not in ((THINK,), MARKERS) or self.prompt_opens_thought:
            return self.markers
        for markers, uses in markers_in_use(texts, expects_thoughts=True).most_common():
            if markers not in self.markers and uses > sum(map(self.has_markers, texts)):
                return (markers,)
        return self.markers

    def _without_empty_thought(self, text: str) -> str:
        tag = opening_tag(text)
        for markers in (*self.markers, *MARKERS, *([tag] if tag and is_thought(tag) else [])):
            if is_empty(text, markers) and markers != APRIEL:
                return text.removeprefix(markers.opener).partition(markers.close)[2].strip()
        return text

    def _cut(self, text: str) -> str:
        for token in self.stop_tokens or families.COMMON_STOP_TOKENS:
            text = text.partition(token)[0]
        if not self.stop_tokens:
            for token in families.TRAILING_STOP_TOKENS:
                text = text.rstrip().removesuffix(token)
        return text


def _without_opener(thought: str, markers: Markers) -> str:
    return thought.strip().removeprefix(markers.opener).strip()


def _unwrapped(answer: str, only_special_tokens: bool) -> str:
    """A wrapper of special tokens is always removed, since an app's runtime would remove it too."""
    tag = opening_tag(answer)
    for opener, closer in (*WRAPPERS, *([(tag.open, tag.close)] if tag and is_answer(tag) else [])):
        if answer.startswith(opener) and (opener.startswith("<|") or not only_special_tokens):
            inside = answer.removeprefix(opener).removesuffix(closer)
            # The cap may cut the closer off. A closer in mid-answer means that the tags enclose only a part.
            if not closer or closer not in inside:
                return inside.strip()
    return answer
