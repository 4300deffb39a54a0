"""One verdict for any item, in bounded time and memory."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from devicemark.checks.workers import Workers
from devicemark.core.item import Item
from devicemark.core.result import Verdict
from devicemark.support.data import json_hash


class Scorer:
    """Entering it runs the self-tests of every check that these items need."""

    def __init__(self, items: Sequence[Item], data_dir: Path | None = None) -> None:
        self._items, self.workers = items, Workers(data_dir)
        self._verdicts: dict[str, Verdict] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        try:
            for kind in dict.fromkeys(type(item) for item in self._items):
                kind.prepare([item for item in self._items if type(item) is kind], self.workers)
        except BaseException:
            self.workers.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    def verdict(self, item: Item, answer: str) -> Verdict:
        key = json_hash([repr(item), answer])
        with self._lock:
            if key not in self._verdicts:
                self._verdicts[key] = item.verdict(answer, self.workers)
            return self._verdicts[key]
