"""Commands that a user can paste into any shell."""

import re
import shlex
from collections.abc import Iterable


def pasteable(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """cmd.exe knows only double quotes, inside which a POSIX shell still acts on a few characters."""
    if re.fullmatch(r"[\w@+=:./-]+", word, re.ASCII):
        return word
    return shlex.quote(word) if re.search(r'["$`\\!]', word) else f'"{word}"'
