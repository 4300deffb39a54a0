"""The sentences for deviations and notices. Only code that prints or writes a file uses them."""

from collections.abc import Iterable

from devicemark.core.notices import Deviation, DeviationCode, Notice, NoticeCode
from devicemark.support.errors import counted

_DEVIATIONS: dict[DeviationCode, str] = {
    "limit": "a limit of {count} items",
    "stopped_when_decided": "stopped after {count} of {bound} items, because of its scores so far",
    "stopped_at_time_limit": "stopped after {count} of {bound} items, at a time limit",
    "only": "only {text}",
    "cap": "a cap of {count} tokens",
    "fewer_items": "{count} of {bound} items",
    "other_file_size": "the file of {text} has {count:,} items, not {bound:,}",
    "missing_replies": "{missing_replies} scored as wrong",
    "system_prompt": "a system prompt",
    "sampling": "sampling at {text}",
    "samples": "{count} samples of each item",
    "budget": "a thinking budget of {tokens}",
    "budget_with_message": "a thinking budget of {tokens}, with a message",
    "unstated_budget": "a thinking budget that it does not state",
    "past_the_cap": "{count} replies longer than the cap",
    "capped_early": "{replies} capped early, at {bound} tokens or fewer",
    "capped_but_short": "{replies} capped, yet too short for {bound} tokens",
    "no_bos": "prompts that lack the model's BOS token",
    "other_prompts": "{prompts} not the battery's",
    "other": "{text}",
}
_NOTICES: dict[NoticeCode, str] = {
    "always_thinks": "This model's thinking cannot be switched off, so the row is labelled `always`.",
    "replies_think": "{replies_hold} a thought, so the row is labelled `always`.",
    "no_switch": "This model has no thinking switch, so there is one row and nothing to compare.",
    "prompt_opens_thought": (
        "A reply closes a thought that it did not open, so the prompt is taken to open every thought."
    ),
    "other_markers": "The replies think between `{opener}` and `{closer}`, so they are split there.",
    "no_thoughts": (
        "the row is labelled as thinking, but no reply has a thought between tags, so each is scored whole. "
        "If the model sets its thoughts apart in words, give those with --markers OPEN CLOSE."
    ),
    "markers_while_off": "{replies_hold} thinking markers with thinking off. Such a reply is scored whole.",
    "thoughts_while_off": "{replies} came with a thought, but the row is not labelled as thinking.",
    "keeps_no_bos": (
        "This run was begun with prompts that lack the model's BOS token, and keeps to that. "
        "Give a new --name to follow the protocol."
    ),
    "item_system_prompts": "{items_have} a system prompt that takes the place of the run's.",
    "own_sampler": (
        "The runtime draws the samples with its own sampler, from a seed for each reply. They may not repeat, and "
        "`verify --model` cannot check them."
    ),
    "no_seconds": "This folder was made without `seconds`. Give a new --name to record them.",
    "low_precision": "scored in {text}, whose rounding changes close picks. Published figures are in float32.",
    "other": "{text}",
}
# Each of these stands for `count` with the right form of its words.
_COUNTED = {
    "replies": ("reply", "replies"),
    "replies_hold": ("reply holds", "replies hold"),
    "missing_replies": ("missing reply", "missing replies"),
    "items_have": ("item has", "items have"),
    "prompts": ("prompt", "prompts"),
    "tokens": ("token", "tokens"),
}


def words(one: Deviation | Notice) -> str:
    template = _DEVIATIONS[one.code] if isinstance(one, Deviation) else _NOTICES[one.code]
    return template.format(**dict(one), **{name: counted(one.count, *forms) for name, forms in _COUNTED.items()})


def sentence(notice: Notice) -> str:
    return f"Warning: {words(notice)}" if notice.is_warning else words(notice)


def listed(deviations: Iterable[Deviation]) -> str:
    return "; ".join(map(words, deviations))
