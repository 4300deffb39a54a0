"""A model's own chat template, rendered the same on every day."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from devicemark.chat.families import Markers
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError, first_line

PINNED_DATE = datetime(2026, 1, 1)
DATE_STRING = "01 Jan 2026"
DUMMY_MESSAGE = "What is the capital of France?"
DUMMY_TURN = {"role": "user", "content": DUMMY_MESSAGE}
_DATE_PARTS = {f"%{code}": PINNED_DATE.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpRSTwxXyYzZ"}
_DATE_PARTS |= {f"%-{code}": str(int(_DATE_PARTS[f"%{code}"])) for code in "dHIjmMS"}
# transformers passes no function to a template, so a macro takes the place of its clock.
_PINNED_CLOCK = (
    "{% macro strftime_now(pattern) %}{% set date = namespace(text=pattern) %}"
    "{% for code, part in pinned_date_parts.items() %}{% set date.text = date.text.replace(code, part) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)


@dataclass(frozen=True)
class Template:
    source: str
    variables: dict[str, str] = field(default_factory=dict)
    # Some models have a second template, named `tool_use`.
    tool_source: str | None = None

    @property
    def for_tools(self) -> "Template":
        return Template(self.tool_source, self.variables) if self.tool_source else self

    @property
    def sha256(self) -> str:
        return text_hash(self.source)

    def prompt(self, message: str, arguments: Json) -> str:
        return self.render([{"role": "user", "content": message}], arguments, for_reply=True)

    def history(self, later_turns: list[Json], arguments: Json) -> str:
        """The dummy message and these turns, with no generation prompt. Empty if the template refuses them."""
        try:
            return self.render([DUMMY_TURN, *later_turns], arguments, for_reply=False)
        except DevicemarkError:
            return ""

    def render(self, messages: list[Json], arguments: Json, for_reply: bool) -> str:
        arguments = dict(arguments)
        if "system" in arguments:
            messages = [{"role": "system", "content": arguments.pop("system")}, *messages]
        try:
            if DUMMY_MESSAGE not in self._render([DUMMY_TURN], arguments, True):
                # Some multimodal templates take only a list of parts, and silently drop a plain string.
                messages = [{**turn, "content": [{"type": "text", "text": turn["content"]}]} for turn in messages]
            return self._render(messages, arguments, for_reply)
        except Exception as error:
            raise DevicemarkError(
                f"The model's chat template failed: {first_line(error)}. Correct the template in its tokenizer's files."
            ) from error

    def _render(self, messages: list[Json], arguments: Json, for_reply: bool) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        rendered, _ = render_jinja_template(
            [messages],
            chat_template=_PINNED_CLOCK + self.source,
            add_generation_prompt=for_reply,
            pinned_date_parts=_DATE_PARTS,
            date_string=DATE_STRING,
            **self.variables,
            **arguments,
        )
        return str(rendered[0])


@dataclass(frozen=True)
class Vocabulary:
    """What a tokenizer's files say about chat, wherever they are kept."""

    template: Template | None
    end_tokens: tuple[str, ...]
    token_id: Callable[[str], int | None]
    declared_markers: Markers | None = None
    # The maker's settings for sampling, as generation_config.json names them.
    generation_config: Json = field(default_factory=dict)

    def token_ids(self, tokens: tuple[str, ...]) -> tuple[int, ...]:
        """Of those that it has."""
        return tuple(one for one in map(self.token_id, tokens) if one is not None)
