"""The requests for one item under one or more thinking budgets. Its thought is generated only once.

The trunk is the reply with no budget. A budget that cuts its thought makes a branch: a request whose prefill is the
trunk's tokens up to the cut, and then the closing tokens. A run without budgets has only the trunk.
"""

from dataclasses import replace

from devicemark.chat.thought import OPENING_TOKENS, Prefix
from devicemark.core.item import ReplyId
from devicemark.core.reply import Reply
from devicemark.core.request import Request
from devicemark.core.timing import Timeline, continued
from devicemark.runner.chat_run import ChatRun

Budget = int | None


class Branches:
    def __init__(self, run: ChatRun, item: ReplyId, budgets: list[Budget]) -> None:
        self._run, self._request = run, run.request(item)
        # A budget is undecided until enough of the trunk is known. Then it is uncut, or waits for its branch.
        self._undecided = [budget for budget in budgets if budget is not None]
        self._uncut: list[Budget] = [None] if None in budgets else []
        self._branches: dict[Request, list[int]] = {}
        # Of the trunk: the request in flight, the tokens so far, and the reply once it is whole.
        self._trunk_request: Request | None = None
        self._prefix = Prefix((), 0, is_whole=False)
        self._trunk: Reply | None = None
        self._timeline: Timeline | None = None
        self._ready: list[tuple[Budget, Reply]] = []

    def reuse(self, reply: Reply) -> None:
        """Takes what this item's reply in another folder shows of the trunk."""
        ids = self._ids(reply)
        # Ids that were encoded from text are trusted only if there are as many, with or without an end token.
        if self._trunk or (reply.generated_tokens or -1) - len(ids) not in (0, 1):
            return
        if not reply.thought_cut:
            self._trunk, self._prefix = reply, Prefix(ids, reply.generated_tokens or 0, is_whole=True)
            self._timeline = reply.timeline
        elif (length := reply.thinking_tokens or 0) > self._prefix.count:
            self._prefix, self._timeline = Prefix(ids[:length], length, is_whole=False), reply.timeline

    def new_requests(self) -> list[Request]:
        """All that can be requested by now, and has not been."""
        new = []
        for budget in list(self._undecided):
            closing = self._run.closing.ids
            cut = self._run.thoughts.cut(self._prefix, budget, latest=self._request.max_tokens - len(closing) - 1)
            if cut == "unknown":
                continue
            self._undecided.remove(budget)
            if cut == "uncut":
                self._uncut.append(budget)
                continue
            branch = replace(self._request, prefill=(*self._prefix.ids[:cut], *closing))
            if branch not in self._branches:
                new.append(branch)
            self._branches.setdefault(branch, []).append(budget)
        if not self._trunk and not self._trunk_request and (self._uncut or self._undecided):
            self._trunk_request = self._more_of_the_trunk()
            new.append(self._trunk_request)
        return new

    def grown(self, request: Request, ids: list[int]) -> list[Request]:
        """Takes a reply so far, and returns the branches that can start from it."""
        if request == self._trunk_request:
            self._prefix = Prefix(ids, len(ids), is_whole=False)
        return self.new_requests()

    def finished(self, request: Request, reply: Reply) -> None:
        is_branch = request != self._trunk_request
        kept = len(request.prefill) - (len(self._run.closing.ids) if is_branch else 0)
        if kept and reply.timeline:
            earlier = self._timeline
            reply = replace(
                reply, timeline=earlier and continued(earlier, kept, reply.timeline, reply.prompt_tokens or 0)
            )
        if is_branch:
            cut = replace(reply, thinking_tokens=kept, thought_cut=True)
            self._ready += ((budget, cut) for budget in self._branches.pop(request))
            return
        self._timeline = reply.timeline
        self._trunk_request, is_whole = None, not reply.capped or request.max_tokens == self._request.max_tokens
        if is_whole:
            self._trunk = reply
        if self._undecided or not is_whole:
            self._prefix = Prefix(self._ids(reply), reply.generated_tokens or 0, is_whole)

    def take_replies(self) -> list[tuple[Budget, Reply]]:
        """The budgets' replies that are complete. Each is returned once."""
        while self._trunk and self._uncut:
            self._ready.append((self._uncut.pop(), self._trunk))
        ready, self._ready = self._ready, []
        return ready

    def _more_of_the_trunk(self) -> Request:
        """Unless the trunk is itself some budget's reply, it is needed only as far as the largest budget."""
        cap = self._request.max_tokens
        if not self._uncut:
            cap = min(cap, max(OPENING_TOKENS, *self._undecided, len(self._prefix.ids) + 1))
        request = replace(self._request, prefill=tuple(self._prefix.ids), branch_points=tuple(self._undecided))
        return request.with_max_tokens(cap)

    def _ids(self, reply: Reply) -> list[int]:
        return reply.token_ids or self._run.thoughts.encode(reply.text or "")
