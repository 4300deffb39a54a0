"""Decoding with no batch, as a phone does. A runtime may take several sequences side by side, to use the cores."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

import psutil

from devicemark.core.events import Events, Failed, Finished, Generated
from devicemark.core.options import RuntimeOptions
from devicemark.core.request import TokenRequest
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.machine import allowed_cores, available_memory

_MOST_FAILURES_IN_A_ROW = 3
# Each sequence reads all the weights for each token, so memory's speed soon sets the pace.
_MOST_AT_ONCE = 4
# Given a prompt and a cap, the greedy tokens. It does not stop at an end token.
Continuation = Callable[[list[int], int], Generator[int, None, None]]


class RuntimeFailed(Exception):
    """The runtime gave up on a sequence, which says nothing of the model's answer."""


@dataclass
class _Sequence:
    request: TokenRequest
    tokens: Generator[int, None, None]
    ids: list[int] = field(default_factory=list)


def generate_one_by_one(
    requests: Sequence[TokenRequest], continuation: Continuation, at_once: int
) -> Events[TokenRequest]:
    """Only the runtime's steps are on other threads."""
    waiting, failures = deque(requests), 0
    steps: dict[Future[int], _Sequence] = {}
    with ThreadPoolExecutor(at_once) as pool:
        while waiting or steps:
            while waiting and len(steps) < at_once:
                request = waiting.popleft()
                sequence = _Sequence(request, continuation(request.prompt, request.max_tokens))
                steps[pool.submit(next, sequence.tokens)] = sequence
            for step in wait(steps, return_when=FIRST_COMPLETED).done:
                sequence = steps.pop(step)
                try:
                    sequence.ids.append(step.result())
                except RuntimeFailed as failure:
                    yield Failed(sequence.request, str(failure))
                    failures += 1
                    if failures == _MOST_FAILURES_IN_A_ROW:
                        raise _keeps_failing() from failure
                    continue
                yield Generated(1)
                if sequence.request.is_finished(sequence.ids):
                    failures = 0
                    sequence.tokens.close()
                    yield Finished(sequence.request, sequence.request.reply(sequence.ids))
                else:
                    steps[pool.submit(next, sequence.tokens)] = sequence


def _keeps_failing() -> RunStopped:
    return RunStopped(
        f"The runtime failed {_MOST_FAILURES_IN_A_ROW} times in a row. Every reply so far is kept, and nothing was "
        "scored as wrong. Mend the cause, or pass --batch-size 1 if memory is short, and run it again."
    )


def sequences_at_once(runtime: RuntimeOptions, bytes_each: int) -> int:
    room = available_memory() // bytes_each
    return runtime.batch_size or max(1, min(thread_count(), _MOST_AT_ONCE, room))


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else 0) or min(psutil.cpu_count(logical=False) or 1, allowed_cores())


def damaged_export() -> DevicemarkError:
    return DevicemarkError(
        "The model gave NaN or infinite logits, so nothing was scored from them. "
        "Export it again from whole weights, in float32 if it is in float16."
    )
