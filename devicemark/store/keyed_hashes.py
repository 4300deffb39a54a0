"""Hashes of private text that nobody can check a guess against, since they are made with this user's secret key."""

import functools
import hmac
import secrets
from pathlib import Path

import filelock

from devicemark.support.files import user_cache

_ID_DIGITS, _KEY_BYTES = 12, 32


def keyed(digest: str) -> str:
    """As long as `digest`, and with its prefix, such as `file-`."""
    prefix, dash, digits = digest.rpartition("-")
    return prefix + dash + hmac.new(_key_in(user_cache()), digits.encode(), "sha256").hexdigest()[: len(digits)]


def key_id() -> str:
    return keyed("0" * _ID_DIGITS)


def are_equal(one: str, its_key: str | None, other: str, others_key: str | None) -> bool | None:
    """Whether two hashes are of the same text, given each one's `hash_key`. None where a key is not at hand."""
    if one == other or its_key == others_key:
        return one == other
    if {its_key, others_key} != {None, key_id()}:
        return None
    return one == keyed(other) if its_key else keyed(one) == other


@functools.cache
def _key_in(folder: Path) -> bytes:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "hash-key"
    with filelock.FileLock(folder / "hash-key.lock"):
        if not path.exists() or len(path.read_bytes()) < _KEY_BYTES:
            path.touch(0o600)
            path.write_bytes(secrets.token_bytes(_KEY_BYTES))
        return path.read_bytes()
