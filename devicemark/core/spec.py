"""A run as its user asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, get_type_hints

from devicemark.core.option import Options
from devicemark.core.options import (
    BatteryOptions,
    BudgetOptions,
    ChatOptions,
    FolderOptions,
    LikelihoodOptions,
    ModelOptions,
    RuntimeOptions,
    SamplingOptions,
    ServerOptions,
    StopOptions,
    SystemOptions,
)
from devicemark.support.data import Json, text_hash


@dataclass(frozen=True)
class RunSpec:
    """All the options of `devicemark run`, for one model. `expand` turns it into one spec for each folder."""

    model: ModelOptions
    chat: ChatOptions
    budget: BudgetOptions
    system: SystemOptions
    sampling: SamplingOptions
    battery: BatteryOptions
    stop: StopOptions
    folder: FolderOptions
    runtime: RuntimeOptions
    server: ServerOptions
    likelihood: LikelihoodOptions

    @classmethod
    def groups(cls) -> list[type[Options]]:
        return list(get_type_hints(cls).values())

    @classmethod
    def from_json(cls, options: Mapping[str, Any]) -> Self:
        """The names are the command's own, with `_` for `-`."""
        return cls(**{name: group.pick(options) for name, group in get_type_hints(cls).items()})

    def as_json(self) -> Json:
        """The options that differ from their defaults."""
        return {name: value for group in vars(self).values() for name, value in group.given().items()}

    def with_options(self, **options: Any) -> Self:
        return self.from_json(self.as_json() | options)

    def expand(self, has_switch: bool) -> list[Self]:
        """Thinking off comes first, if it was asked for. Thinking on follows under each budget, from the smallest."""
        if self.chat.thinking != "both" or not has_switch:
            return self._for_each_budget()
        off = self.with_options(thinking="off", thinking_budget=None, budget_message=None)
        return [off, *self.with_options(thinking="on")._with_suffix("thinking")._for_each_budget()]

    def _for_each_budget(self) -> list[Self]:
        specs = []
        for tokens in self.budget.budgets:
            budget = BudgetOptions() if tokens is None else BudgetOptions(str(tokens), self.budget.budget_message)
            spec = replace(self, budget=budget)
            specs.append(spec._with_suffix(*spec.budget_suffixes) if len(self.budget.budgets) > 1 else spec)
        return specs

    @property
    def thinking_budget(self) -> int | None:
        """For a spec that `expand` returned."""
        [budget] = self.budget.budgets
        return budget

    @property
    def budget_suffixes(self) -> list[str]:
        """What the budget adds to the folder's name."""
        if self.thinking_budget is None:
            return []
        message = self.budget.budget_message
        return [f"budget{self.thinking_budget}" + (f"-{text_hash(message)[:6]}" if message else "")]

    def _with_suffix(self, *suffixes: str) -> Self:
        """Folders of one command need distinct names, where the user chose the name."""
        return self.with_options(name="__".join([self.folder.name, *suffixes])) if self.folder.name else self
