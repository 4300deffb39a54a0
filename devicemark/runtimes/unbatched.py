"""A decoding loop for runtimes that cannot batch. Several sequences may run in parallel, to use all the cores."""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import psutil

from devicemark.core.events import Events, Failed, Finished, Generated
from devicemark.core.request import TokenRequest
from devicemark.core.sampling import SETTINGS
from devicemark.runtimes.local import LocalBackend
from devicemark.support.errors import DevicemarkError, RunStopped, not_finite
from devicemark.support.machine import allowed_cores

_MAX_FAILURES_IN_A_ROW = 3
_KEEPS_FAILING = (
    f"The runtime failed {_MAX_FAILURES_IN_A_ROW} times in a row. Every reply so far is kept, and nothing was "
    "scored as wrong. Fix the cause, or pass --batch-size 1 if memory is short, and run it again."
)
Tokens = Generator[int, None, None]


class RuntimeFailed(Exception):
    """The runtime gave up on a sequence, which says nothing of the model's answer."""


class UnbatchedBackend(LocalBackend):
    context_is_exported = True
    sampling_settings = SETTINGS
    sequences_at_once = 1

    @abstractmethod
    def next_tokens(self, request: TokenRequest, slot: int) -> Tokens:
        """It does not stop at an end token. Each step runs on a thread. Parallel sequences have different slots."""

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        self.load()
        waiting, failures, free_slots = deque(requests), 0, list(reversed(range(self.sequences_at_once)))
        steps: dict[Future[int], tuple[TokenRequest, int, Tokens, list[int]]] = {}
        with ThreadPoolExecutor(self.sequences_at_once) as pool:
            while waiting or steps:
                while waiting and free_slots:
                    request, slot = waiting.popleft(), free_slots.pop()
                    tokens = self.next_tokens(request, slot)
                    steps[pool.submit(next, tokens)] = request, slot, tokens, []
                for step in wait(steps, return_when=FIRST_COMPLETED).done:
                    request, slot, tokens, ids = steps.pop(step)
                    try:
                        ids.append(step.result())
                    except RuntimeFailed as failure:
                        yield Failed(request, str(failure))
                        if (failures := failures + 1) == _MAX_FAILURES_IN_A_ROW:
                            raise RunStopped(_KEEPS_FAILING) from failure
                    else:
                        yield Generated(1)
                        if not request.is_finished(ids):
                            steps[pool.submit(next, tokens)] = request, slot, tokens, ids
                            continue
                        failures = 0
                        tokens.close()
                        yield Finished(request, request.reply(ids))
                    free_slots.append(slot)


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else 0) or min(psutil.cpu_count(logical=False) or 1, allowed_cores())


def damaged_export() -> DevicemarkError:
    return not_finite("Export it again from undamaged weights, in float32 if it is in float16.")
