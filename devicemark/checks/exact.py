"""The `exact` check."""

import re
import unicodedata


def same_text(gold: str, answer: str) -> bool:
    """Apart from letter case, outer space and a final full stop."""
    return _plain(gold) == _plain(answer)


def composed(text: str) -> str:
    """Without the differences that cannot be seen: how an accent is stored, how a line ends, and a no-break space."""
    return re.sub("[\u00a0\u202f]", " ", unicodedata.normalize("NFC", text).replace("\r\n", "\n"))


def _plain(text: str) -> str:
    text = composed(composed(text).casefold()).strip()
    return text[:-1].rstrip() if text.endswith((".", "。", "।")) else text
