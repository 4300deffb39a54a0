"""An item that is judged by its user's own function."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from devicemark.core.item import FLOORS, Context, Item, label
from devicemark.core.messages import Messages
from devicemark.core.result import Verdict
from devicemark.inputs.fields import Fields, json_text, plain_name
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

# These reach the function in one form, however the file wrote them, or are no part of a verdict.
_NOT_COPIED = {*map(plain_name, ("test", "key", "group", "prompt", "messages", "system", "tools", "check", *FLOORS))}


class ReasonedVerdict(Verdict):
    # A copy without text has none.
    reason: str | None = None


@dataclass(frozen=True)
class UserCheckItem(Item):
    verdict_type = ReasonedVerdict

    check: str = ""
    gold: str | None = None
    # The row's other columns, and its gold, as the file has them.
    columns: Json = field(default_factory=dict, hash=False)

    @classmethod
    def read(cls, fields: Fields, test: str, key: str, messages: Messages, group: str) -> Self:
        names = [name for name in fields.written_names() if plain_name(name) not in {*_NOT_COPIED, "gold"}]
        values = {name: fields.get(name) for name in (*names, "gold") if fields.has(name)}
        # A data frame writes an empty cell as NaN.
        columns = json.loads(json.dumps(values), parse_constant=lambda constant: None)
        gold = None if fields.is_blank("gold") else columns["gold"]
        text = gold if gold is None or isinstance(gold, str) else json_text(gold)
        return cls(test, key, messages, group, fields.text("check").strip(), text, dict(sorted(columns.items())))

    @classmethod
    def prepare(cls, items: Sequence[Self], context: Context) -> None:
        if context.checks is None:
            raise DevicemarkError(
                f"{label(items[0].id)} is judged by `{items[0].check}`, a check of its user's own. Give --checks the "
                "file that defines it."
            )
        context.checks.require({item.check for item in items})

    @property
    def keeps_wrapper(self) -> bool:
        return True

    def verdict(self, answer: str, context: Context) -> ReasonedVerdict:
        if not answer.strip():
            return ReasonedVerdict(answered=False, correct=False, reason=None)
        assert context.checks
        own = {name: getattr(self, name) for name in ("test", "key", "group", "prompt", "system", "tools", "check")}
        row = self.columns | own | {"messages": [message.as_json() for message in self.messages]}
        correct, reason = context.checks.judge(self.check, answer, row, label(self.id))
        return ReasonedVerdict(answered=True, correct=correct, reason=reason)
