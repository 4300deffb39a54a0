"""Getting a checked reply to each request. One that cannot be had never blocks the others."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from devicemark.records import Reply, Setup, label
from devicemark.runner.same_model import SameModel
from devicemark.runtimes.speakers.reply_check import LostText, NotAReply, check_reply
from devicemark.runtimes.speakers.seam import Listener, Request, Said, Speaker
from devicemark.store.writer import FolderWriter
from devicemark.support.errors import RunStopped, counted, some
from devicemark.support.reporter import Reporter

_TRIES_FOR_LOST_TEXT = 3
_CAUSES_SHOWN = 8


class Unfinished(RunStopped):
    """Every item of a run was asked, and some have no reply."""


class Collector:
    def __init__(
        self,
        speaker: Speaker,
        same_model: SameModel | None,
        keep: Callable[[Request, Reply], None],
        on_tokens: Callable[[int], None],
        on_growth: Callable[[Request, list[int]], list[Request]] | None = None,
    ) -> None:
        self._speaker, self._same_model, self._keep = speaker, same_model, keep
        self._setups: list[Setup] = []
        self._listener = Listener(self._check, self._set_aside, on_tokens, on_growth)
        self._again: list[Request] = []
        # Why each request has no reply.
        self._failures: dict[Request, str] = {}

    @contextmanager
    def reporting(self, folders: list[FolderWriter], reporter: Reporter) -> Iterator[None]:
        """Around all the collecting for these folders. It names the items that failed, and records them."""
        name = some([folder.path.name for folder in folders])
        self._setups = [folder.setup for folder in folders if not folder.finished]
        try:
            yield
            if self._same_model:
                self._same_model.end()
        except RunStopped as stop:
            if self._failures:
                raise RunStopped(f"{stop}\n{_failure_report(name, self._failures)}") from stop
            raise
        finally:
            now = list(dict.fromkeys(label(request.key) for request in self._failures))
            for setup in (folder.setup for folder in folders):
                setup.failed_items = [*(item for item in setup.failed_items if item not in now), *now]
        if self._failures:
            reporter.end()
            raise Unfinished(_failure_report(name, self._failures))
        for folder in folders:
            folder.setup.failed_items = []

    def collect(self, requests: list[Request], thinking: bool) -> None:
        if self._same_model:
            self._same_model.begin(requests, self._setups, self._set_aside)
        for _ in range(_TRIES_FOR_LOST_TEXT):
            if requests:
                self._speaker.answer(requests, thinking, self._listener)
            requests, self._again = self._again, []

    def _check(self, request: Request, said: Said) -> None:
        try:
            reply = check_reply(request, said, self._speaker.identity.served_as)
        except NotAReply as fault:
            self._set_aside(request, str(fault))
            if isinstance(fault, LostText):
                self._again.append(request)
        else:
            self._failures.pop(request, None)
            if self._same_model:
                self._same_model.before_keeping(request, reply)
            self._keep(request, reply)

    def _set_aside(self, request: Request, why: str) -> None:
        self._failures[request] = why


def _failure_report(row: str, by_request: dict[Request, str]) -> str:
    failures = {request.key: why for request, why in by_request.items()}
    by_cause: dict[str, list[str]] = {}
    for key, why in failures.items():
        by_cause.setdefault(why, []).append(label(key))
    lines = [f"  {some(items)}: {why}" for why, items in by_cause.items()]
    if len(lines) > _CAUSES_SHOWN:
        rest = [item for items in list(by_cause.values())[_CAUSES_SHOWN:] for item in items]
        lines[_CAUSES_SHOWN:] = [f"  {some(rest)}: other causes"]
    return "\n".join([f"In {row}, {counted(len(failures), 'item has', 'items have')} no reply:", *lines])
