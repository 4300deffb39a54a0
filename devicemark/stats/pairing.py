"""The items that two runs share, side by side. Runs that asked different things are refused."""

from devicemark.records import Row, Tally, label
from devicemark.store.keyed_hashes import are_equal
from devicemark.store.reader import Run
from devicemark.store.rows import item_of
from devicemark.support.errors import DevicemarkError, some

Pairs = list[tuple[Row, Row]]


def pair(a: Run, b: Run) -> Pairs:
    first, second = ({row.id: row for row in run.rows} for run in (a, b))
    pairs = [(row, second[key]) for key, row in first.items() if key in second]
    told_otherwise = _differ_only_in_system_prompts(pairs)
    is_same = same_battery(a, b)
    if is_same is None:
        # Copies that two people made of a private battery can be matched only by what they show of it.
        is_same = a.has_own_battery and b.has_own_battery and all(_shape(one) == _shape(other) for one, other in pairs)
    if not is_same and not told_otherwise:
        raise DevicemarkError(
            f"These are runs of different batteries ({a.standing.battery} and {b.standing.battery}), so their "
            "items cannot be paired. Run both on one battery."
        )
    if len(first) < len(a.rows) or len(second) < len(b.rows):
        raise DevicemarkError("One of the runs repeats an item. `devicemark verify` names it.")
    if not pairs:
        raise DevicemarkError("The runs have no item in common. Give both the same --limit, or none.")
    if not told_otherwise and (changed := [label(key) for key in a.standing.asked_otherwise(b.standing)]):
        raise DevicemarkError(
            f"The runs' batteries differ in the prompts of {some(changed)}. `devicemark verify` says which is wrong."
        )
    return pairs


def same_battery(a: Run, b: Run) -> bool | None:
    """None where a copy without text was made with another's key."""
    return are_equal(a.standing.battery, a.setup.hash_key, b.standing.battery, b.setup.hash_key)


def _shape(row: Row) -> list[object]:
    return [row.written.get(name) for name in ("group", "check", "prompt_chars", "n_options", "chars", "label")]


def _differ_only_in_system_prompts(pairs: Pairs) -> bool:
    """An edit to a battery's `system` column makes it another battery, but its questions and golds are the same."""
    if all(one.system == other.system for one, other in pairs):
        return False
    return all(one.prompt and other.prompt and _without_system(one) == _without_system(other) for one, other in pairs)


def _without_system(row: Row) -> dict[str, object]:
    return item_of(row).stated_fields() | {"system": None}


def by_test(pairs: Pairs) -> dict[str, Pairs]:
    tests: dict[str, Pairs] = {}
    for one in pairs:
        tests.setdefault(one[0].test, []).append(one)
    return tests


def sides(pairs: Pairs) -> tuple[list[Row], list[Row]]:
    return [one for one, _ in pairs], [other for _, other in pairs]


def tallies(pairs: Pairs) -> tuple[list[Tally], list[Tally]]:
    return [one.tally for one, _ in pairs], [other.tally for _, other in pairs]
