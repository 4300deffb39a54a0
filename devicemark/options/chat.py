"""How a chat model is spoken to."""

import re
from dataclasses import dataclass
from pathlib import Path

from devicemark.chat.families import Markers
from devicemark.chat.profile import MODES
from devicemark.options.base import Options, cap_option, option
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_text


@dataclass(frozen=True)
class ChatOptions(Options):
    thinking: str = option("off", None, "`both` makes two rows and compares them.", choices=("off", "on", "both"))
    max_tokens: int = cap_option()
    thinking_mode: str | None = option(None, None, "Override the mode that the template shows.", choices=MODES)
    markers: tuple[str, str] | None = option(None, "OPEN CLOSE", "Override the thinking markers.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.markers and (len(self.markers) != 2 or not all(marker.strip() for marker in self.markers)):
            raise DevicemarkError("--markers takes the opening and the closing marker. Neither can be empty.")

    @property
    def marker_override(self) -> Markers | None:
        return Markers(*self.markers) if self.markers else None


@dataclass(frozen=True)
class BudgetOptions(Options):
    thinking_budget: str | None = option(
        None, "N,N,none", "Close the thought after N tokens. Several make a sweep, and `none` is no budget."
    )
    budget_message: str | None = option(None, "TEXT", "A sentence to put before the closing marker at a budget.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget_message is not None and self.budgets == [None]:
            raise DevicemarkError("--budget-message needs a budget. Add --thinking-budget N, or leave it out.")

    @property
    def budgets(self) -> list[int | None]:
        """From the smallest. None, which is no budget, comes last."""
        given: object = self.thinking_budget
        text = ",".join(map(str, given)) if isinstance(given, list | tuple | range) else str(given)
        words = re.findall(r"[^\s,;]+", text.lower())
        # A number that starts with 0 is the tail of one such as 1,024.
        if not words or not all(re.fullmatch("none|0|[1-9][0-9]{0,8}", word) for word in words):
            raise DevicemarkError(
                f"--thinking-budget is {text!r}. Give whole numbers or `none`, with commas only between them, "
                "such as 0,256,1024,none."
            )
        numbers: list[int | None] = [*sorted({int(word) for word in words if word != "none"})]
        return [*numbers, None] if "none" in words else numbers


@dataclass(frozen=True)
class SystemOptions(Options):
    system: str | None = option(
        None, "TEXT", "A system prompt. On a published battery it makes a partial run.", local=True
    )
    system_file: str | None = option(None, "FILE", "Read the system prompt from this UTF-8 file.", local=True)

    def text(self) -> str | None:
        if self.system is not None and self.system_file is not None:
            raise DevicemarkError("--system and --system-file were both given. Leave one out.")
        given = self.system if self.system_file is None else read_text(Path(self.system_file).expanduser())
        if given is not None and not given.strip():
            raise DevicemarkError("The system prompt is empty. Write one, or leave the option out.")
        return given and given.replace("\r\n", "\n").strip()
