"""Splitting a reply into its thought and the answer that is scored."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from devicemark.chat.families import COMMON_STOP_TOKENS, MARKERS, TRAILING_STOP_TOKENS, WRAPPERS, Markers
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
        thought, closed, answer = text.rpartition(markers.close)
        if markers.opener in answer or (self.prompt_opens_thought and not closed):
            return Parts(_without_opener(text, markers), "", unclosed=True)
        return Parts(_without_opener(thought, markers), _unwrapped(answer.strip()))

    def having_seen(self, replies: Iterable[Reply]) -> "Splitter":
        """With no template, one reply that closes a thought without opening it shows that the prompt opens them."""
        if self.prompt_opens_thought is not None or not self.thinking:
            return self
        texts = (self._cut(reply.reply) for reply in replies if reply.reply is not None)
        return replace(self, prompt_opens_thought=any(self._closes_unopened(text) for text in texts))

    def has_markers(self, text: str) -> bool:
        return any(markers.opener in text or markers.close in text for markers in self.markers)

    def _closes_unopened(self, text: str) -> bool:
        markers = self._markers_in(text)
        before, closed, _ = text.partition(markers.close)
        return bool(closed) and markers.opener not in before

    def _markers_in(self, text: str) -> Markers:
        """The family that this reply uses. A thought may quote another family's tags."""

        def evidence(markers: Markers) -> tuple[bool, bool, bool]:
            return text.lstrip().startswith(markers.opener), markers.close in text, markers.opener in text

        return max(self.markers, key=evidence)

    def _cut(self, text: str) -> str:
        for token in self.stop_tokens or COMMON_STOP_TOKENS:
            text = text.partition(token)[0]
        if not self.stop_tokens:
            for token in TRAILING_STOP_TOKENS:
                text = text.rstrip().removesuffix(token)
        return text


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
