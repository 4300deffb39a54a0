"""`devicemark run`: plan each spec, and execute its jobs, one model after another or all in step."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from devicemark.core.config import RunIdentity
from devicemark.core.spec import RunSpec
from devicemark.runner.command import public_row_name
from devicemark.runner.execute import Execution, check_folders, execute_all, showing_progress
from devicemark.runner.lockstep import Lockstep, unload
from devicemark.runner.memory import free_memory
from devicemark.runner.plan import Planner
from devicemark.runner.race import Decision, plan_race, race
from devicemark.runtimes.base import public_name
from devicemark.runtimes.model_files import ModelFiles
from devicemark.stats.sequential import look_sizes
from devicemark.store.folder import RunFolder
from devicemark.store.status import record_plan
from devicemark.support.errors import DevicemarkError, RunStopped, counted, first_line, some
from devicemark.support.reporter import Reporter


@dataclass(eq=False)
class Outcome:
    """What became of one spec."""

    spec: RunSpec
    runs: list[RunFolder] = field(default_factory=list)
    failure: DevicemarkError | None = None


class Runner:
    """The specs of one command, which share their stop options. Of several, one that fails does not stop the rest."""

    def __init__(self, specs: list[RunSpec], reporter: Reporter, plan: str | None = None) -> None:
        """`plan` is the name of the file that they came from."""
        self._plan = plan
        self.outcomes, self._stop, self._reporter = list(map(Outcome, specs)), specs[0].stop, reporter
        self._deadline = time.monotonic() + (self._stop.seconds or math.inf)
        self.decision: Decision | None = None

    def run(self, in_memory: ModelFiles | None = None) -> None:
        """A lone spec raises its failure, and so does any in a race, which cannot be decided without it."""
        with Planner(self._reporter, in_memory) as planner:
            if len(self.outcomes) > 1 or self._plan:
                self._check(planner)
            ready = [outcome for outcome in self.outcomes if not outcome.failure]
            if self._stop.given():
                self._run_in_step(planner, ready)
            else:
                self._run_in_turn(planner, ready)

    def _check(self, planner: Planner) -> None:
        """All are checked before any runs."""
        identities: dict[tuple[Path, str | None], RunIdentity] = {}
        planned: dict[str, list[str]] = {}
        for outcome in self.outcomes:
            targets = []
            with self._recording(outcome, tell=False), planner.plan(outcome.spec, Reporter()) as jobs:
                targets = [run.target for job in jobs for run in job.runs]
            names = [target.path.name for target in targets] or [public_name(outcome.spec.model.model)]
            planned.setdefault(outcome.spec.folder.out, []).extend(names)
            for target in targets:
                first = identities.setdefault((target.path, target.identity.model_sha256), target.identity)
                if differences := target.identity.differences(first):
                    raise DevicemarkError(
                        f"Two runs would share the folder {target.path} ({differences[0]}). Give one its own `name`."
                    )
        failures = [outcome.failure for outcome in self.outcomes]
        if failures[0] and len(set(map(str, failures))) == 1:
            raise failures[0]
        for out, names in planned.items() if self._plan else ():
            record_plan(Path(out), str(self._plan), names)
        for outcome in self.outcomes:
            if outcome.failure:
                self._reporter.failed(outcome.spec.model.model, outcome.failure)

    def _run_in_turn(self, planner: Planner, outcomes: list[Outcome]) -> None:
        for number, outcome in enumerate(outcomes, 1):
            if len(self.outcomes) > 1:
                self._reporter.say(f"\nModel {number} of {len(outcomes)}: {outcome.spec.model.model}")
            with self._recording(outcome):
                outcome.runs = self._run_alone(planner, outcome.spec)
            planner.taken.update(run.path for run in outcome.runs)
            if len(self.outcomes) > 1:
                free_memory()

    def _run_alone(self, planner: Planner, spec: RunSpec) -> list[RunFolder]:
        with planner.plan(spec, self._reporter) as jobs:
            return execute_all(jobs, self._reporter)

    def _run_in_step(self, planner: Planner, outcomes: list[Outcome]) -> None:
        with ExitStack() as stack:
            jobs, executions = {}, dict[Execution, Outcome]()
            for outcome in outcomes:
                with self._recording(outcome):
                    [jobs[outcome]] = stack.enter_context(planner.plan(outcome.spec, self._reporter))
                    planner.taken.update(run.target.path for run in jobs[outcome].runs)
            if self._stop.until_decided:
                plan_race([run for job in jobs.values() for run in job.runs])
                check_folders(list(jobs.values()), self._reporter)
            for outcome, job in jobs.items():
                with self._recording(outcome):
                    executions[execution := stack.enter_context(Execution(job, self._reporter))] = outcome
                    if len(jobs) > 1:
                        unload(execution)
            self._advance(executions)
            for execution, outcome in executions.items():
                outcome.runs = execution.folders
                if not outcome.failure and (empty := [run.writer.path.name for run in execution.unfinished]):
                    with self._recording(outcome):
                        raise RunStopped(
                            f"The time ran out before the first item of {some(empty)} was done. Every finished reply "
                            "is kept: give the command again, with a longer --time-limit."
                        )

    def _advance(self, executions: dict[Execution, Outcome]) -> None:
        def on_failure(execution: Execution, error: DevicemarkError) -> None:
            with self._recording(executions[execution]):
                raise error

        rows = [run for execution in executions for run in execution.runs]
        if not rows:
            return
        lockstep = Lockstep(list(executions), self._deadline, on_failure)
        title = rows[0].writer.path.name if len(rows) == 1 else f"{counted(len(rows), 'row')} in step"
        with showing_progress(title, list(executions), self._reporter):
            if self._stop.until_decided:
                self.decision = race(rows, lockstep, self._stop.margin and self._stop.margin / 100, self._reporter)
            else:
                all(map(lockstep.advance, look_sizes(max(row.n_items for row in rows), 1)))
                lockstep.stop(rows, None, None)

    @contextmanager
    def _recording(self, outcome: Outcome, tell: bool = True) -> Iterator[None]:
        """The failure is a new exception, since the original's traceback would keep the model in memory."""
        try:
            yield
        except Exception as error:
            if len(self.outcomes) == 1 or self._stop.until_decided or isinstance(error, BrokenPipeError):
                raise
            outcome.failure = _as_failure(error)
            if tell:
                self._reporter.failed(outcome.spec.model.model, outcome.failure)


def _as_failure(error: Exception) -> DevicemarkError:
    if isinstance(error, DevicemarkError):
        return (RunStopped if isinstance(error, RunStopped) else DevicemarkError)(str(error))
    if isinstance(error, MemoryError):
        return RunStopped("Out of memory. Finished work is kept. Free some memory, or use a smaller file or model.")
    return DevicemarkError(f"{type(error).__name__}: {first_line(error)} Run this model alone to see more.")


def run_one(spec: RunSpec, reporter: Reporter, in_memory: ModelFiles | None = None) -> list[RunFolder]:
    (runner := Runner([spec], reporter)).run(in_memory)
    return runner.outcomes[0].runs


def run_in_memory(model: object, tokenizer: object, spec: RunSpec, reporter: Reporter) -> list[RunFolder]:
    from devicemark.runtimes.in_memory import ModelInMemory, isolated_torch_state

    where = "to a model in memory"
    spec.model.refuse(where)
    spec.server.refuse(where)
    if spec.runtime.backend != "transformers":
        spec.runtime.refuse(where, "backend")
    with isolated_torch_state():
        files = ModelInMemory(model, tokenizer, spec.folder.name and public_row_name(spec.folder.name))
        try:
            return run_one(spec.with_options(model=files.name, backend="transformers"), reporter, files)
        finally:
            free_memory()


def check_distinct(specs: list[RunSpec]) -> None:
    """For the several models of one command line."""
    if specs[0].folder.name:
        raise DevicemarkError("--name names one folder, and each model needs its own. Use --out to keep them together.")
    seen = set()
    for model in (spec.model.model for spec in specs):
        if not model.strip():
            raise DevicemarkError("One --model is empty. Give each a Hub id, a folder or a file.")
        path = Path(model).expanduser()
        if (same := str(path.resolve()) if path.exists() else model) in seen:
            raise DevicemarkError(f"--model {model} is given twice. Give each model once.")
        seen.add(same)
