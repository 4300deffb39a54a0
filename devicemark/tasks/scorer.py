"""One verdict for any item, in bounded time and memory."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from devicemark.checks.user_checks import UserChecks
from devicemark.checks.workers import Workers
from devicemark.core.item import Context, Item
from devicemark.core.options import CheckSource
from devicemark.core.result import Verdict
from devicemark.support.data import json_hash
from devicemark.tasks.golds import BUILT_IN_CHECKS


class Scorer:
    """Entering it runs the self-tests of every check that these items need."""

    def __init__(self, items: Sequence[Item], data_dir: Path | None = None, checks: CheckSource | None = None) -> None:
        self._items, self.workers = items, Workers(data_dir)
        self.checks = UserChecks(checks) if checks else None
        self._verdicts: dict[str, Verdict] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        try:
            if self.checks:
                self.checks.require((), BUILT_IN_CHECKS)
            for kind in dict.fromkeys(type(item) for item in self._items):
                kind.prepare([item for item in self._items if type(item) is kind], Context(self.workers, self.checks))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()
        if self.checks:
            self.checks.close()

    def verdict(self, item: Item, answer: str, capped: bool = False, call_opener: str | None = None) -> Verdict:
        context = Context(self.workers, self.checks, capped, call_opener if item.tools else None)
        key = json_hash([repr(item), answer, capped, context.call_opener])
        with self._lock:
            if key not in self._verdicts:
                self._verdicts[key] = item.verdict(answer, context)
            return self._verdicts[key]
