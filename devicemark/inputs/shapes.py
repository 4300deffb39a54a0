"""The shapes in which people already have their questions, each turned into messages, a gold and a check."""

import contextlib
import re
from dataclasses import dataclass, field, replace
from typing import Any

from devicemark.checks.choices import sole_letter
from devicemark.checks.json_values import is_json
from devicemark.checks.numbers import sole_number
from devicemark.core.item import Doubt
from devicemark.core.messages import Messages
from devicemark.inputs.assertions import with_assertions
from devicemark.inputs.choices import read_choices, with_options
from devicemark.inputs.conversations import read_messages, read_tools
from devicemark.inputs.fields import Fields, json_text, plain_name
from devicemark.support.data import Json
from devicemark.tasks.tool_call import gold_calls

# GSM8K's golds are worked solutions that end like this.
_FINAL_NUMBER = re.compile(r"(?:\A|\s)####\s*(\S+)\s*\Z")
_GIVE_THE_LETTER = "Answer with the letter of the correct option."
_BOX_THE_LETTER = "Give the letter of the correct option in \\boxed{}."
_MOST_WORDS, _MOST_CHARS = 4, 40
_CONTAINS = (
    "With no `check`, a gold of a few words from another tool's file is judged by `contains`. To choose another, "
    "give --columns check=NAME."
)


@dataclass
class Row:
    fields: Fields
    messages: Messages
    tools: list[Json] | None
    choices: list[str] | None = None
    # Whether its gold was written for another tool, whose way of judging it the file does not say.
    is_foreign: bool = False
    doubts: list[Doubt] = field(default_factory=list)


def read_shapes(rows: list[Fields]) -> list[Row]:
    """Options go into the prompt. `with_check` is left for the rows that prove to be of the user's own tests."""
    shaped = list(map(_conversation, rows))
    for row, (options, letters) in zip(shaped, read_choices([row.fields for row in shaped]), strict=True):
        if not options:
            continue
        # With `n_options`, such a row is written for the built-in test, which reads no bare letter.
        test = plain_name(str(dict(row.fields.items()).get("test")))
        is_built_in = test == "mmlupro" and "noptions" in row.fields.filled_names()
        wants_a_letter = letters or sole_letter(str(row.fields.get("gold")))
        instruction = _BOX_THE_LETTER if is_built_in else _GIVE_THE_LETTER if wants_a_letter else None
        *before, last = row.messages
        row.choices = options
        row.messages = (*before, replace(last, content=with_options(last.content, options, instruction)))
        if letters:
            check = {} if is_built_in else {"check": "choice"}
            row.fields = row.fields.with_values(gold=letters if letters[1:] else letters[0], **check)
    return shaped


def _conversation(fields: Fields) -> Row:
    messages, reference = read_messages(fields)
    prompt, gold = map(fields.source_of, ("prompt", "gold"))
    is_ours = gold == "gold" or (gold == "answer" and prompt in ("prompt", "question"))
    row = Row(fields, messages, read_tools(fields), is_foreign=not is_ours)
    if reference is None:
        return row
    if not fields.is_blank("gold"):
        raise fields.error(
            "its last turn is the assistant's, and it has a `gold` too. Remove that turn, or add the one that follows."
        )
    if reference.tool_calls:
        calls = [call.as_json() for call in reference.tool_calls]
        row.fields = fields.with_values(gold=calls, **({"check": "tool_call"} if fields.is_unset("check") else {}))
    else:
        row.fields, row.is_foreign = fields.with_values(gold=reference.content), True
    return row


def with_check(row: Row) -> Fields:
    """The row's fields, with the check that its gold calls for if it names none."""
    fields = row.fields
    check, gold = None if fields.is_unset("check") else plain_name(fields.text("check")), fields.get("gold")
    if check in (None, "number") and isinstance(gold, str) and (final := _FINAL_NUMBER.search(gold)):
        return fields.with_values(check="number", gold=final[1]) if sole_number(final[1]) is not None else fields
    if check:
        return fields
    if row.tools and _gold_is_calls(fields):
        return fields.with_values(check="tool_call")
    if (asserted := with_assertions(fields)) is not fields or not row.is_foreign or fields.is_blank("gold"):
        return asserted
    golds = fields.structured("gold")
    checks = {_check_for(fields, one) for one in (golds if isinstance(golds, list) else [gold])}
    check = checks.pop() if len(checks) == 1 else "contains"
    if check == "contains":
        row.doubts.append(Doubt(_CONTAINS, str(gold)))
    return fields.with_values(check=check)


def _gold_is_calls(fields: Fields) -> bool:
    """Also where they are written wrongly, so that the check says how."""
    with contextlib.suppress(ValueError):
        return bool(gold_calls(fields.structured("gold")))
    gold = fields.get("gold")
    return isinstance(gold, dict) or re.match(r"\s*(\[\s*)?(\{|[\w.]+\()", str(gold)) is not None


def _check_for(fields: Fields, gold: Any) -> str:
    """`exact` would fail the right answers that come in a sentence, which the other tool accepts."""
    text = gold.strip() if isinstance(gold, str) else json_text(gold)
    if sole_number(text) is not None and not re.match(r"0\d", text):
        return "number"
    if text.isupper() and sole_letter(text):
        return "choice"
    if text.startswith("{") and is_json(text):
        return "json"
    if re.search(r"\\[A-Za-z]|[\^_]\{", text):
        raise fields.error(
            f"its gold is LaTeX ({text[:40]!r}), which only the test `math` compares by value. Add a column `test` "
            "with that name, and ask for \\boxed{} in each prompt."
        )
    if len(text.split()) > _MOST_WORDS or len(text) > _MOST_CHARS:
        raise fields.error(
            f"its gold is prose ({text[:40]!r}), which a right reply would rarely repeat. Judge it with a function "
            "of your own, by --checks FILE.py --columns check=NAME. To need those very words, give check=contains."
        )
    return "contains"
