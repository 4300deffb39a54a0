"""Deterministic stratified sampling, for --limit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class Grouped(Protocol):
    @property
    def test(self) -> str: ...
    @property
    def group(self) -> str: ...


G = TypeVar("G", bound=Grouped)


def grouped(values: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    """Groups in order of first appearance."""
    groups: defaultdict[str, list[T]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


def apportion(total: int, sizes: dict[str, int]) -> dict[str, int]:
    """Share `total` in proportion, by largest remainder. A tie goes to the larger group."""
    whole = sum(sizes.values())
    shares = {name: total * size // whole for name, size in sizes.items()}
    by_remainder = sorted(sizes, key=lambda name: (-(total * sizes[name] % whole), -sizes[name]))
    for name in by_remainder[: total - sum(shares.values())]:
        shares[name] += 1
    return shares


def take(items: Sequence[G], limit: int) -> list[G]:
    """`limit` items, shared among the tests in proportion and evenly spaced over each test's groups."""
    tests = grouped(range(len(items)), lambda index: items[index].test)
    shares = apportion(limit, {test: len(indices) for test, indices in tests.items()})
    for test in tests:
        largest = max(shares, key=lambda name: shares[name])
        if shares[test] == 0 and shares[largest] > 1:
            shares[largest] -= 1
            shares[test] = 1
    chosen: list[int] = []
    for test, indices in tests.items():
        indices.sort(key=lambda index: items[index].group)
        chosen += (indices[(2 * nth + 1) * len(indices) // (2 * shares[test])] for nth in range(shares[test]))
    return [items[index] for index in sorted(chosen)]
