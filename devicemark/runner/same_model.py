"""Checking that a server still holds the weights that wrote some replies, by asking for their first tokens again."""

import contextlib
import random
from dataclasses import replace
from datetime import date

from devicemark.core.config import Repeatability, RunConfig
from devicemark.core.events import Failed, Finished
from devicemark.core.reply import Reply
from devicemark.core.request import Request
from devicemark.runner.repeats import Repeat, shows_anything, shows_other_weights
from devicemark.runtimes.base import Runtime, Server
from devicemark.runtimes.validation import InvalidReply, ModelChanged, validate_reply
from devicemark.support.errors import RunStopped

_Replies = dict[Request, Reply]
_Failures = dict[Request, str]
# The length of the opening that is compared.
OPENING_TOKENS = 40
# How many are asked again: of a folder's replies, of those in a run under way, and whole where openings show nothing.
STORED_SAMPLE, RUN_SAMPLE, _WHOLE_SAMPLE = 24, 12, 4
# The sample is asked this often before the weights count as changed. A small one needs more tries.
_FEWEST_TRIES, _MOST_TRIES, _REQUESTS_IN_ALL_TRIES = 4, 12, 96


class SameModel:
    """Call `wrote` for stored replies. While generating, call `begin`, then `check` for each reply, then `end`."""

    def __init__(self, runtime: Runtime, server: Server) -> None:
        self._runtime, self._server = runtime, server
        # What the server wrote before any new reply was kept.
        self.reference: _Replies = {}
        self._configs: list[RunConfig] = []
        self._has_begun = self._is_rough = self._lacks_openings = False
        self._interruptions, self._day = server.interruptions, date.today()

    def wrote(self, stored: _Replies, repeatability: Repeatability | None) -> bool:
        """`stored` is in the order of writing."""
        if repeatability == "changed":
            return False
        repeats = self._repeats(_sample(stored), is_exact := repeatability == "exact")
        if shows_other_weights(list(repeats.values()), is_exact):
            return False
        self._is_rough |= not is_exact or any(one.differs for one in repeats.values())
        self.reference = self.reference or {
            request: one.again[0] for request, one in list(repeats.items())[:RUN_SAMPLE]
        }
        return True

    def begin(self, requests: list[Request], configs: list[RunConfig], failures: _Failures) -> None:
        """Asks for the first requests' openings, which their replies must then repeat."""
        if self._has_begun:
            return
        self._has_begun, self._configs = True, configs
        self._is_rough |= any(config.repeatability != "exact" for config in configs)
        self._record("rough" if self._is_rough else "exact")
        if is_sampled := requests[0].decoding.sampling is not None:
            # No sampled reply repeats these, and one that fails is no item's failure.
            requests, failures = list(dict.fromkeys(map(greedy, requests))), {}
        self.reference |= self._ask(requests[:RUN_SAMPLE], OPENING_TOKENS, failures)
        if is_sampled and not self.reference:
            self.reference = self._ask(requests[:_WHOLE_SAMPLE], requests[0].max_tokens, failures)
        self._lacks_openings = not (self.reference or is_sampled)

    def check(self, request: Request, reply: Reply) -> None:
        """Raises `ModelChanged` if other weights wrote this reply."""
        opening = self.reference.get(request)
        is_first_difference = not self._is_rough and opening is not None and Repeat(opening, [reply]).differs
        if is_first_difference or self._server.interruptions != self._interruptions:
            self._confirm(is_exact=not (self._is_rough or is_first_difference))
        if is_first_difference:
            self._is_rough = True
            self._record("rough")
        if self._lacks_openings and len(self.reference) < _WHOLE_SAMPLE and shows_anything(reply):
            self._is_rough, self.reference[request] = True, reply
            self._record("rough")

    def end(self) -> None:
        """Weights can change with no request failing, and then nothing shows which replies are whose."""
        if not self._has_begun:
            return
        try:
            self._confirm(is_exact=not self._is_rough)
        except ModelChanged as change:
            self._record("changed")
            raise RunStopped(
                "The server's weights changed during the run, so its replies may be two models', and they are not "
                "scored. Give the same command again, with a new --name if it has one, to start anew."
            ) from change

    def _record(self, repeatability: Repeatability) -> None:
        for config in self._configs:
            config.repeatability = repeatability

    def _confirm(self, is_exact: bool) -> None:
        self._server.confirm_model()
        # A server's template may put the date into the prompt.
        is_exact &= date.today() == self._day
        if self.reference and shows_other_weights(list(self._repeats(self.reference, is_exact).values()), is_exact):
            raise ModelChanged("it no longer writes the replies that it wrote earlier in the run")
        self._interruptions = self._server.interruptions

    def _repeats(self, first: _Replies, is_exact: bool) -> dict[Request, Repeat]:
        """Each try is in another order, so that a server that batches rounds differently."""
        length, failures = OPENING_TOKENS, _Failures()
        replies = self._ask(list(first), length, failures)
        if not replies:
            shortest = sorted(first, key=lambda one: first[one].generated_tokens or one.max_tokens)[:_WHOLE_SAMPLE]
            length = max(one.max_tokens for one in shortest)
            replies = self._ask(shortest, length, failures)
        if not replies:
            raise RunStopped(
                f"The server would not repeat any earlier reply ({next(iter(failures.values()), 'it sent no text')}), "
                "so nothing shows that it holds the same weights. Every reply is kept, and nothing was scored as "
                "wrong. Fix the cause, then give the same command again."
            )
        again = {request: [replies[request]] for request in first if request in replies}
        repeats = {request: Repeat(first[request], tries, len(request.prefill)) for request, tries in again.items()}
        for _ in range(1, min(max(_FEWEST_TRIES, _REQUESTS_IN_ALL_TRIES // len(again)), _MOST_TRIES)):
            if not shows_other_weights(list(repeats.values()), is_exact):
                break
            for request, reply in self._ask(random.sample(list(again), len(again)), length, failures).items():
                again[request].append(reply)
        return repeats

    def _ask(self, requests: list[Request], tokens: int, failures: _Failures) -> _Replies:
        """Up to this many tokens of each reply. A request that fails is added to `failures`."""
        shortened = {
            replace(one, branch_points=()).with_max_tokens(min(one.max_tokens, len(one.prefill) + tokens)): one
            for one in requests
        }
        replies = {}
        with contextlib.closing(self._runtime.generate(list(shortened))) as events:
            for event in events:
                if isinstance(event, Failed):
                    failures[shortened[event.request]] = event.reason
                elif isinstance(event, Finished):
                    with contextlib.suppress(InvalidReply):
                        reply = validate_reply(event.request, event.reply, self._runtime.info.served_as)
                        if shows_anything(reply):
                            replies[shortened[event.request]] = reply
        return {request: replies[request] for request in requests if request in replies}


def greedy(request: Request) -> Request:
    """Its item's request with no sampling. A server may ignore a seed, so only such a reply shows its weights."""
    return replace(request, item=request.item[:2], decoding=replace(request.decoding, sampling=None), prefill=())


def _sample(stored: _Replies) -> _Replies:
    """The first, the last, and others spread evenly between."""
    requests, third = list(stored), STORED_SAMPLE // 3
    if len(requests) > STORED_SAMPLE:
        middle = requests[third:-third]
        requests[third:-third] = [middle[nth * len(middle) // third] for nth in range(third)]
    return {request: stored[request] for request in requests}
