"""Rows that advance together through their items, for `--time-limit` and `--until-decided`."""

import math
import time
from collections.abc import Callable

from devicemark.core.config import EarlyStop
from devicemark.runner.execute import RESUME, Execution
from devicemark.runner.generate import RepliesMissing
from devicemark.runner.memory import free_memory
from devicemark.runner.open_run import OpenRun
from devicemark.support import machine
from devicemark.support.errors import DevicemarkError, RunStopped

# Under a time limit: the items of the first batch, which shows how fast a model is, and the share of the time left
# that a later batch is planned for. A batch that the limit cuts leaves gaps, and only the items before them count.
_TRIAL_ITEMS, _SHARE_OF_TIME = 3, 0.7
# A model that is loaded for each turn does this many times the items that are needed now.
_TURN_AHEAD = 1.6
# In float32 a model may take twice its size on disk, and it needs as much again for its KV cache.
_MEMORY_FOR_A_BYTE = 4


class Lockstep:
    """Where the models fit in memory together, each keeps its batch while the others have their turn."""

    def __init__(
        self, executions: list[Execution], deadline: float, on_failure: Callable[[Execution, DevicemarkError], None]
    ) -> None:
        """The executions' models are not loaded, unless there is only one."""
        self._executions, self._deadline, self._on_failure = list(executions), deadline, on_failure
        self._all_fit, self._reached = _share_memory(executions), 0

    def advance(self, goal: int) -> bool:
        """Returns whether every row has its first `goal` items, and so False if the time has run out."""
        while self._reached < goal:
            step = min(goal, self._reached + self._affordable())
            for execution in list(self._executions):
                try:
                    self._take_turn(execution, step)
                except DevicemarkError as error:
                    self._executions.remove(execution)
                    failure = RunStopped(f"{error}\n{RESUME}") if isinstance(error, RepliesMissing) else error
                    self._on_failure(execution, failure)
                    unload(execution)
            if not all(run.has(step) for one in self._executions for run in one.unfinished):
                return False
            self._reached = step
        return True

    def stop(self, runs: list[OpenRun], count: int | None, level: float | None) -> None:
        """Finishes these rows: at `count` items for their scores, or with None at all that the time allowed."""
        for execution in self._executions:
            if not (stopping := [run for run in execution.unfinished if run in runs]):
                continue
            execution.pause()
            stops = {
                run: (
                    done,
                    EarlyStop(reason="decided" if count else "time_limit", planned_items=run.n_items, level=level),
                )
                for run in stopping
                if (done := count or run.run.order.prefix(run.writer.replies))
            }
            execution.finish(list(stops), stops)
            if not execution.unfinished:
                unload(execution)

    def seconds_left(self) -> float | None:
        """For the replies that no row has, at each model's rate so far. None if one of those rates is unknown."""
        lacking = {one: count for one in self._executions if (count := sum(run.pending for run in one.runs))}
        if not all(one.generated for one in lacking):
            return None
        return sum(count * one.seconds / one.generated for one, count in lacking.items())

    def _take_turn(self, execution: Execution, goal: int) -> None:
        runs = execution.unfinished
        if all(run.has(goal) for run in runs):
            return
        horizon = min(self._reached + self._affordable(), max(run.n_items for run in runs))
        if not (self._all_fit and execution.job.works_ahead):
            goal = horizon = max(goal, min(horizon, math.ceil(goal * _TURN_AHEAD)))
        execution.advance(goal, max(goal, horizon), self._deadline)
        execution.finish([run for run in runs if not run.pending])
        if not (self._all_fit and execution.unfinished):
            unload(execution)

    def _affordable(self) -> int:
        """The items that every row can still do in time."""
        if self._deadline == math.inf:
            return 2**31
        active = [one for one in self._executions if one.unfinished]
        if not (active and all(one.generated for one in active)):
            return _TRIAL_ITEMS
        seconds = sum(one.seconds / one.generated * run.run.order.samples for one in active for run in one.unfinished)
        return max(1, int(_SHARE_OF_TIME * (self._deadline - time.monotonic()) / seconds))


def unload(execution: Execution) -> None:
    execution.pause()
    if execution.job.backend:
        execution.job.backend.close()
        free_memory()


def _share_memory(executions: list[Execution]) -> bool:
    """Returns whether the models fit together. If so, each gets a part of the KV caches' memory, by its size."""
    backends = [one.job.backend for one in executions if one.job.backend and one.unfinished]
    sizes = {backend: backend.bytes_on_disk() for backend in backends}
    on_gpus = (run.writer.config.runtime.get("device_memory_gb") for one in executions for run in one.unfinished)
    memory = min([machine.available_memory(), *(gigabytes * 2**30 for gigabytes in on_gpus if gigabytes)])
    # A device runs one model at a time.
    on_a_device = any(backend.info.device for backend in backends)
    if len(sizes) > 1 and (on_a_device or _MEMORY_FOR_A_BYTE * sum(sizes.values()) >= memory):
        return False
    for backend, size in sizes.items():
        backend.memory_share = size / sum(sizes.values()) if size else 1
    return True
