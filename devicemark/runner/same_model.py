"""Evidence that a server still holds the weights that wrote some replies: it is asked for their openings again."""

import contextlib
import random
from collections.abc import Callable
from dataclasses import replace
from datetime import date

from devicemark.records import Repeatability, Reply, Setup
from devicemark.runner.repeats import Repeat, shows_anything, shows_other_weights
from devicemark.runtimes.speakers.reply_check import ModelChanged, NotAReply, check_reply
from devicemark.runtimes.speakers.seam import Listener, Request, Said, Server, Speaker
from devicemark.support.errors import RunStopped

Replies = dict[Request, Reply]
OnFailure = Callable[[Request, str], None]
OPENING_TOKENS = 40
# How many are asked again: of a folder's replies, of those in a run under way, and whole where openings show nothing.
STORED_SAMPLE, RUN_SAMPLE, _WHOLE_SAMPLE = 24, 12, 4
# Before other weights are believed in, the sample is asked this often. A small one needs more tries.
_FEWEST_TRIES, _MOST_TRIES, _REQUESTS_IN_ALL_TRIES = 4, 12, 96


class SameModel:
    """For one position of the thinking switch, and the folders that are filled together."""

    def __init__(self, speaker: Speaker, server: Server, thinking: bool) -> None:
        self._speaker, self._server, self._thinking = speaker, server, thinking
        # What the server wrote before any of this attempt's replies was kept.
        self._reference: Replies = {}
        self._setups: list[Setup] = []
        self._has_begun = self._is_rough = self._lacks_openings = False
        self._interruptions, self._day = server.interruptions, date.today()

    def wrote(self, stored: Replies, repeatability: Repeatability | None) -> bool:
        """`stored` is in the order of writing."""
        if repeatability == "changed":
            return False
        repeats = self._repeats(_sample(stored), is_exact := repeatability == "exact")
        if shows_other_weights(list(repeats.values()), is_exact):
            return False
        self._is_rough |= not is_exact or any(one.differs for one in repeats.values())
        self._reference = self._reference or {
            request: one.again[0] for request, one in list(repeats.items())[:RUN_SAMPLE]
        }
        return True

    def begin(self, requests: list[Request], setups: list[Setup], on_failure: OnFailure) -> None:
        """The run asks these items next, so their replies show whether the server repeats itself exactly."""
        if self._has_begun:
            return
        self._has_begun, self._setups = True, setups
        self._is_rough |= any(setup.repeatability != "exact" for setup in setups)
        self._record("rough" if self._is_rough else "exact")
        self._reference |= self._ask(requests[:RUN_SAMPLE], OPENING_TOKENS, on_failure)
        self._lacks_openings = not self._reference

    def before_keeping(self, request: Request, reply: Reply) -> None:
        opening = self._reference.get(request)
        is_first_difference = not self._is_rough and opening is not None and Repeat(opening, [reply]).differs
        if is_first_difference or self._server.interruptions != self._interruptions:
            self._confirm(is_exact=not (self._is_rough or is_first_difference))
        if is_first_difference:
            self._is_rough = True
            self._record("rough")
        if self._lacks_openings and len(self._reference) < _WHOLE_SAMPLE and shows_anything(reply):
            self._is_rough, self._reference[request] = True, reply
            self._record("rough")

    def end(self) -> None:
        """Weights can change with no request failing, and then nothing says which replies are whose."""
        try:
            self._confirm(is_exact=not self._is_rough)
        except ModelChanged as change:
            self._record("changed")
            raise RunStopped(
                "The server's weights changed during the run, so its replies may be two models', and they are not "
                "scored. Give the same command again, with a new --name if it has one, to start anew."
            ) from change

    def _record(self, repeatability: Repeatability) -> None:
        for setup in self._setups:
            setup.repeatability = repeatability

    def _confirm(self, is_exact: bool) -> None:
        self._server.confirm_model()
        # A server's template may put the date into the prompt.
        is_exact &= date.today() == self._day
        if self._reference and shows_other_weights(list(self._repeats(self._reference, is_exact).values()), is_exact):
            raise ModelChanged("it no longer writes the replies that it wrote earlier in the run")
        self._interruptions = self._server.interruptions

    def _repeats(self, first: Replies, is_exact: bool) -> dict[Request, Repeat]:
        """Each try is in another order, so that a batching server rounds otherwise."""
        failures: dict[Request, str] = {}
        asked, length = list(first), OPENING_TOKENS
        replies = self._ask(asked, length, failures.__setitem__)
        if not replies:
            asked = sorted(first, key=lambda one: first[one].generated_tokens or one.cap)[:_WHOLE_SAMPLE]
            replies = self._ask(asked, length := max(one.cap for one in asked), failures.__setitem__)
        if not replies:
            raise RunStopped(
                f"The server would not repeat any earlier reply ({next(iter(failures.values()), 'it sent no text')}), "
                "so nothing shows that it holds the same weights. Every reply is kept, and nothing was scored as "
                "wrong. Mend the cause, then give the same command again."
            )
        again = {request: [replies[request]] for request in first if request in replies}
        repeats = {request: Repeat(first[request], tries, len(request.begun)) for request, tries in again.items()}
        for _ in range(1, min(max(_FEWEST_TRIES, _REQUESTS_IN_ALL_TRIES // len(again)), _MOST_TRIES)):
            if not shows_other_weights(list(repeats.values()), is_exact):
                break
            shuffled = random.sample(list(again), len(again))
            for request, reply in self._ask(shuffled, length, failures.__setitem__).items():
                again[request].append(reply)
        return repeats

    def _ask(self, requests: list[Request], tokens: int, on_failure: OnFailure) -> Replies:
        shortened = {replace(one, cap=min(one.cap, len(one.begun) + tokens), branches_at=()): one for one in requests}
        replies: Replies = {}

        def on_reply(request: Request, said: Said) -> None:
            with contextlib.suppress(NotAReply):
                if shows_anything(reply := check_reply(request, said, self._speaker.identity.served_as)):
                    replies[shortened[request]] = reply

        listener = Listener(on_reply, lambda request, why: on_failure(shortened[request], why), lambda count: None)
        self._speaker.answer(list(shortened), self._thinking, listener)
        return {request: replies[request] for request in requests if request in replies}


def _sample(stored: Replies) -> Replies:
    """The first, the last, and others spread evenly between."""
    requests, third = list(stored), STORED_SAMPLE // 3
    if len(requests) > STORED_SAMPLE:
        middle = requests[third:-third]
        requests[third:-third] = [middle[nth * len(middle) // third] for nth in range(third)]
    return {request: stored[request] for request in requests}
