"""What changes only the look of an answer, whichever test it is for."""

import re

SIZES_AND_COLOURS = re.compile(
    r"\\(?:(?:text)?color\s*\{[^{}]{0,30}\}"
    r"|(?:[Bb]igg?[lrm]?|[Ll]arge|LARGE|[Hh]uge|small|normalsize|(?:display|text|script)style|bf|it|sf)(?![A-Za-z]))"
)
SPACING = re.compile(r"\\[ ,;:]|\\(?:q?quad|thinspace|enspace|space)(?![A-Za-z])|~")
INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufe0f\ufeff]")
