"""The two 596-item batteries drawn from IFEval, MMLU-Pro and MATH-500."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from string import ascii_uppercase

from devicemark.batteries.battery import Battery
from devicemark.batteries.sampling import grouped
from devicemark.batteries.sources import SOURCES
from devicemark.core.item import Item
from devicemark.core.messages import conversation
from devicemark.support.data import Json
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


# The four wordings are constants of the protocols: a changed byte makes another battery.
def replica_choice_prompt(question: str, options: Sequence[str]) -> str:
    lines = "\n".join(f"{letter}. {option}" for letter, option in zip(ascii_uppercase, options, strict=False))
    return (
        f"{question}\n\n{lines}\n\n"
        "Think step by step, then give your final answer as \\boxed{X}, where X is the letter of the correct option."
    )


def replica_math_prompt(problem: str) -> str:
    return f"{problem}\n\nSolve it step by step, then put your final answer in \\boxed{{}}."


def _v0_choice_prompt(question: str, options: Sequence[str]) -> str:
    lines = "\n".join(f"({letter}) {option}" for letter, option in zip(ascii_uppercase, options, strict=False))
    return (
        f"{question}\n\nOptions:\n{lines}\n\n"
        "Please reason step by step, then give the final answer as the option letter within \\boxed{}, "
        "for example \\boxed{A}."
    )


def _v0_math_prompt(problem: str) -> str:
    return f"{problem}\n\nPlease reason step by step, and put your final answer within \\boxed{{}}."


def replica_v1(data_dir: Path | None) -> Battery:
    ids = json.loads(REPLICA_IDS.read_text(encoding="utf-8"))
    items = _ifeval_items(data_dir)
    questions = {row["question_id"]: row for row in SOURCES["mmlu_pro"].rows(data_dir)}
    problems = {row["unique_id"]: row for row in SOURCES["math"].rows(data_dir)}
    for row in (questions[key] for key in ids["mmlu_pro"]):
        items.append(_choice_item(row, replica_choice_prompt(row["question"], row["options"])))
    for row in (problems[key] for key in ids["math"]):
        items.append(_math_item(row, replica_math_prompt(row["problem"])))
    return Battery("replica-v1", REPLICA_VERSION, "replica-v1", items, _described_sources())


def devicemark_v0(data_dir: Path | None) -> Battery:
    items = _ifeval_items(data_dir)
    categories = grouped(SOURCES["mmlu_pro"].rows(data_dir), lambda row: row["category"])
    for name in sorted(categories):
        for row in categories[name][:PER_CATEGORY]:
            items.append(_choice_item(row, _v0_choice_prompt(row["question"], row["options"])))
    subjects = grouped(SOURCES["math"].rows(data_dir), lambda row: row["subject"])
    in_turn = [row for turn in zip_longest(*(subjects[name] for name in sorted(subjects))) for row in turn if row]
    items += (_math_item(row, _v0_math_prompt(row["problem"])) for row in in_turn[:MATH_ITEMS])
    title = "devicemark-v0 (reconstructed)"
    return Battery("devicemark-v0", _V0_VERSION, title, items, _described_sources())


def _ifeval_items(data_dir: Path | None) -> list[Item]:
    return [IfevalItem.published(row) for row in SOURCES["ifeval"].rows(data_dir)[:IFEVAL_ITEMS]]


def _choice_item(row: Json, prompt: str) -> Item:
    return ChoiceItem(
        "mmlu_pro", str(row["question_id"]), conversation(prompt), row["category"], row["answer"], len(row["options"])
    )


def _math_item(row: Json, prompt: str) -> Item:
    return MathItem("math", row["unique_id"], conversation(prompt), row["subject"], row["answer"])


def _described_sources() -> dict[str, Json]:
    return {test: source.describe() for test, source in SOURCES.items()}
