"""Keeping keys, paths, host names and private addresses out of a folder."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterator
from typing import Any

_KEY = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|AKIA[0-9A-Z]{16}|AIza[\w-]{30,})"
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
_URL = re.compile(r"https?://(?!huggingface\.co/|github\.com/)[^\s\"']+")
_PATH = re.compile(r"(?<![\w/:<.])(?:~|\.\.?)?(?:/[^\s/\"'<>]+){2,}|\b[A-Za-z]:\\[^\s\"']+")


def _environment_secrets() -> list[str]:
    named = re.compile(r"(?:API_?KEY|TOKEN|SECRET|PASSWORD)$")
    return [value for name, value in os.environ.items() if named.search(name) and len(value) >= 8]


def _is_private(address: str) -> bool:
    try:
        return not ipaddress.ip_address(address).is_global
    except ValueError:
        return False


def scrub(text: str) -> str:
    for secret in _environment_secrets():
        text = text.replace(secret, "<key>")
    text = _URL.sub("<address>", _KEY.sub("<key>", text))
    text = _IP_ADDRESS.sub(lambda match: "<address>" if _is_private(match[0]) else match[0], text)
    return _PATH.sub("<path>", _PRIVATE_HOST.sub("<address>", text))


def scrub_log(text: str) -> str:
    """Free text may also name this machine. Set-up fields never do, and a host's name may be any word."""
    return re.sub(rf"(?<![\w/-]){re.escape(socket.gethostname())}(?![\w/-])", "<host>", scrub(text))


def scrub_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: entry if name == "rendered" else scrub_values(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [scrub_values(entry) for entry in value]
    return scrub(value) if isinstance(value, str) else value


def leaks(text: str) -> Iterator[tuple[int, str]]:
    """The line number and kind of each thing that must not be published."""
    secrets = _environment_secrets()
    for number, line in enumerate(text.split("\n"), 1):
        if _KEY.search(line) or any(secret in line for secret in secrets):
            yield number, "a key"
        elif _PRIVATE_HOST.search(line) or any(map(_is_private, _IP_ADDRESS.findall(line))):
            yield number, "a private address"
