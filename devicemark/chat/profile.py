"""Reading from a template whether and how a model thinks, and where its turn ends."""

import os
import re
from dataclasses import dataclass, replace

from devicemark.chat.families import (
    KNOWN_MARKERS,
    MARKERS,
    SWITCHES,
    THINK,
    THINKING_INSTRUCTIONS,
    WRAPPERS,
    Markers,
    Switch,
)
from devicemark.chat.markers import opened_thought
from devicemark.chat.split import Splitter
from devicemark.chat.template import DUMMY_MESSAGE, DUMMY_TURN, Template, Vocabulary
from devicemark.core.config import ChatConfig
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

_LEADING_TOKEN = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")


@dataclass(frozen=True)
class Profile:
    mode: str
    switch: Switch | None = None
    markers: Markers | None = None
    # With thinking on. None where no template shows it.
    prompt_opens_thought: bool | None = False
    stop_tokens: tuple[str, ...] = ()
    needs_probe: bool = False

    def label(self, thinking: bool) -> str:
        """The value of `thinking` in setup.json."""
        if self.mode != "switchable":
            return self.mode
        return "on" if thinking else "off"

    def thinks(self, thinking: bool) -> bool:
        return self.label(thinking) in ("on", "always")

    def arguments(self, thinking: bool) -> Json:
        if self.switch is None:
            return {}
        return self.switch.on if self.thinks(thinking) else self.switch.off

    def splitter(self, thinking: bool) -> Splitter:
        markers = (self.markers,) if self.markers else MARKERS
        return Splitter(self.thinks(thinking), markers, self.prompt_opens_thought, self.stop_tokens)

    def after_probe(self, reply: str) -> "Profile":
        candidates = (self.markers,) if self.markers else MARKERS
        opened = next((markers for markers in candidates if markers.opener in reply), None)
        return replace(self, mode="always" if opened else "none", markers=opened, needs_probe=False)

    def describe(self) -> Json:
        """The fields that it gives to a `ChatConfig`."""
        return {
            "mode": self.mode,
            "switch": self.switch and {"name": self.switch.name, "on": self.switch.on, "off": self.switch.off},
            "markers": self.markers and [self.markers.open, self.markers.close],
            "prompt_opens_thought": self.prompt_opens_thought,
            "stop_tokens": list(self.stop_tokens),
        }

    def identity_fields(self) -> Json:
        """The fields that it gives to a `RunIdentity`."""
        switch = self.describe()["switch"]
        return {"thinking_mode": self.mode, "thinking_switch": switch, "stop_tokens": list(self.stop_tokens)}

    @classmethod
    def from_config(cls, chat: ChatConfig) -> "Profile":
        switch = Switch(**chat.switch) if chat.switch else None
        markers = Markers(*chat.markers) if chat.markers else None
        return cls(chat.mode, switch, markers, chat.prompt_opens_thought, tuple(chat.stop_tokens))


def chat_template(vocabulary: Vocabulary, model: str) -> Template:
    if vocabulary.template is None:
        raise DevicemarkError(
            f"{model} has no chat template, so it cannot take a chat battery. Use its instruct version, or score it "
            "as a base model with a likelihood suite: --battery small-model-board, or --battery arith-fresh."
        )
    return vocabulary.template


def read_profile(
    template: Template, vocabulary: Vocabulary, mode: str | None = None, markers: Markers | None = None
) -> Profile:
    """`mode` and `markers` are the user's overrides."""
    switch = next((switch for switch in SWITCHES if _changes_the_prompt(template, switch)), None)
    on, off = (switch.on, switch.off) if switch else ({}, {})
    instructed = next((found for words, found in THINKING_INSTRUCTIONS.items() if words in _prompt(template, on)), None)
    found = markers or instructed or _find_markers(template, vocabulary, on, off)
    opens = _opens_thought(template, on, found)
    if mode == "switchable" and switch is None:
        raise DevicemarkError("The template has no known thinking switch. Use --thinking-mode always or none.")
    is_switchable = switch and not _opens_thought(template, off, found)
    shown = "switchable" if is_switchable else "always" if opens or instructed else "none"
    needs_probe = mode is None and shown == "none"
    mode = mode or shown
    stop_tokens = [*vocabulary.end_tokens, *_end_of_turn(template, vocabulary, off)]
    # gpt-oss closes its thought with a token that ends other turns.
    stop_tokens = [token for token in dict.fromkeys(stop_tokens) if token not in found.close]
    if mode == "none":
        return Profile(mode, switch, markers or vocabulary.declared_markers, False, tuple(stop_tokens), needs_probe)
    return Profile(mode, switch, found, opens, tuple(stop_tokens))


def _prompt(template: Template, arguments: Json) -> str:
    return template.prompt(DUMMY_MESSAGE, arguments)


def _changes_the_prompt(template: Template, switch: Switch) -> bool:
    """A template ignores an argument that it does not know, so only a different prompt proves a switch."""
    if not all(words in template.source for words in switch.needs):
        return False
    try:
        return _prompt(template, switch.on) != _prompt(template, switch.off)
    except DevicemarkError:
        return False


def _reply_header(template: Template, arguments: Json) -> str:
    """What the template adds to ask for a reply. A marker before this opens nothing."""
    prompt = _prompt(template, arguments)
    history = template.render([DUMMY_TURN], arguments, for_reply=False)
    return prompt[len(os.path.commonprefix([prompt, history])) :] or prompt.rpartition(DUMMY_MESSAGE)[2]


def _opens_thought(template: Template, arguments: Json, markers: Markers) -> bool:
    header = _reply_header(template, arguments)
    return header.rfind(markers.opener) > header.rfind(markers.close)


def _find_markers(template: Template, vocabulary: Vocabulary, on: Json, off: Json) -> Markers:
    for text in (_reply_header(template, on) + _reply_header(template, off), _prompt(template, on), template.source):
        for markers in KNOWN_MARKERS:
            if markers.opener in text or markers.close in text:
                return markers
    if opened := opened_thought(_reply_header(template, on)):
        return opened
    in_vocabulary = (markers for markers in MARKERS if vocabulary.token_id(markers.close) is not None)
    return vocabulary.declared_markers or next(in_vocabulary, THINK)


def _end_of_turn(template: Template, vocabulary: Vocabulary, arguments: Json) -> list[str]:
    """The token that the template puts after a reply, or else the one that opens the next turn."""
    reply = {"role": "assistant", "content": "It is Paris."}
    for turns in ([reply], [reply, DUMMY_TURN]):
        tail = template.history(turns, arguments).partition(reply["content"])[2]
        for _, closer in WRAPPERS:
            tail = tail.lstrip().removeprefix(closer)
        token = _LEADING_TOKEN.match(tail)
        if token and vocabulary.token_id(token[1]) is not None:
            return [token[1]]
    return []
