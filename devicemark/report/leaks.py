"""The last look before publishing. A user's text may hold a key, and so may a folder that was edited."""

import ipaddress
import os
import re
from collections.abc import Iterator

_KEY = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|AKIA[0-9A-Z]{16}|AIza[\w-]{30,})"
    r"|(?<![\w-])sk-(?=[\w-]*[A-Za-z0-9]{16})"
    r"|(?i:\bbearer\s+[\w.~+/=-]{8,}|\b[\w-]{0,30}(?:api[_-]?key|secret|password|access[_-]token)\"?\s?[=:]\s?\"?"
    r"(?!null\b|none\b)[\w.~+/-]{6,})"
    r"|(?<=://)[^\s/@:]+:[^\s/@]+(?=@)"
)
_IP_ADDRESS = re.compile(
    r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}(?!\w|\.\d)|(?<![\w:])(?=[0-9a-fA-F:]*\d)(?:[0-9a-fA-F]{0,4}:){2,7}[0-9a-fA-F]{1,4}\b"
)
_PRIVATE_HOST = re.compile(
    r"(?i)\blocalhost\b|(?<![\w.-])[\w-]+(?:\.[\w-]+)*\.(?:local|lan|internal|corp)(?![\w-]|\.\w)"
)
_HOME_FOLDER = re.compile(r"file:/|(?<![\w.-])/(?:home|Users|root)/|\b[A-Za-z]:\\+Users\\")
_SECRET_VARIABLE = re.compile(r"(?:API_?KEY|(?<!BOS_)(?<!EOS_)(?<!PAD_)(?<!STOP_)TOKEN|SECRET|PASSWORD)$")


def leaks(text: str) -> Iterator[tuple[int, str]]:
    """The line number and kind of each thing that must not be published."""
    secrets = _environment_secrets()
    for number, escaped in enumerate(text.split("\n"), 1):
        # In JSON, a path at the start of a line follows the n of its \n.
        line = escaped + " " + re.sub(r"\\[nrt]", " ", escaped).replace('\\"', '"')
        if _KEY.search(line) or any(secret in line for secret in secrets):
            yield number, "a key"
        elif _PRIVATE_HOST.search(line) or any(map(_is_private, _IP_ADDRESS.findall(line))):
            yield number, "a private address"
        elif _HOME_FOLDER.search(line):
            yield number, "a private path"


def _environment_secrets() -> list[str]:
    values = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    # One in brackets is a tokenizer's token, whatever the variable is called.
    return [value for value in values if len(value) >= 8 and not value.startswith(("<", "["))]


def _is_private(address: str) -> bool:
    try:
        return not ipaddress.ip_address(address).is_global
    except ValueError:
        return False
