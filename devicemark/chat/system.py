"""Combines a user's system prompt with any text that the template needs in the system turn."""

import re

from devicemark.chat.families import THINKING_INSTRUCTIONS
from devicemark.chat.profile import Profile
from devicemark.chat.template import DUMMY_MESSAGE, Template
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

_NEUTRAL = "Answer as a librarian would."
_SWITCH_WORDS = re.compile(r"(?<!<)/(no_)?think\b")
_REMEDY = "Put its words at the start of each prompt instead."


def with_system(arguments: Json, system: str | None) -> Json:
    """A switch that is itself a system message follows the user's words."""
    if system is None:
        return arguments
    return arguments | {"system": "\n\n".join(filter(None, (system, arguments.get("system"))))}


def system_arguments(template: Template, profile: Profile, thinking: bool, system: str | None) -> Json:
    """The template's arguments for a run. Refuses a system prompt that would be lost, or would undo the switch."""
    if system is None:
        return profile.arguments(thinking)
    on = with_system(profile.arguments(True), _thinking_instruction(template, profile) + system)
    off = with_system(profile.arguments(False), system) if profile.mode == "switchable" else on
    has_switch_words = "/no_think" in template.source and _SWITCH_WORDS.search(system)
    if profile.mode == "switchable" and (has_switch_words or _prompt(template, on) == _prompt(template, off)):
        raise DevicemarkError(
            "The system prompt overrides this model's thinking switch, so the row would be labelled wrongly. "
            "Take words such as /think and /no_think out of it, and use --thinking."
        )
    return on if thinking else off


def _prompt(template: Template, arguments: Json) -> str:
    try:
        return template.prompt(DUMMY_MESSAGE, arguments)
    except DevicemarkError as error:
        raise DevicemarkError(f"This model's chat template takes no system prompt. {_REMEDY}") from error


def _thinking_instruction(template: Template, profile: Profile) -> str:
    """Granite 3.3 and Ministral ask for a thought in their default system prompt, which a user's would replace."""
    usual = _prompt(template, profile.arguments(True))
    on, off = (_prompt(template, with_system(profile.arguments(one), _NEUTRAL)) for one in (True, False))
    before, kept, after = on.partition(_NEUTRAL)
    if not kept:
        raise DevicemarkError(f"This model's chat template drops a system prompt. {_REMEDY}")
    is_lost = profile.thinks(True) and any(words in usual and words not in on for words in THINKING_INSTRUCTIONS)
    if not (is_lost or (profile.mode == "switchable" and on == off)):
        return ""
    if not (usual.startswith(before) and usual.endswith(after)):
        raise DevicemarkError(f"With a system prompt, this model's chat template no longer asks it to think. {_REMEDY}")
    return usual.removeprefix(before).removesuffix(after) + "\n\n"
