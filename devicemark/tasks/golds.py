"""The check and the gold of a user's own question. A gold that its check cannot use is refused before the run."""

import re
from decimal import Decimal
from typing import Literal, NoReturn, cast, get_args

from devicemark.checks.choices import sole_letter
from devicemark.checks.json_values import parsed
from devicemark.checks.language import known_locale, language
from devicemark.checks.numbers import sole_number
from devicemark.checks.regex import pattern_problem
from devicemark.inputs.fields import Fields, TypedNumber, json_text, number_text, plain_name

Check = Literal["exact", "contains", "number", "choice", "regex", "json", "schema"]
CHECKS: tuple[str, ...] = get_args(Check)
BUILT_IN_CHECKS = (*CHECKS, "tool_call")


def read_check(fields: Fields) -> Check:
    written = "exact" if fields.is_unset("check") else fields.text("check")
    if plain_name(written) not in CHECKS:
        raise fields.error(
            f"unknown check {written!r}. Use one of {', '.join(BUILT_IN_CHECKS)}, or give --checks a file that "
            "defines it."
        )
    return cast(Check, plain_name(written))


def read_locale(fields: Fields) -> str | None:
    if fields.is_unset("locale"):
        return None
    written = fields.text("locale")
    if (locale := known_locale(written)) is None:
        raise fields.error(f"`locale` is {written[:40]!r}, which is no locale. Write a code such as de, zh or pt-BR.")
    return locale


def read_golds(fields: Fields, check: Check, locale: str | None) -> list[str]:
    """A list holds the accepted answers, unless the check takes it as one value."""
    written, listed = fields.get("gold"), fields.structured("gold") if fields.in_table else fields.get("gold")
    is_text = isinstance(written, str)
    if (
        check in ("json", "schema")
        or not isinstance(listed, list)
        or (is_text and len(listed) < 1 + (check == "regex"))
    ):
        return [_read_gold(fields, check, locale)]
    if is_text and check not in ("number", "choice") and not all(isinstance(entry, str) for entry in listed):
        return [_read_gold(fields, check, locale)]
    # A table's cell may be meant as the answer's own text.
    entries = [*listed, written] if is_text and check in ("exact", "contains") else listed or [None]
    return list(dict.fromkeys(_read_gold(fields.with_values(gold=entry), check, locale) for entry in entries))


def _read_gold(fields: Fields, check: Check, locale: str | None) -> str:
    gold = _as_text(fields, check)

    def refuse(problem: str) -> NoReturn:
        raise fields.error(f"`gold` is {gold[:60]!r}, {problem}")

    if check == "choice":
        return sole_letter(gold) or refuse("which the check `choice` cannot use. Write one letter, from A to Z.")
    if check == "number" and sole_number(gold) is None:
        refuse("which is not a number. Write one such as 1234.5, with no unit, or choose another `check`.")
    if check == "number" and fields.may_be_grouped(gold, locale is not None and language(locale).has_decimal_comma):
        refuse("which may be a decimal or a number of thousands. Write 1234, or add a zero: 1.2340.")
    if check == "regex" and (problem := pattern_problem(gold)):
        refuse(f"which is no regular expression of Python's ({problem}). Correct it, or use the check `contains`.")
    if check == "regex" and re.fullmatch(r"/(?:.+/[gimsu]+|[\^\\].*/|.*\$/)", gold):
        refuse("whose slashes would be matched too. Remove them, and write /i as (?i), or a real slash as [/].")
    if check in ("json", "schema"):
        try:
            value = parsed(gold)
        except ValueError as error:
            refuse(f'which is not JSON ({error}). Put strings in straight double quotes: {{"name": "Ada"}}.')
    if check == "schema":
        from devicemark.checks.schema import schema_problem

        if problem := schema_problem(value):
            refuse(f"which is no JSON Schema that can be used: {problem}. Correct it.")
    return gold


def _as_text(fields: Fields, check: Check) -> str:
    """A JSON battery may give the value itself, where a table gives its text."""
    value = fields.get("gold")
    if isinstance(value, bool) or (check in ("json", "schema") and isinstance(value, dict | list)):
        return json_text(value)
    # Two checks compare values. The others compare text, and get a file's number as it was typed.
    as_typed = isinstance(value, TypedNumber) and check not in ("number", "json")
    if isinstance(value, float) and value == value and not as_typed:
        text = number_text(value)
        return f"{Decimal(text):f}".removesuffix(".0") if text == repr(value) else text
    if check == "regex" and isinstance(value, str) and "\b" in value:
        raise fields.lost_backslash("gold", "b")
    gold = fields.text("gold").strip()
    # A spreadsheet writes its own booleans in capitals.
    return gold.lower() if check == "json" and re.fullmatch("TRUE|FALSE|True|False", gold) else gold
