"""Normalizing typography and removing markup, for every test."""

import re
import unicodedata

import regex

SIZES_AND_COLOURS = re.compile(
    r"\\(?:(?:text)?color\s*\{[^{}]{0,30}\}"
    r"|(?:[Bb]igg?[lrm]?|[Ll]arge|LARGE|[Hh]uge|small|normalsize|(?:display|text|script)style|bf|it|sf)(?![A-Za-z]))"
)
SPACING = re.compile(r"\\[ ,;:]|\\(?:q?quad|thinspace|enspace|space)(?![A-Za-z])|~")
INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufe0f\ufeff]")
LATEX_STYLE = re.compile(r"\\(?:text[a-z]*|math[a-z]*|rm|bm|boldsymbol|operatorname|mbox|emph|underline|left|right)\b")

# Folding these would turn 2³ into 23, and a Roman numeral into a letter.
_FOLDABLE = regex.compile(r"[^\p{dt=Super}\p{dt=Sub}\p{dt=Fraction}\p{Nl}]+")
_TYPOGRAPHY = [
    (regex.compile(pattern), usual)
    for pattern, usual in (
        (r"\p{Default_Ignorable_Code_Point}", ""),
        ("[‘’‚‛ʼ‹›]", "'"),
        (r"(?!')\p{Quotation_Mark}", '"'),
        ("[—―]", " - "),
        (r"\p{Dash}", "-"),
        ("【", "["),
        ("】", "]"),
        (r"\r\n?", "\n"),
        (r"[^\S\n]+", " "),
    )
]
# Each is replaced by its group, which is the text inside the markup.
_MARKUP = [
    regex.compile(pattern, regex.MULTILINE)
    for pattern in (
        r"()~~[^~\n]{1,200}~~",
        r"()^ ?`{3,}[\w+-]* ?$",
        r"()^ ?(?:(?:[-*+•>]|#{1,6}) ){1,4}",
        r"()</?(?i:b|i|u|p|em|strong|code|mark|span|div|br)(?: [^<>\n]{0,100})?/?>",
        r"\[([^\[\]\n]{1,200})\]\(https?://[^()\s]{1,500}\)",
        r"()(?:(?<!\d)\*{2,3}|\*{2,3}(?!\d)|`)",
        r"(?<![A-Za-z\d*])\*(?=\S)([^*\n]{1,200})(?<=\S)\*(?![A-Za-z\d*])",
        r"(?<!\w)_{1,3}([^_\n]{1,200})_{1,3}(?!\w)",
        r"()(?:\\[()\[\]!]|\$\$)",
        r"(?<!\\)\$(?! )([^$\n]{1,200})(?<![ \\])\$(?!\d)",
        r"\\([$%&#_])",
    )
]
_LATEX_GROUP = regex.compile(
    rf"(?:\\(?:boxed|fbox)|{LATEX_STYLE.pattern}) ?\{{((?:[^{{}}]|\{{[^{{}}]*\}}){{0,500}})\}}"
)


def nfkc(match: re.Match[str] | regex.Match[str]) -> str:
    return unicodedata.normalize("NFKC", match[0])


def plain_typography(text: str) -> str:
    """One form for each quotation mark, dash, space, accent and width of letter."""
    text = _FOLDABLE.sub(nfkc, text)
    for pattern, usual in _TYPOGRAPHY:
        text = pattern.sub(usual, text)
    return text


def without_markup(text: str) -> str:
    """In plain typography, and without Markdown, HTML's styles or LaTeX's. Struck-out text is removed."""
    text = SIZES_AND_COLOURS.sub("", plain_typography(text))
    # A box may hold a style, which may hold another.
    for _ in range(3):
        text = _LATEX_GROUP.sub(r"\1", text)
    for pattern in _MARKUP:
        text = pattern.sub(r"\1", text)
    return re.sub(" +", " ", SPACING.sub(" ", text))
