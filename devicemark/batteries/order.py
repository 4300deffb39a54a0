"""The seeded order in which a battery's items are asked. `--limit N` takes its first N."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Protocol, TypeVar

from devicemark.core.item import ItemId, ReplyId, reply_id
from devicemark.support.data import text_hash

T = TypeVar("T")
_SEED = "order-1"


class Grouped(Protocol):
    @property
    def test(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def group(self) -> str: ...


@dataclass(frozen=True)
class Order:
    ids: list[ItemId]
    # The items that every run has, however early it stops.
    required: Sequence[ItemId] = ()
    samples: int = 1

    def items(self, count: int | None = None) -> list[ItemId]:
        return list(dict.fromkeys([*self.required, *self.ids[:count]]))

    def first(self, count: int | None = None) -> list[ReplyId]:
        """The replies to those items."""
        return self.replies_to(self.items(count))

    def replies_to(self, items: Iterable[ItemId]) -> list[ReplyId]:
        return [reply_id(item, sample) for item in items for sample in range(self.samples)]

    def prefix(self, done: Container[ReplyId]) -> int:
        """How many items are done with no gap before them. Short replies end first, so the others are not a sample."""

        def are_done(*items: ItemId) -> bool:
            return all(reply in done for reply in self.replies_to(items))

        if not are_done(*self.required):
            return 0
        return next((count for count, item in enumerate(self.ids) if not are_done(item)), len(self.ids))


def grouped(values: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    """Groups in order of first appearance."""
    groups: defaultdict[str, list[T]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


def seeded_order(items: Sequence[Grouped]) -> list[ItemId]:
    """The tests take turns until each runs out, as the composite weighs them equally."""
    tests = [_spread(test) for test in grouped(items, lambda item: item.test).values()]
    return [item for turn in zip_longest(*tests) for item in turn if item]


def _spread(test: list[Grouped]) -> list[ItemId]:
    """Each group is spaced evenly along the order, so that any prefix has the groups in proportion.

    The test's name is not hashed, so both forms of MMLU get the same questions.
    """
    places = {}
    for name, group in grouped(test, lambda item: item.group).items():
        for rank, item in enumerate(sorted(group, key=lambda item: _uniform(item.key))):
            places[item.test, item.key] = (rank + _uniform(name)) / len(group)
    return sorted(places, key=places.__getitem__)


def _uniform(text: str) -> float:
    """A hash, so that it does not depend on Python's generator or on the other items."""
    return int(text_hash(f"{_SEED} {text}")[:12], 16) / 16**12


def apportion(total: int, sizes: dict[str, int]) -> dict[str, int]:
    """Share `total` in proportion, by largest remainder. A tie goes to the larger group."""
    whole = sum(sizes.values())
    shares = {name: total * size // whole for name, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda name: (-(total * sizes[name] % whole), -sizes[name]))
    for name in by_remainder[: total - sum(shares.values())]:
        shares[name] += 1
    return shares


def stratified_sample(items: Sequence[Grouped], limit: int) -> list[ItemId]:
    """The items of a limit in format 1: shared among the tests in proportion, and evenly spaced over their groups."""
    tests = grouped(items, lambda item: item.test)
    shares = apportion(limit, {name: len(test) for name, test in tests.items()})
    for name in tests:
        largest = max(shares, key=shares.__getitem__)
        if shares[name] == 0 and shares[largest] > 1:
            shares[largest] -= 1
            shares[name] = 1
    keys = {}
    for name, test in tests.items():
        test.sort(key=lambda item: item.group)
        chosen = {test[(2 * nth + 1) * len(test) // (2 * shares[name])].key for nth in range(shares[name])}
        keys[name] = [item.key for item in items if item.test == name and item.key in chosen]
    if cloze := keys.get("mmlu_cloze"):
        keys["mmlu_cloze"] = list(dict.fromkeys(keys.get("mmlu_letter", []) + cloze))[: len(cloze)]
    return [(name, key) for name in keys for key in keys[name]]
