"""The `exact` check."""

import unicodedata


def same_text(gold: str, answer: str) -> bool:
    """Apart from letter case, outer space and a final full stop."""
    return _plain(gold) == _plain(answer)


def composed(text: str) -> str:
    """An accent may be written as one character or two, and a line may end in two ways. Neither can be seen."""
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n")


def _plain(text: str) -> str:
    text = composed(composed(text).casefold()).strip()
    return text[:-1].rstrip() if text.endswith((".", "。", "।")) else text
