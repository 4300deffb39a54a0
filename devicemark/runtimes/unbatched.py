"""Decoding with no batch, as a phone does. A runtime may take several sequences in parallel, to use the cores."""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import psutil

from devicemark.core.events import Events, Failed, Finished, Generated
from devicemark.core.request import TokenRequest
from devicemark.runtimes.local import LocalBackend
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.machine import allowed_cores

_MOST_FAILURES_IN_A_ROW = 3
Tokens = Generator[int, None, None]


class RuntimeFailed(Exception):
    """The runtime gave up on a sequence, which says nothing of the model's answer."""


class UnbatchedBackend(LocalBackend):
    context_is_exported = True
    sequences_at_once = 1

    @abstractmethod
    def greedy_tokens(self, prompt: list[int], cap: int) -> Tokens:
        """It does not stop at an end token. Each step runs on a worker thread."""

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        self.load()
        waiting, failures = deque(requests), 0
        steps: dict[Future[int], tuple[TokenRequest, Tokens, list[int]]] = {}
        with ThreadPoolExecutor(self.sequences_at_once) as pool:
            while waiting or steps:
                while waiting and len(steps) < self.sequences_at_once:
                    request = waiting.popleft()
                    tokens = self.greedy_tokens(request.prompt, request.max_tokens)
                    steps[pool.submit(next, tokens)] = request, tokens, []
                for step in wait(steps, return_when=FIRST_COMPLETED).done:
                    request, tokens, ids = steps.pop(step)
                    try:
                        ids.append(step.result())
                    except RuntimeFailed as failure:
                        yield Failed(request, str(failure))
                        failures += 1
                        if failures == _MOST_FAILURES_IN_A_ROW:
                            raise _keeps_failing() from failure
                        continue
                    yield Generated(1)
                    if request.is_finished(ids):
                        failures = 0
                        tokens.close()
                        yield Finished(request, request.reply(ids))
                    else:
                        steps[pool.submit(next, tokens)] = request, tokens, ids


def _keeps_failing() -> RunStopped:
    return RunStopped(
        f"The runtime failed {_MOST_FAILURES_IN_A_ROW} times in a row. Every reply so far is kept, and nothing was "
        "scored as wrong. Fix the cause, or pass --batch-size 1 if memory is short, and run it again."
    )


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else 0) or min(psutil.cpu_count(logical=False) or 1, allowed_cores())


def damaged_export() -> DevicemarkError:
    return DevicemarkError(
        "The model gave NaN or infinite logits, so nothing was scored from them. "
        "Export it again from whole weights, in float32 if it is in float16."
    )
