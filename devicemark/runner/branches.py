"""One item under several budgets. Its thought is written once, and only the answers branch."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from devicemark.chat.thought import OPENING_TOKENS, Start, Thoughts
from devicemark.records import Reply
from devicemark.runtimes.speakers.seam import Request

Budget = int | None


class Branches:
    """The trunk is the reply that the model writes when it is left alone."""

    def __init__(
        self,
        request: Request,
        budgets: Sequence[Budget],
        thoughts: Thoughts,
        closing: tuple[int, ...],
        keep: Callable[[Budget, Reply], None],
    ) -> None:
        self._request, self._thoughts, self._closing, self._keep = request, thoughts, closing, keep
        self._undecided = [budget for budget in budgets if budget is not None]
        # The budgets whose reply is the trunk itself.
        self._uncut: list[Budget] = [None] if None in budgets else []
        self._cuts: dict[Request, list[int]] = {}
        self._start = Start((), 0, is_whole=False)
        self._whole: Reply | None = None
        self._trunk: Request | None = None

    def recall(self, reply: Reply) -> None:
        """Learns from this item's reply in another folder, so that none of its thought is written again."""
        ids = self._ids(reply)
        # Ids that were made again from text are trusted only if there are as many, with or without an end token.
        if self._whole or (reply.generated_tokens or -1) - len(ids) not in (0, 1):
            return
        if not reply.thought_cut:
            self._whole, self._start = reply, Start(ids, reply.generated_tokens or 0, is_whole=True)
        elif (length := reply.thinking_tokens or 0) > self._start.count:
            self._start = Start(ids[:length], length, is_whole=False)

    def grown(self, request: Request, ids: list[int]) -> list[Request]:
        """For a runtime that shows a reply as it is written, and can branch from its cache."""
        if request == self._trunk:
            self._start = Start(ids, len(ids), is_whole=False)
        return self.requests()

    def answered(self, request: Request, reply: Reply) -> None:
        if request != self._trunk:
            length = len(request.begun) - len(self._closing)
            for budget in self._cuts.pop(request):
                self._keep(budget, replace(reply, thinking_tokens=length, thought_cut=True))
            return
        self._trunk, is_whole = None, not reply.capped or request.cap == self._request.cap
        self._start = Start(self._ids(reply), reply.generated_tokens or 0, is_whole)
        if is_whole:
            self._whole = reply
            self._keep_uncut()

    def requests(self) -> list[Request]:
        """All that can be asked by now, and has not been."""
        new = []
        for budget in list(self._undecided):
            cut = self._thoughts.cut(self._start, budget, latest=self._request.cap - len(self._closing) - 1)
            if cut == "unknown":
                continue
            self._undecided.remove(budget)
            if cut == "uncut":
                self._uncut.append(budget)
                continue
            branch = replace(self._request, begun=(*self._start.ids[:cut], *self._closing))
            if branch not in self._cuts:
                new.append(branch)
            self._cuts.setdefault(branch, []).append(budget)
        if self._whole:
            self._keep_uncut()
        elif self._trunk is None and (self._uncut or self._undecided):
            self._trunk = self._next_stretch()
            new.append(self._trunk)
        return new

    def _next_stretch(self) -> Request:
        """Nobody needs a thought past the last budget, unless the trunk is itself a reply."""
        cap = self._request.cap
        if not self._uncut:
            cap = min(cap, max(OPENING_TOKENS, *self._undecided, len(self._start.ids) + 1))
        return replace(self._request, cap=cap, begun=tuple(self._start.ids), branches_at=tuple(self._undecided))

    def _keep_uncut(self) -> None:
        while self._whole and self._uncut:
            self._keep(self._uncut.pop(), self._whole)

    def _ids(self, reply: Reply) -> list[int]:
        return reply.token_ids or self._thoughts.encode(reply.reply or "")
