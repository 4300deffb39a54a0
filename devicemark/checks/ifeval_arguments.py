"""The arguments of IFEval's 25 checkers.

A checker silently draws a random value for an argument that is missing or out of its range, and raises on others, so a
user's items are checked first.
"""

import re
from collections.abc import Callable, Iterator
from string import ascii_letters

from devicemark.support.data import Json

_RELATIONS = ("less than", "at least")
LANGUAGES = (
    *("ar", "bg", "bn", "de", "en", "es", "fa", "fi", "fr", "gu", "he", "hi", "it", "ja", "kn"),
    *("ko", "ml", "mr", "ne", "pa", "pl", "pt", "ru", "sw", "ta", "te", "th", "uk", "ur", "vi"),
)
ARGUMENTS: dict[str, dict[str, type | tuple[str, ...]]] = {
    "keywords:existence": {"keywords": list},
    "keywords:frequency": {"keyword": str, "frequency": int, "relation": _RELATIONS},
    "keywords:forbidden_words": {"forbidden_words": list},
    "keywords:letter_frequency": {"letter": str, "let_frequency": int, "let_relation": _RELATIONS},
    "language:response_language": {"language": LANGUAGES},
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
# The regular expression that a checker makes of each of these arguments.
_PATTERNS: dict[str, Callable[[str], str]] = {
    "keywords": str,
    "keyword": str.strip,
    "forbidden_words": lambda word: rf"\b{word}\b",
    "section_spliter": lambda word: rf"\s?{word.strip()}\s?\d+\s?",
    "postscript_marker": lambda marker: rf"\s*{marker.strip().lower()}.*$",
}
# Two of IFEval's own items, by key, count a punctuation mark. They are allowed, so that a copy of IFEval loads.
_PUBLISHED_SIGNS = {("1122", "#"), ("1129", "!")}
_READ_AS_A_PATTERN = (
    "IFEval's checkers read a keyword as a regular expression, so $4.99 is never found, and C++ is found in any c. "
    "Put a backslash before each sign (two in JSON), or use the check `contains` in a test of another name."
)
_NO_WORD_EDGE = (
    "IFEval's checker misses or misreads a forbidden word that begins or ends with a sign. "
    "Use keywords:frequency with `less than` 1, and a backslash before each sign (two in JSON)."
)
_FIRST_WORD_CUT = (
    "IFEval's checker cuts a first word at a space or a punctuation mark, so none can match. Use a plain word."
)
_WANTED = {int: "a whole number above 0", str: "a string that is not empty", list: "a list of strings"}


def instruction_problem(instruction: str, arguments: Json, key: str = "") -> str | None:
    if instruction not in ARGUMENTS:
        return f"unknown instruction {instruction!r}. Use one of IFEval's: {', '.join(ARGUMENTS)}."
    expected = ARGUMENTS[instruction]
    if unknown := [name for name, value in arguments.items() if value and name not in expected]:
        return f"{instruction} takes no `{unknown[0]}`. Remove it from `kwargs`."
    for name, kind in expected.items():
        value = arguments.get(name)
        if not _fits(value, kind):
            wanted = f"one of {', '.join(map(repr, kind))}" if isinstance(kind, tuple) else _WANTED[kind]
            return f"{instruction} needs `{name}` in `kwargs`, as {wanted}."
        if name in _PATTERNS:
            for text in arguments[name] if kind is list else [arguments[name]]:
                if not (_compiles(text) and _compiles(_PATTERNS[name](text))):
                    return f"{instruction} reads `{name}` as a regular expression. Escape {text[:80]!r}."
    if "nth_paragraph" in expected and arguments["nth_paragraph"] > arguments["num_paragraphs"]:
        return f"{instruction} has `nth_paragraph` beyond `num_paragraphs`. Correct one."
    letter = arguments.get("letter")
    if "letter" in expected and letter not in list(ascii_letters) and (key, letter) not in _PUBLISHED_SIGNS:
        return (
            f"{instruction} would count a random letter in place of {letter!r:.40}. "
            "Give one letter from a to z, or use keywords:frequency."
        )
    return None


def misread_words(arguments: Json) -> Iterator[tuple[str, str]]:
    """Yields the problem and the word, for each word that a checker accepts but misreads."""
    for name in (name for name in _PATTERNS if arguments.get(name)):
        for word in arguments[name] if isinstance(arguments[name], list) else [arguments[name]]:
            # The checker has patterns of its own for these two.
            if name == "postscript_marker" and word.strip() in ("P.S.", "P.P.S"):
                continue
            if name == "forbidden_words" and not re.fullmatch(r"\w(?:.*\w)?", word.replace("\\b", "")):
                yield _NO_WORD_EDGE, word
            elif re.search(r"[.^$*+?|(\[]|\{\d", re.sub(r"\\.", "", word)):
                yield _READ_AS_A_PATTERN, word
    if re.search(r"""[.,?!'"\s]""", arguments.get("first_word") or ""):
        yield _FIRST_WORD_CUT, arguments["first_word"]


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError):
        return False
    return True


def _fits(value: object, kind: type | tuple[str, ...]) -> bool:
    if isinstance(kind, tuple):
        return value in kind
    if type(value) is not kind or not value:
        return False
    if isinstance(value, list):
        return all(isinstance(entry, str) and entry for entry in value)
    return not isinstance(value, int) or value > 0
