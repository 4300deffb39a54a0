"""promptfoo's assertions, such as `icontains: paris`, as one of our checks with its gold."""

import re

from devicemark.inputs.fields import Fields

_ON_TEXT = "i?contains(?:-any|-all)?|equals|regex|starts-with"
_OTHERS = (
    r"llm-rubric|model-graded-[a-z]+|(?:is|contains)-[a-z-]+|similar(?:\([\d.]+\))?|javascript|python|fn|grade|eval"
    r"|factuality|levenshtein(?:\(\d+\))?|rouge-n|bleu|webhook|latency|cost|perplexity|classifier|answer-relevance"
)
_ASSERTION = re.compile(rf"(not-)?({_ON_TEXT}|{_OTHERS}|file(?=://)):\s*(.*)", re.DOTALL)
_OF_JSON = {"is-json": {"bare": "yes"}, "contains-json": {}}


def assertion_columns(row: Fields) -> list[str]:
    return [name for name in row.filled_names().values() if re.fullmatch(r"__expected\d*", name.strip().lower())]


def with_assertions(row: Fields) -> Fields:
    """A row that has none comes back as it is."""
    columns, gold = assertion_columns(row), row.get("gold")
    if columns and row.is_blank("gold"):
        written = [row.text(name).strip() for name in columns]
    elif isinstance(gold, str) and (_ASSERTION.fullmatch(gold.strip()) or gold.strip() in _OF_JSON):
        written = [gold.strip()]
    else:
        return row
    if len(written) == 1 and written[0] in _OF_JSON:
        return row.with_values(check="schema", gold="{}", **_OF_JSON[written[0]])
    parts = [_parts(row, text) for text in written]
    if len(parts) == 1 and parts[0][:2] == (False, "equals"):
        return row.with_values(check="exact", gold=parts[0][2])
    looks = (
        f"(?{'!' if denies else '='}{one})" for denies, kind, value in parts for one in _patterns(kind, value, denies)
    )
    return row.with_values(check="regex", gold="^" + "".join(looks))


def _parts(row: Fields, text: str) -> tuple[bool, str, str]:
    """Whether it is negated, its kind and its value."""
    found = _ASSERTION.fullmatch(text)
    if not found and not re.fullmatch(f"(not-)?({_OTHERS})", text):
        return False, "equals", text
    if not found or not re.fullmatch(_ON_TEXT, found[2]) or not found[3]:
        raise row.error(
            f"{text[:60]!r} is an assertion of promptfoo's that no built-in check matches. Write it as a function for "
            "--checks, and name that in `check`. If it is the answer's own text, set `check` to exact."
        )
    return bool(found[1]), found[2], found[3]


def _patterns(kind: str, value: str, as_one: bool) -> list[str]:
    """Each must match at the start of the reply. As in promptfoo, `contains` also matches inside a word."""
    if kind in ("equals", "starts-with"):
        return [re.escape(value) + ("$" if kind == "equals" else "")]
    values = [one.strip() for one in value.split(",")] if kind.endswith(("-any", "-all")) else [value]
    texts = values if kind == "regex" else [re.escape(one) for one in values if one]
    each = texts if kind.endswith("-all") else ["|".join(texts)]
    patterns = [f"(?s:.*)(?{'i' * kind.startswith('i')}:{text})" for text in each]
    return ["".join(f"(?={one})" for one in patterns)] if as_one and len(patterns) > 1 else patterns
