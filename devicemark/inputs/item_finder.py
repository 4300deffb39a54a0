"""Which item a row of replies answers, and whether the model was asked what the battery asks."""

import os
import unicodedata

from devicemark.batteries.order import grouped
from devicemark.core.item import Item, ItemId, label
from devicemark.inputs.fields import Fields
from devicemark.support.errors import some
from devicemark.tasks import TASKS, TestNames


class ItemFinder:
    """By `key`, or failing that by `prompt`. `test` is needed only where those leave a choice."""

    def __init__(self, items: list[Item], system: str | None) -> None:
        """`system` is for the items that have none of their own."""
        self._tests, self._only_test, self._system = {item.test for item in items}, items[0].test, system
        self._names = TestNames(item.test for item in items)
        self._by_key = grouped(items, lambda item: item.key)
        self._by_prompt = grouped(items, _question) | grouped(items, lambda item: _normalized(item.prompt))

    def find(self, row: Fields) -> ItemId:
        test = None if row.is_blank("test") else row.text("test")
        if test and test not in self._tests:
            test = self._names.of(test)
        prompt = _normalized_field(row, "prompt")
        by_key = not row.is_blank("key") or not prompt
        if by_key:
            candidates = self._by_key.get(row.text("key").strip()) or self._by_key.get(row.key(), [])
        else:
            candidates = self._by_prompt.get(prompt, [])
        candidates = [item for item in candidates if test in (None, item.test)]
        if not candidates and by_key:
            return test or self._only_test, row.key()
        if not candidates:
            raise row.error(
                "it has no `key`, and its `prompt` is not in the battery. "
                "Give the same --battery and --limit as to `devicemark prompts`."
            )
        if len(candidates) > 1:
            lacking = "test" if by_key else "key"
            raise row.error(f"it may answer {some([label(item.id) for item in candidates], 3)}. Add `{lacking}`.")
        [item] = candidates
        self._check_prompt(row, item, prompt)
        self._check_system(row, item)
        return item.id

    def _check_prompt(self, row: Fields, item: Item, prompt: str) -> None:
        asked = _normalized(item.prompt)
        # A built-in test wraps its data set's `question` in instructions.
        is_its_question = item.test in TASKS and "prompt" not in row.filled_names() and prompt in asked
        is_its_question = is_its_question or prompt == _question(item)
        if not prompt or prompt == asked or is_its_question:
            return
        # Keys that are row numbers move when a battery is edited or sorted.
        if others := self._by_prompt.get(prompt):
            raise row.error(
                f"its key is that of {label(item.id)}, but its prompt that of {label(others[0].id)}. "
                "Use the battery that was asked, or remove `key` to match by the prompt."
            )
        raise row.error(
            f"its prompt is not that of {label(item.id)}: {_difference(prompt, asked)}. Use the battery that was "
            "asked, or ask the model again. If the column only adds the chat template, remove it."
        )

    def _check_system(self, row: Fields, item: Item) -> None:
        given = "" if row.is_unset("system") else _normalized_field(row, "system")
        expected = _normalized(item.system or self._system or "")
        # A copy of the battery's own column is blank where --system applies.
        if given == expected or not row.has("system") or not (given or item.system):
            return
        remedy = "Use the battery that was asked" if item.system else "Give it as --system or --system-file"
        raise row.error(
            f"its `system` is not that of {label(item.id)}: {_difference(given, expected)}. {remedy}. "
            "If the column is no system prompt, rename it."
        )


def _question(item: Item) -> str:
    """Its prompt, without any options that were added to it."""
    return _normalized(item.prompt.rpartition("\n\nA. ")[0] if getattr(item, "choices", None) else item.prompt)


def _normalized_field(row: Fields, name: str) -> str:
    if row.is_blank(name):
        return ""
    value = row.get(name)
    return _normalized(str(value) if isinstance(value, list | dict) else row.optional_text(name) or "")


def _normalized(prompt: str) -> str:
    """Saving a file may change its spaces, its line ends and how accents are stored."""
    return unicodedata.normalize("NFC", " ".join(prompt.split()))


def _difference(given: str, expected: str) -> str:
    start = max(len(os.path.commonprefix([given, expected])) - 20, 0)
    return f"it has {given[start : start + 60]!r} where the battery has {expected[start : start + 60]!r}"
