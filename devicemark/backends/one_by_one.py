"""Decoding one sequence at a time, as a phone does, for the runtimes that hand over a token a step."""

import os
from collections.abc import Callable, Generator
from contextlib import closing

import psutil

from devicemark.engine.job import Job
from devicemark.options import RuntimeOptions
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.machine import allowed_cores

_MOST_FAILURES_IN_A_ROW = 3
# Given a prompt and a cap, the greedy tokens. It does not stop at an end token.
Continuation = Callable[[list[int], int], Generator[int, None, None]]


class RuntimeFailed(Exception):
    """The runtime gave up on a sequence, which says nothing of the model's answer."""


def generate_one_by_one(job: Job, continuation: Continuation) -> None:
    failures = 0
    for index in range(len(job.prompts)):
        try:
            ids = _reply(job, index, continuation)
        except RuntimeFailed as failure:
            job.on_failure(index, str(failure))
            failures += 1
            if failures == _MOST_FAILURES_IN_A_ROW:
                raise RunStopped(
                    f"The runtime failed {failures} times in a row. Every reply so far is kept, and nothing was "
                    "scored as wrong. Mend the cause, then give the same command again."
                ) from failure
        else:
            failures = 0
            job.finish(index, ids)


def _reply(job: Job, index: int, continuation: Continuation) -> list[int]:
    ids: list[int] = []
    with closing(continuation(job.prompts[index], job.cap(index))) as tokens:
        while not ids or not job.ends(ids, index):
            ids.append(next(tokens))
            job.on_tokens(1)
    return ids


def refuse_tuning(runtime: RuntimeOptions, where: str) -> None:
    """The export has settled all of these."""
    runtime.refuse(where, "dtype", "device", "plain", "cache_gb")
    if runtime.batch_size != 1:
        runtime.refuse(f"{where}, which runs one sequence at a time", "batch_size")


def thread_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else 0) or min(psutil.cpu_count(logical=False) or 1, allowed_cores())


def damaged_export() -> DevicemarkError:
    return DevicemarkError(
        "The model gave NaN or infinite logits, so nothing was scored from them. "
        "Export it again from whole weights, in float32 if it is in float16."
    )
