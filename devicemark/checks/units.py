"""Removing the units after a value. math-verify's own rule also drops variables and second answers."""

import re

_SHORT_UNITS = "[ckmd]m|[km]g|m[lL]|ft|in|yd|mi|lbs?|oz|sq|cu|cc|mph|km?ph|hrs?|min|sec|yrs?|deg|rad|gal|[ap]m"
_SHORT_WORDS = "per|day|way|men|man|toy|ohm|old|of|the|USD"
_POWER = r"(?: ?\^ ?(?:-?\d|\{-?\d\})|\{\^\d\})?"
# Outside \text{}, a letter or a short run of letters is a variable, except for these.
_LONG_WORD = "(?=[a-zA-Z]*[eious])[A-Za-z][a-z]{3,}"
_WORD = rf"(?:{_SHORT_UNITS}|{_LONG_WORD}|(?<= )(?:[mgshlL]|{_SHORT_WORDS})|(?<=/)[msh]|m(?=/s))(?![A-Za-z])\.?"
_UNIT = rf"(?:\\text\{{[^{{}}]*\}}|{_WORD}){_POWER}"
_UNITS = re.compile(
    rf"(?P<value>\d|(?<![A-Za-z])\}}|[)\]%]|\\(?:pi|circ)\}}?|matrix\}}|\{{[a-z]\}}|(?<![A-Za-z])[a-z](?= ?\\text)) ?"
    rf"(?P<units>(?!\\text\{{or\}}){_UNIT}(?:(?: ?/ ?| ?\\cdot ?| )?(?!\\text\{{or\}}){_UNIT})*+)"
    r"(?= ?(?:$|[,;)\]]|\\right|\\text\{or\}|or\b|and\b))"
)
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:or|not|plus|minus|at (?:least|most)|to \d+(?=\}))\b|^(?:\\text\{)?"
    r"(?:squared|cubed|factorial|root|sqrt|halves|thirds|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths?"
    r"|alpha|beta|theta|lambda|omega|(?:sin|cos|tan|log)x|[abjnxyz](?=\}(?:$|\^)))\b"
)
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE = re.compile(rf"(?<=[\d}}]) ?(\\text\{{)?({'|'.join(_SCALES)})s?\b ?", re.IGNORECASE)
_SUFFIX = r"(?:\\text\{(?:st|nd|rd|th)\}|(?:st|nd|rd|th)\b)"
_ORDINAL = re.compile(rf"(?<=\d)(?:\^\{{{_SUFFIX}\}}|\^?{_SUFFIX})")
_BASE_NAMES = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")


def bare_value(latex: str) -> str:
    """`latex` is as `normalize_latex` returns it."""
    latex = _SCALE.sub(lambda scale: f" \\cdot {_SCALES[scale[2].lower()]} {scale[1] or ''}", _ORDINAL.sub(" ", latex))
    latex = re.sub(r"(\\circ\}?) ?[CF]$", r"\1", _with_base_as_subscript(latex)).replace("\\text{}", "")
    latex = _UNITS.sub(_without_units, " ".join(latex.split()))
    if re.fullmatch(r"(?:[A-Za-z] ?= ?)?-?[1-9]\d{0,2}(?:,\\,\d{3})+(?:\.\d+)?", latex):
        return latex.replace(",\\,", "")
    return latex


def _with_base_as_subscript(latex: str) -> str:
    names = "|".join(_BASE_NAMES)

    def subscript(base: re.Match[str]) -> str:
        written = base["said"] or base["named"]
        return f"_{{{_BASE_NAMES.index(written) + 2 if written in _BASE_NAMES else written}}}"

    said = rf" ?\(?(?:\\text\{{)?\(?(?:in )?base[ }}-]*(?P<said>\d+|{names})[)}}]*$"
    return re.sub(rf"(?<=\d)(?:{said}|_\{{(?:\\text\{{(?=\w+\}}\}}))?(?P<named>{names})\}}\}}?)", subscript, latex)


def _without_units(found: re.Match[str]) -> str:
    return found[0] if _CHANGES_THE_VALUE.search(found["units"]) else found["value"]
