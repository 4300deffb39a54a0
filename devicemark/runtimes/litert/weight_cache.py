"""A temporary folder for the runtime's repacked weights, which it would otherwise leave beside the model."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

_PREFIX = "devicemark-litert-"


@contextmanager
def weight_cache() -> Iterator[str]:
    """It is locked while in use. The system frees a killed run's lock, and the next run then removes its folder."""
    root = Path(tempfile.gettempdir())
    for left in root.glob(f"{_PREFIX}{'[0-9a-f]' * 16}/"):
        # Another run holds it, or it is another user's.
        with suppress(filelock.Timeout, OSError), _held(left):
            pass
    folder = root / f"{_PREFIX}{secrets.token_hex(8)}"
    with _held(folder):
        folder.mkdir(mode=0o700)
        yield str(folder)


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Removes the folder at the end."""
    lock = filelock.FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False)
    lock.acquire()
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()
