"""What `score` takes."""

from dataclasses import dataclass

from devicemark.options.base import DEFAULT_OUT, Options, cap_option, option


@dataclass(frozen=True)
class RepliesOptions(Options):
    """For `score`: what the user says of replies that were made elsewhere."""

    name: str | None = option(None, "NAME", "The row's name, and its folder's. Needed for a file of replies.")
    thinking: str = option("off", None, "Whether the replies were made with thinking.", choices=("off", "on"))
    model: str | None = option(None, "M", "Read the markers and stop tokens from this model's template.")
    prompt_opens_thought: bool = option(False, None, "The prompt ended with the opening marker.")
    max_tokens: int = cap_option()
    out: str | None = option(None, "DIR", f"Where the run's folder is made. Default: {DEFAULT_OUT}.", local=True)
