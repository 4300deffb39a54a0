"""Multiple-choice rows: their options, and which of them a gold names."""

import re
from collections.abc import Callable
from itertools import takewhile
from string import ascii_uppercase

from devicemark.checks.choices import sole_letter
from devicemark.inputs.fields import Fields, json_text, plain_name

# From a gold and the options, the position of the one that it names.
_READINGS: dict[str, Callable[[str, list[str]], int | None]] = {
    "letters": lambda gold, options: ascii_uppercase.find(sole_letter(gold) or "?"),
    "the options' text": lambda gold, options: _position_of_text(gold, options),
    "positions from 0": lambda gold, options: _number(gold),
    "positions from 1": lambda gold, options: _number(gold) - 1,
}
_Letters = list[str]


def read_choices(rows: list[Fields]) -> list[tuple[list[str], _Letters]]:
    """Each row's options, if it has any, and its golds as letters, unless it names a check other than `choice`."""
    options = list(map(_listed, rows))
    lettered = {nth: found for nth, row in enumerate(rows) if not options[nth] and (found := _lettered(row))}
    fitting = [nth for nth in lettered if any(_letters(rows[nth], lettered[nth], way) for way in _READINGS)]
    # Otherwise columns called A and B hold something else, such as the terms of a sum.
    for nth in lettered if 2 * len(fitting) > len(lettered) else ():
        options[nth] = [rows[nth].text(letter).strip() for letter in ascii_uppercase[: len(lettered[nth])]]
    asking = [nth for nth, row in enumerate(rows) if options[nth] and _is_a_choice(row)]
    golds = dict(zip(asking, _golds_as_letters([(rows[nth], options[nth]) for nth in asking]), strict=True))
    return [(own, golds.get(nth, [])) for nth, own in enumerate(options)]


def with_options(prompt: str, options: list[str], instruction: str | None) -> str:
    labelled = list(zip(ascii_uppercase, options, strict=False))
    if all(re.search(rf"\b{letter}\W{{1,4}}{re.escape(option)}", prompt) for letter, option in labelled):
        return prompt
    return "\n\n".join([prompt.rstrip(), "\n".join(map(". ".join, labelled)), *filter(None, [instruction])])


def _is_a_choice(row: Fields) -> bool:
    return row.is_unset("check") or plain_name(row.text("check")) == "choice"


def _listed(row: Fields) -> list[str]:
    if row.is_unset("choices"):
        return []
    value = row.structured("choices")
    # As in ARC, or by letter.
    if isinstance(value, dict):
        value = value.get("text") or (list(value.values()) if "".join(value).upper() in ascii_uppercase else None)
    if not isinstance(value, list) or len(value) == 1 or len(value) > len(ascii_uppercase):
        raise row.error(
            f"`{row.source_of('choices')}` is not a list of 2 to 26 options in JSON. Write one such as "
            '["red", "green"]. If the model should not see it, rename the column.'
        )
    entries = (entry.get("text") if isinstance(entry, dict) else entry for entry in value)
    options = [
        entry.strip() if isinstance(entry, str) else "" if entry is None else json_text(entry) for entry in entries
    ]
    if not all(options):
        raise row.error("one of its `choices` is empty. Fill it in, or remove it.")
    return options


def _lettered(row: Fields) -> list[str]:
    """This marks no column as read, since they may prove not to be options."""
    values, filled = dict(row.items()), row.filled_names()
    letters = list(takewhile(lambda letter: letter in values, ascii_uppercase.lower()))
    last = max((at for at, letter in enumerate(letters, 1) if letter in filled), default=0)
    return [str(values[letter]).strip() for letter in letters[:last]] if last > 1 else []


def _golds_as_letters(rows: list[tuple[Fields, list[str]]]) -> list[_Letters]:
    """One way of writing golds holds for a whole file, but for letters and text, which may be mixed."""
    readings = {way: [_letters(*row, way) for row in rows] for way in _READINGS}
    whole = {way: golds for way, golds in readings.items() if all(golds)}
    if other := next((way for way in whole if whole[way] != next(iter(whole.values()))), None):
        raise rows[0][0].error(
            f"the golds may be {next(iter(whole))} or {other}, which name different options. Write each gold as its "
            "option's letter and text, such as `B. Paris`."
        )
    if whole:
        return next(iter(whole.values()))
    golds = []
    for (row, options), letter, text in zip(rows, readings["letters"], readings["the options' text"], strict=True):
        if not (letter or text) or (letter and text and letter != text):
            last = ascii_uppercase[len(options) - 1]
            raise row.error(
                f"`gold` is {row.get('gold')!r:.60}, which is no one option. Write a letter from A to {last}."
            )
        golds.append(letter or text)
    return golds


def _letters(row: Fields, options: list[str], way: str) -> _Letters:
    """Empty unless each of the row's golds names an option in this way."""
    golds = row.structured("gold")
    texts = [str(gold).strip() for gold in (golds if isinstance(golds, list) else [row.get("gold")])]
    places = [_READINGS[way](text, options) for text in texts]
    letters = [ascii_uppercase[at] for at in places if at is not None and 0 <= at < len(options)]
    return letters if len(letters) == len(texts) else []


def _position_of_text(gold: str, options: list[str]) -> int | None:
    for fold in (str, str.casefold):
        forms = ((option, f"{letter}. {option}") for letter, option in zip(ascii_uppercase, options, strict=False))
        if len(places := [at for at, form in enumerate(forms) if fold(gold) in map(fold, form)]) == 1:
            return places[0]
    return None


def _number(gold: str) -> int:
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,2})(?:\.0)?", gold)) else -1
