"""The two 596-item batteries drawn from IFEval, MMLU-Pro and MATH-500."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from devicemark.batteries.battery import Battery
from devicemark.batteries.order import grouped
from devicemark.batteries.sources import SOURCES
from devicemark.core.item import Item
from devicemark.core.messages import conversation
from devicemark.tasks.ifeval import IfevalItem
from devicemark.tasks.math import MathItem
from devicemark.tasks.mmlu_pro import ChoiceItem

REPLICA_IDS = Path(__file__).with_name("replica_v1_ids.json")
REPLICA_VERSION = "devicemark-replica-v1"
_V0_VERSION = "devicemark-v0-reconstructed"
BATTERY_OF_VERSION = {REPLICA_VERSION: "replica-v1", _V0_VERSION: "devicemark-v0"}
IFEVAL_ITEMS, PER_CATEGORY, MATH_ITEMS = 300, 14, 100
# In the order of the frozen ids.
REPLICA_CATEGORIES = (
    *("biology", "business", "chemistry", "computer science", "economics", "engineering", "health"),
    *("history", "law", "math", "other", "philosophy", "physics", "psychology"),
)


class Prompts(NamedTuple):
    """A battery's prompt templates. Any change needs a new battery version."""

    option: str
    choice: str
    math: str

    def choice_item(self, key: str, question: str, options: Sequence[str], group: str, gold: str) -> Item:
        lines = "\n".join(map(self.option.format, ascii_uppercase, options))
        return ChoiceItem("mmlu_pro", key, conversation(self.choice.format(question, lines)), group, gold, len(options))

    def math_item(self, key: str, problem: str, group: str, gold: str) -> Item:
        return MathItem("math", key, conversation(self.math.format(problem)), group, gold)


REPLICA_PROMPTS = Prompts(
    "{}. {}",
    "{}\n\n{}\n\n"
    "Think step by step, then give your final answer as \\boxed{{X}}, where X is the letter of the correct option.",
    "{}\n\nSolve it step by step, then put your final answer in \\boxed{{}}.",
)
_V0_PROMPTS = Prompts(
    "({}) {}",
    "{}\n\nOptions:\n{}\n\nPlease reason step by step, then give the final answer as the option letter within "
    "\\boxed{{}}, for example \\boxed{{A}}.",
    "{}\n\nPlease reason step by step, and put your final answer within \\boxed{{}}.",
)


def published(name: str, data_dir: Path | None) -> Battery:
    ifeval, questions, problems = (SOURCES[test].rows(data_dir) for test in ("ifeval", "mmlu_pro", "math"))
    if name == "replica-v1":
        version, title, prompts = REPLICA_VERSION, name, REPLICA_PROMPTS
        ids = json.loads(REPLICA_IDS.read_text(encoding="utf-8"))
        by_id = {row["question_id"]: row for row in questions} | {row["unique_id"]: row for row in problems}
        questions, problems = ([by_id[key] for key in ids[test]] for test in ("mmlu_pro", "math"))
    else:
        version, title, prompts = _V0_VERSION, f"{name} (reconstructed)", _V0_PROMPTS
        categories = grouped(questions, lambda row: row["category"])
        questions = [row for category in sorted(categories) for row in categories[category][:PER_CATEGORY]]
        subjects = grouped(problems, lambda row: row["subject"])
        turns = zip_longest(*(subjects[subject] for subject in sorted(subjects)))
        problems = [row for turn in turns for row in turn if row][:MATH_ITEMS]
    items: list[Item] = [IfevalItem.published(row) for row in ifeval[:IFEVAL_ITEMS]]
    for row in questions:
        key = str(row["question_id"])
        items.append(prompts.choice_item(key, row["question"], row["options"], row["category"], row["answer"]))
    items += (prompts.math_item(row["unique_id"], row["problem"], row["subject"], row["answer"]) for row in problems)
    return Battery(name, version, title, items, {test: source.describe() for test, source in SOURCES.items()})
