"""What a folder says of its run, as codes with values. `wording.py` has their sentences."""

from typing import Literal

from pydantic import ConfigDict

from devicemark.core.record import Record

DeviationCode = Literal[
    "limit",
    "stopped_when_decided",
    "stopped_at_time_limit",
    "only",
    "cap",
    "fewer_items",
    "other_file_size",
    "missing_replies",
    "system_prompt",
    "sampling",
    "samples",
    "budget",
    "budget_with_message",
    "unstated_budget",
    "past_the_cap",
    "capped_early",
    "capped_but_short",
    "no_bos",
    "other_prompts",
    "other",
]
NoticeCode = Literal[
    "always_thinks",
    "replies_think",
    "no_switch",
    "prompt_opens_thought",
    "other_markers",
    "no_thoughts",
    "markers_while_off",
    "thoughts_while_off",
    "keeps_no_bos",
    "item_system_prompts",
    "own_sampler",
    "no_seconds",
    "low_precision",
    "other",
]
_WARNINGS = ("no_thoughts", "markers_while_off", "thoughts_while_off", "low_precision")


class _Coded(Record):
    model_config = ConfigDict(frozen=True)

    count: int = 0
    # What `count` is set against, such as a battery's full size.
    bound: int = 0
    # A benchmark, a dtype or settings. With the code `other`, a sentence that devicemark did not write.
    text: str = ""


class Deviation(_Coded):
    """One way in which a run departs from the protocol. A run with any is partial."""

    code: DeviationCode

    @property
    def is_budget(self) -> bool:
        return self.code in ("budget", "budget_with_message", "unstated_budget")


class Notice(_Coded):
    """Something that a reader of the scores should know."""

    code: NoticeCode
    opener: str = ""
    closer: str = ""

    @property
    def is_warning(self) -> bool:
        """Whether it casts doubt on the scores."""
        return self.code in _WARNINGS
