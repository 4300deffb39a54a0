"""The items that two runs share, side by side. Runs that asked different things are refused."""

from devicemark.batteries.order import grouped
from devicemark.core.item import label
from devicemark.core.result import Result, Tally
from devicemark.store.folder import RunFolder
from devicemark.store.keyed_hashes import are_equal
from devicemark.support.data import json_hash
from devicemark.support.errors import DevicemarkError, some

Pairs = list[tuple[Result, Result]]
Tallies = tuple[list[Tally], list[Tally]]


def pair(a: RunFolder, b: RunFolder) -> Pairs:
    first, second = ({result.id: result for result in run.item_results} for run in (a, b))
    pairs = [(result, second[key]) for key, result in first.items() if key in second]
    only_systems_differ = _differ_only_in_system_prompts(a, b, pairs)
    is_same = same_battery(a, b)
    if is_same is None:
        # Copies that two people made of a private battery can be matched only by what they show of it.
        is_same = (
            a.has_own_battery and b.has_own_battery and all(_shape(a, one) == _shape(b, other) for one, other in pairs)
        )
    if not is_same and not only_systems_differ:
        if shared := _same_questions(a, b):
            return shared
        raise DevicemarkError(
            f"These are runs of different batteries ({a.conditions.battery} and {b.conditions.battery}), so their "
            "items cannot be paired. Run both on one battery."
        )
    if len(first) < len(a.item_results) or len(second) < len(b.item_results):
        raise DevicemarkError("One of the runs repeats an item. `devicemark verify` names it.")
    if not pairs:
        raise DevicemarkError("The runs have no item in common. Give both the same --limit, or none.")
    if not only_systems_differ and (changed := [label(key) for key in a.conditions.other_prompts(b.conditions)]):
        raise DevicemarkError(
            f"The runs' batteries differ in the prompts of {some(changed)}. `devicemark verify` says which is wrong."
        )
    return pairs


def _same_questions(a: RunFolder, b: RunFolder) -> Pairs:
    """Between two edits of a user's battery. Keys may be row numbers, which move, so items are matched by content."""
    if not all(run.has_own_battery and run.has_text and not run.is_foreign for run in (a, b)):
        return []
    # Where a battery repeats a question, the one with the same key is taken first.
    in_b, pairs = grouped(b.item_results, lambda result: _content(b, result)), []
    for one in a.item_results:
        if same := in_b.get(_content(a, one)):
            pairs.append((one, other := next((other for other in same if other.key == one.key), same[0])))
            same.remove(other)
    return pairs


def _content(run: RunFolder, result: Result) -> str:
    if run.is_likelihood:
        return json_hash([run.line(result).get(name) for name in ("ctx", "endings", "label")])
    return json_hash(run.item(result).hashed_fields() | {"key": None, "group": None})


def same_battery(a: RunFolder, b: RunFolder) -> bool | None:
    """None where a copy without text was made with another's key."""
    return are_equal(a.conditions.battery, a.config.hash_key, b.conditions.battery, b.config.hash_key)


def have_other_checks(a: RunFolder, b: RunFolder) -> bool:
    one, other = a.config.checks_sha256, b.config.checks_sha256
    return bool(one and other and are_equal(one, a.config.hash_key, other, b.config.hash_key) is False)


def _shape(run: RunFolder, result: Result) -> list[object]:
    return [run.line(result).get(name) for name in ("group", "check", "prompt_chars", "n_options", "chars", "label")]


def _differ_only_in_system_prompts(a: RunFolder, b: RunFolder, pairs: Pairs) -> bool:
    """An edit to a battery's `system` column makes it another battery, but its questions and golds are the same."""
    if all(one.system == other.system for one, other in pairs):
        return False
    return all(
        one.prompt and other.prompt and _without_system(a, one) == _without_system(b, other) for one, other in pairs
    )


def _without_system(run: RunFolder, result: Result) -> dict[str, object]:
    return run.item(result).hashed_fields() | {"system": None}


def by_test(pairs: Pairs) -> dict[str, Pairs]:
    return grouped(pairs, lambda pair: pair[0].test)


def tallies(pairs: Pairs) -> Tallies:
    return [one.tally for one, _ in pairs], [other.tally for _, other in pairs]
