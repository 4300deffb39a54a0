"""What `score` takes."""

from dataclasses import dataclass

from devicemark.options.base import DEFAULT_OUT, cap_option, option
from devicemark.options.chat import SystemOptions


@dataclass(frozen=True)
class RepliesOptions(SystemOptions):
    """For `score`: what the user says of replies that were made elsewhere."""

    name: str | None = option(None, "NAME", "The row's name, and its folder's. Needed for a file of replies.")
    thinking: str | None = option(
        None,
        None,
        "Whether the replies were made with thinking. Default: on if most hold a thought.",
        choices=("off", "on"),
    )
    model: str | None = option(None, "M", "Read the markers and stop tokens from this model's template.")
    prompt_opens_thought: bool = option(False, None, "The prompt ended with the opening marker.")
    max_tokens: int = cap_option()
    missing_as_wrong: bool = option(False, None, "Score the items that have no reply as wrong. Makes a partial run.")
    out: str | None = option(None, "DIR", f"Where the run's folder is made. Default: {DEFAULT_OUT}.", local=True)
