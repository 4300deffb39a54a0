"""Which item a row of replies answers."""

from devicemark.batteries.sampling import grouped
from devicemark.records import ItemId, label
from devicemark.support.errors import some
from devicemark.support.fields import Fields
from devicemark.tasks import TestNames
from devicemark.tasks.item import Item


class ItemFinder:
    """By `key`, or failing that by `prompt`. `test` is needed only where those leave a choice."""

    def __init__(self, items: list[Item]) -> None:
        self._names, self._only_test = TestNames(item.test for item in items), items[0].test
        self._by_key = grouped(items, lambda item: item.key)
        self._by_prompt = grouped(items, lambda item: squeezed(item.prompt))

    def find(self, row: Fields) -> ItemId:
        test = None if row.is_blank("test") else self._names.of(row.text("test"))
        by_key = not row.is_blank("key") or row.is_blank("prompt")
        prompt = dict(row.items()).get("prompt")
        with_prompt = self._by_prompt.get(squeezed(str(prompt)), []) if prompt else []
        candidates = (
            (self._by_key.get(row.text("key").strip()) or self._by_key.get(row.key(), [])) if by_key else with_prompt
        )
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
        # Keys that are row numbers move when a battery is edited or sorted.
        if with_prompt and item not in with_prompt:
            raise row.error(
                f"its key is that of {label(item.id)}, but its prompt that of {label(with_prompt[0].id)}. "
                "Use the battery that was asked, or remove `key` to match by the prompt."
            )
        return item.id


def squeezed(prompt: str) -> str:
    return " ".join(prompt.split())
