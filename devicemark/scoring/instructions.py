"""The arguments of IFEval's 25 checkers.

A checker silently draws a random value for an argument that is missing or zero, so a user's items are checked first.
"""

import re

from devicemark.records import Json

_RELATIONS = ("less than", "at least")
ARGUMENTS: dict[str, dict[str, type | tuple[str, ...]]] = {
    "keywords:existence": {"keywords": list},
    "keywords:frequency": {"keyword": str, "frequency": int, "relation": _RELATIONS},
    "keywords:forbidden_words": {"forbidden_words": list},
    "keywords:letter_frequency": {"letter": str, "let_frequency": int, "let_relation": _RELATIONS},
    "language:response_language": {"language": str},
    "length_constraints:number_sentences": {"num_sentences": int, "relation": _RELATIONS},
    "length_constraints:number_paragraphs": {"num_paragraphs": int},
    "length_constraints:number_words": {"num_words": int, "relation": _RELATIONS},
    "length_constraints:nth_paragraph_first_word": {"num_paragraphs": int, "nth_paragraph": int, "first_word": str},
    "detectable_content:number_placeholders": {"num_placeholders": int},
    "detectable_content:postscript": {"postscript_marker": str},
    "detectable_format:number_bullet_lists": {"num_bullets": int},
    "detectable_format:constrained_response": {},
    "detectable_format:number_highlighted_sections": {"num_highlights": int},
    "detectable_format:multiple_sections": {"section_spliter": str, "num_sections": int},
    "detectable_format:json_format": {},
    "detectable_format:title": {},
    "combination:two_responses": {},
    "combination:repeat_prompt": {"prompt_to_repeat": str},
    "startend:end_checker": {"end_phrase": str},
    "startend:quotation": {},
    "change_case:capital_word_frequency": {"capital_frequency": int, "capital_relation": _RELATIONS},
    "change_case:english_capital": {},
    "change_case:english_lowercase": {},
    "punctuation:no_comma": {},
}
NEEDS_PUNKT = frozenset({"length_constraints:number_sentences", "change_case:capital_word_frequency"})
_USED_AS_PATTERNS = ("keywords", "keyword", "forbidden_words", "section_spliter", "postscript_marker")
_WANTED = {int: "a whole number above 0", str: "a string that is not empty", list: "a list of strings"}


def instruction_problem(instruction: str, arguments: Json) -> str | None:
    if instruction not in ARGUMENTS:
        return f"unknown instruction {instruction!r}. Use one of IFEval's: {', '.join(ARGUMENTS)}."
    expected = ARGUMENTS[instruction]
    if unknown := [name for name, value in arguments.items() if value and name not in expected]:
        return f"{instruction} takes no `{unknown[0]}`. Remove it from `kwargs`."
    for name, kind in expected.items():
        value = arguments.get(name)
        if not _fits(value, kind):
            wanted = " or ".join(map(repr, kind)) if isinstance(kind, tuple) else _WANTED[kind]
            return f"{instruction} needs `{name}` in `kwargs`, as {wanted}."
        if name in _USED_AS_PATTERNS:
            for pattern in value if isinstance(value, list) else [value]:
                try:
                    re.compile(str(pattern))
                except re.error:
                    return f"{instruction} reads `{name}` as a regular expression. Escape {pattern!r}."
    if arguments.get("nth_paragraph", 0) > arguments.get("num_paragraphs", 0):
        return f"{instruction} has `nth_paragraph` beyond `num_paragraphs`. Correct one."
    return None


def _fits(value: object, kind: type | tuple[str, ...]) -> bool:
    if isinstance(kind, tuple):
        return value in kind
    if type(value) is not kind or not value:
        return False
    if isinstance(value, list):
        return all(isinstance(entry, str) and entry for entry in value)
    return not isinstance(value, int) or value > 0
