"""Getting a checked reply to each request. One that cannot be had never blocks the others."""

from collections.abc import Callable

from devicemark.backends.speakers.reply_check import LostText, NotAReply, check_reply
from devicemark.backends.speakers.seam import Listener, Request, Said, Speaker
from devicemark.records import ItemId, Reply, label
from devicemark.support.errors import counted, some

_TRIES_FOR_LOST_TEXT = 3
_CAUSES_SHOWN = 8


class Collector:
    def __init__(self, speaker: Speaker, keep: Callable[[Reply], None], on_tokens: Callable[[int], None]) -> None:
        self._speaker, self._keep = speaker, keep
        self._listener = Listener(self._check, self._set_aside, on_tokens)
        self._again: list[Request] = []
        # Why each item has no reply.
        self.failures: dict[ItemId, str] = {}

    def collect(self, requests: list[Request], thinking: bool) -> None:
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
            self.failures.pop(request.key, None)
            self._keep(reply)

    def _set_aside(self, request: Request, why: str) -> None:
        self.failures[request.key] = why


def failure_report(row: str, failures: dict[ItemId, str]) -> str:
    by_cause: dict[str, list[str]] = {}
    for key, why in failures.items():
        by_cause.setdefault(why, []).append(label(key))
    lines = [f"  {some(items)}: {why}" for why, items in by_cause.items()]
    if len(lines) > _CAUSES_SHOWN:
        rest = [item for items in list(by_cause.values())[_CAUSES_SHOWN:] for item in items]
        lines[_CAUSES_SHOWN:] = [f"  {some(rest)}: other causes"]
    return "\n".join([f"In {row}, {counted(len(failures), 'item has', 'items have')} no reply:", *lines])
