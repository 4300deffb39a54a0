"""Normalizing the notation of a value to LaTeX that math-verify parses correctly."""

import re
import unicodedata

from devicemark.checks.markup import INVISIBLE, SIZES_AND_COLOURS, SPACING, nfkc

_COMMANDS = {
    **{"×": "times", "·": "cdot", "⋅": "cdot", "÷": "div", "±": "pm", "∓": "mp", "≤": "le", "≥": "ge", "≠": "ne"},
    **{"≈": "approx", "∞": "infty", "∪": "cup", "∩": "cap", "∈": "in", "∅": "emptyset", "ℝ": "mathbb{R}"},
    **{"π": "pi", "α": "alpha", "β": "beta", "θ": "theta", "λ": "lambda", "φ": "phi", "ω": "omega"},
}
_SYMBOLS = str.maketrans(
    {symbol: f"\\{command} " for symbol, command in _COMMANDS.items()}
    | dict.fromkeys("−–—‐‑", "-")
    | dict.fromkeys("°º˚", "^\\circ ")
    | dict.fromkeys("€£¥", "\\$")
    | {"。": ".", "、": ",", "⁄": "/", "∕": "/", "∗": "*"}
)
_ROOTS = {"√": "\\sqrt", "sqrt": "\\sqrt", "∛": "\\sqrt[3]", "∜": "\\sqrt[4]"}
_OPERAND = r" ?(?:\((?P<group>(?:[^()]|\([^()]*\))*)\)|(?P<atom>-?\d+(?:\.\d+)?|[A-Za-z]|\\pi)|(?=\{))"
_STYLED = re.compile(
    r"(?P<script>[_^]?)\\(?:(?P<words>text(?:bf|it|rm|sf|tt|up|normal)?|mbox|emph|mathrm)"
    r"|math(?:bf|it|sf|tt)|boldsymbol|bm|pmb|underline) *\{(?P<inside>(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
)
_IS_MATHEMATICS = re.compile(r"(?<![\^{-])\d|(?<!\^)(?<!\^\{)-\d|\\(?:pi|sqrt|[dt]?frac|infty)|^ ?[ie] ?$")
# Where a number starts, and is no exponent, subscript or argument of a command.
_START = r"(?<![\w.^/])(?<!\^-)"
_ARGUMENT_FOLLOWS = re.compile(r"([_^]|\\(?:[dt]?frac|d?binom|sqrt)) (?=\d)")


def normalize_latex(latex: str) -> str:
    """Words stay in `\\text{}`. Only styling is dropped."""
    latex = _from_unicode(re.sub(r"\^?\\(?:text)?degree\b", "°", latex))
    latex = re.sub(r"(?<!\\)\\\\\s*\[[\d.]+(?:pt|ex|em|mm)\]", r"\\\\", latex)
    # The patterns for spaces must skip row ends, and `,\,`, which may separate thousands.
    pieces = re.split(r"(\\\\|(?<=\d),\\,(?=\d{3}))", latex)
    pieces[::2] = [re.sub(r"(?<!\\)\$|\\[$()]| ?\\!\s*", "", SPACING.sub(" ", piece)) for piece in pieces[::2]]
    latex = " ".join("".join(pieces).replace("{,}", ",").split())
    latex = _from_plain_text(_unstyled(latex))
    return re.sub(r"(?<!\\right)(?<!\.)[.,;]$", "", _joined_numbers(" ".join(latex.split()))).strip()


def _from_unicode(text: str) -> str:
    text = re.sub("[⁰¹²³⁴-⁹⁺⁻ⁿ]+", lambda run: f"^{{{nfkc(run)}}}", INVISIBLE.sub("", text))
    text = re.sub("[₀-₉]+", lambda run: f"_{{{nfkc(run)}}}", text)
    text = re.sub("[¼-¾⅐-⅞]", lambda run: "\\frac{" + nfkc(run).replace("⁄", "}{") + "}", text)
    return unicodedata.normalize("NFKC", text.translate(_SYMBOLS)).translate(_SYMBOLS)


def _unstyled(latex: str) -> str:
    latex = re.sub(r"(?<![\w)}*])(\*\*|__|`)(?=\S)(.+?)(?<=\S)\1(?![\w(])", r"\2", latex)
    latex = re.sub(r"\\textcolor ?\{[^{}]*\}", r"\\bm", latex)
    # A switch such as \Large may or may not be followed by braces, so it becomes \bm, which is read either way.
    latex = SIZES_AND_COLOURS.sub(r"\\bm ", latex)
    latex = re.sub(r"\{ ?\\rm(?![A-Za-z])|\\rm ?\{", r"\\text{", re.sub(r"^\{ ?\\bm(?![A-Za-z])", r"\\bm{", latex))
    return re.sub(r"\\bm(?![A-Za-z])", " ", _STYLED.sub(_unwrapped, latex))


def _unwrapped(styled: re.Match[str]) -> str:
    inside = _STYLED.sub(_unwrapped, styled["inside"])
    if styled["words"] and "\\text{" not in inside:
        inside = "\\text{or}".join(map(_separate_words, re.split(r"\b(?:or|and)\b(?= *(?:-?\d|$))", inside)))
    return f"{styled['script']}{{{inside}}}" if styled["script"] else inside


def _separate_words(text: str) -> str:
    """`12 cm^2`, written as text, is the number 12 and the words `cm`, squared."""
    if not text.strip():
        return " "
    starts_with_a_word = re.match(r" ?\(?(?!pi\b|sqrt)[A-Za-z]{2}", text)
    if _IS_MATHEMATICS.search(text) and not starts_with_a_word:
        return re.sub(r"(?<=[\d%)}] )[A-Za-z][A-Za-z ./]*(?=$|\^)", lambda words: f"\\text{{{words[0]}}}", text)
    words, caret, power = text.partition("^")
    return f"\\text{{{words.strip(' .')}}}{caret}{power}" if words.strip(" .") else text


def _from_plain_text(latex: str) -> str:
    def operand(match: re.Match[str]) -> str:
        inside = match["group"] or match["atom"]
        return f"{{{inside}}}" if inside else ""

    latex = re.sub(r"(?<![A-Za-z\\])(?:\\text\{pi\}|pi(?![A-Za-z]))", r"\\pi ", latex)
    latex = re.sub(rf"(?P<root>[√∛∜]|(?<![A-Za-z\\])sqrt){_OPERAND}", lambda m: _ROOTS[m["root"]] + operand(m), latex)
    return re.sub(rf" ?\*\*{_OPERAND}", lambda power: "^" + operand(power), latex)


def _joined_numbers(latex: str) -> str:
    """math-verify adds whole numbers that stand side by side."""
    latex = _ARGUMENT_FOLLOWS.sub(r"\1", latex)
    latex = re.sub(rf"{_START}(\d+) (\d+) ?/ ?(\d+)(?![\d.^])", r"\1\\frac{\2}{\3}", latex)
    thousands, thousandths = r"[1-9]\d{0,2}(?: \d{3})+(?!\d)", r"\.(?:\d{3} )+\d"
    latex = re.sub(rf"{_START}(?<!\d ){thousands}|{thousandths}", lambda number: number[0].replace(" ", ""), latex)
    latex = re.sub(rf"{_START}(\d+(?:\.\d+)?) (?=\d)", r"\1, ", latex)
    latex = re.sub(
        rf"{_START}(\d+|\(\d+\)) ?(?=(?:\\left)?\((?:[\d/{{}} ]|\\[dt]?frac)+(?:\\right)?\))", r"\1\\cdot", latex
    )
    return re.sub(rf"{_START}(\d*)\.(\d*)\\(?:overline|bar|dot) ?\{{(\d+)\}}(?![_\d]|\\dot)", _repeating, latex)


def _repeating(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    numerator = int(whole + fixed + period) - int(whole + fixed or "0")
    return f"\\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"
