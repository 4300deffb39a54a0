"""A battery: its items, and how a folder names and records it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from devicemark.batteries.order import Order, seeded_order, stratified_sample
from devicemark.core.config import LimitRule
from devicemark.core.item import Doubt, Item, ItemId, label
from devicemark.core.protocol import DEFAULT_BATTERY
from devicemark.support.data import Json, json_hash, text_hash
from devicemark.support.errors import some

# Every item is hashed with these fields, whatever its kind. If they change, no old run can resume.
_ALWAYS_HASHED = {"gold": "", "n_options": 0, "instruction_ids": [], "kwargs": []}


@dataclass(frozen=True)
class Battery:
    name: str
    version: str
    title: str
    items: list[Item]
    sources: dict[str, Json] = field(default_factory=dict)
    seed: int | None = None
    limit: int | None = None
    # Shown before a run. They quote the user's file, so they are never written into a folder.
    warnings: list[str] = field(default_factory=list)
    # The items that a limit took, in the whole battery's order.
    sample: list[ItemId] | None = None
    limit_rule: LimitRule = "prefix"

    @cached_property
    def order(self) -> Order:
        """Items marked `must_pass` are in every run, for the gate."""
        return Order(self.sample or seeded_order(self.items), [item.id for item in self.items if item.must_pass])

    def limited(self, limit: int | None, rule: LimitRule = "prefix") -> "Battery":
        if limit is None or limit >= len(self.order.ids):
            return self
        sample = self.order.ids[:limit] if rule == "prefix" else stratified_sample(self.items, limit)
        taken = {*sample, *self.order.required}
        items = [item for item in self.items if item.id in taken]
        return replace(self, items=items, limit=limit, sample=sample, limit_rule=rule)

    @property
    def has_tools(self) -> bool:
        return any(item.tools for item in self.items)

    @property
    def prompts_hash(self) -> str:
        return text_hash("\0".join(item.prompt for item in self.items))

    @property
    def suffixes(self) -> list[str]:
        """What sets this battery's folder apart from a full run of the default one."""
        return battery_suffixes(self.name, self.seed, self.limit)

    def describe(self) -> Json:
        return {
            "battery": self.name,
            "battery_version": self.version,
            "battery_title": self.title,
            "battery_seed": self.seed,
            "limit": self.limit,
            "n_items": len(self.items),
            "prompts_sha256": self.prompts_hash,
            "items_sha256": items_hash(self.items),
            "data": self.sources,
        }


def items_hash(items: list[Item]) -> str:
    return json_hash([_ALWAYS_HASHED | item.hashed_fields() for item in items])


def battery_suffixes(name: str, seed: int | None, limit: int | None) -> list[str]:
    parts = [name != DEFAULT_BATTERY and name, seed and f"seed{seed}", limit and f"limit{limit}"]
    return [part for part in parts if part]


def doubt_warnings(doubts: Iterable[tuple[Item, Iterable[Doubt]]]) -> list[str]:
    """One warning for each problem, naming the first items that have it."""
    places: dict[str, list[str]] = {}
    for item, found in doubts:
        for problem, value in found:
            places.setdefault(problem, []).append(f"{label(item.id)!r} ({value[:40]!r})")
    return [f"{problem} See {some(where, 4)}." for problem, where in places.items()]
