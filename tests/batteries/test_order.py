"""The seeded order, which limits take their items from."""

from collections import Counter
from dataclasses import replace

from devicemark.batteries import load_battery
from devicemark.batteries.order import Order, seeded_order


def test_limits_nest_and_weigh_the_tests_equally_until_one_runs_out():
    battery, before = load_battery("fresh"), set()
    for limit in (1, 2, 3, 24, 25, 48, 100, 300, 492, 595):
        items = {item.id for item in battery.limited(limit).items}
        assert len(items) == limit and before < items
        before = items
    sizes = {
        limit: sorted(Counter(test for test, _ in battery.order.first(limit)).values()) for limit in (24, 300, 492)
    }
    assert sizes == {24: [8, 8, 8], 300: [100, 100, 100], 492: [100, 196, 196]}
    assert battery.limited(100).limited(24).items == battery.limited(24).items


def test_every_prefix_has_the_groups_in_proportion(data_dir):
    battery = load_battery("replica-v1", data_dir)
    groups = {item.id: (item.test, item.group) for item in battery.items}
    whole, tests = Counter(groups.values()), Counter(test for test, _ in groups)
    for limit in range(3, 596, 7):
        taken = Counter(groups[item] for item in battery.order.first(limit))
        of_test = Counter(test for test, _ in battery.order.first(limit))
        assert all(abs(taken[one] - whole[one] * of_test[one[0]] / tests[one[0]]) < 2 for one in whole)


def test_the_order_does_not_depend_on_the_order_of_rows_and_is_not_theirs():
    items = [replace(item, group="") for item in load_battery("fresh").items if item.test == "math"]
    order = seeded_order(items)
    assert order == seeded_order(items[::-1]) != [item.id for item in items]
    assert [item for item in order if item != items[7].id] == seeded_order(items[:7] + items[8:])


def test_a_prefix_has_no_gap_and_every_required_item():
    order = Order(list("abcd"), required=["d"])
    assert [order.prefix(set(done)) for done in ("", "abc", "bcd", "abd", "abcd")] == [0, 0, 0, 2, 4]
    assert order.first(1) == ["d", "a"]
