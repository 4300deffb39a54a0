"""The project's own battery: generated from a seed, with golds computed by code and nothing to download.

A seed's items never change within a version. A changed generator needs a new one.
"""

import random
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from string import ascii_uppercase

from devicemark.batteries.battery import Battery
from devicemark.batteries.fresh import choices, instructions, problems
from devicemark.batteries.published import IFEVAL_ITEMS, MATH_ITEMS, PER_CATEGORY, REPLICA_PROMPTS
from devicemark.core.item import Item
from devicemark.core.messages import conversation
from devicemark.tasks.ifeval import IfevalItem

Maker = Callable[[random.Random, str, int], Item]
LEVELS = (1, 2, 3)


def fresh(seed: int) -> Battery:
    items = [
        *_draw(seed, _instruction_item, list(instructions.RULES), IFEVAL_ITEMS),
        *_draw(seed, _choice_item, list(choices.GENERATORS), PER_CATEGORY * len(choices.GENERATORS)),
        *_draw(seed, _math_item, list(problems.GENERATORS), MATH_ITEMS),
    ]
    title = f"fresh, seed {seed} (comparable with no published board)"
    return Battery("fresh", f"fresh-v1-seed{seed}", title, items, seed=seed)


def _draw(seed: int, make: Maker, kinds: list[str], count: int) -> list[Item]:
    """Cycles through the kinds, one level harder each round. A key is the kind, the level and a number."""
    items: dict[str, Item] = {}
    turns = cycle((kind, level) for level in LEVELS for kind in kinds)
    for number, (kind, level) in enumerate(islice(turns, count)):
        rng = random.Random(f"fresh-v1:{seed}:{kind}:{number}")
        while len(items) == number:
            item = replace(make(rng, kind, level), key=f"{kind.rpartition(':')[2]}-L{level}-{number}")
            # The same question with other options is not a new item.
            items.setdefault(item.prompt.partition("\n\nA. ")[0], item)
    return sorted(items.values(), key=lambda item: item.group)


def _instruction_item(rng: random.Random, kind: str, level: int) -> Item:
    prompt, rules = instructions.request(rng, kind, level)
    return IfevalItem("ifeval", "", conversation(prompt), kind.split(":")[0], tuple(rules), tuple(rules.values()))


def _choice_item(rng: random.Random, kind: str, level: int) -> Item:
    question, right, options = choices.GENERATORS[kind](rng, level)
    rng.shuffle(options)
    return REPLICA_PROMPTS.choice_item("", question, options, kind, ascii_uppercase[options.index(right)])


def _math_item(rng: random.Random, kind: str, level: int) -> Item:
    problem, gold = problems.GENERATORS[kind](rng, level)
    return REPLICA_PROMPTS.math_item("", problem, kind.split(":")[0], gold)
