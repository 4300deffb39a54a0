"""`devicemark run`: plan each spec, and execute its jobs."""

import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from devicemark.core.spec import RunSpec
from devicemark.runner.command import public_row_name
from devicemark.runner.execute import execute_all
from devicemark.runner.plan import Planner
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, RunStopped, first_line
from devicemark.support.reporter import Reporter


@dataclass(frozen=True)
class Outcome:
    """What became of one spec among several."""

    # As the user gave it.
    model: str
    runs: list[RunFolder]
    failure: DevicemarkError | None = None


def run_one(spec: RunSpec, reporter: Reporter) -> list[RunFolder]:
    with Planner(reporter) as planner:
        return _run(planner, spec, reporter)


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
            with Planner(reporter, files) as planner:
                return _run(planner, spec.with_options(model=files.name, backend="transformers"), reporter)
        finally:
            _free_memory()


def run_several(specs: list[RunSpec], reporter: Reporter) -> Iterator[Outcome]:
    """All are checked before any runs. One that fails does not stop the rest, unless all fail alike."""
    _check_distinct(specs)
    with Planner(reporter) as planner:

        def check(spec: RunSpec) -> list[RunFolder]:
            with planner.plan(spec, Reporter()):
                return []

        checked = [_outcome(check, spec) for spec in specs]
        if checked[0].failure and len({str(one.failure) for one in checked}) == 1:
            raise checked[0].failure
        yield from (one for one in checked if one.failure)
        ready = [spec for spec, one in zip(specs, checked, strict=True) if not one.failure]
        for number, spec in enumerate(ready, 1):
            reporter.say(f"\nModel {number} of {len(ready)}: {spec.model.model}")
            outcome = _outcome(lambda spec: _run(planner, spec, reporter), spec)
            planner.taken.update(run.path for run in outcome.runs)
            _free_memory()
            yield outcome


def _run(planner: Planner, spec: RunSpec, reporter: Reporter) -> list[RunFolder]:
    with planner.plan(spec, reporter) as jobs:
        return execute_all(jobs, reporter)


def _check_distinct(specs: list[RunSpec]) -> None:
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


def _outcome(work: Callable[[RunSpec], list[RunFolder]], spec: RunSpec) -> Outcome:
    """The failure is a new exception, since the original's traceback would keep the model in memory."""
    try:
        return Outcome(spec.model.model, work(spec))
    except DevicemarkError as error:
        failure = (RunStopped if isinstance(error, RunStopped) else DevicemarkError)(str(error))
    except MemoryError:
        failure = RunStopped("Out of memory. Finished work is kept. Free some memory, or use a smaller file or model.")
    except BrokenPipeError:
        raise
    except Exception as error:
        failure = DevicemarkError(f"{type(error).__name__}: {first_line(error)} Run this model alone to see more.")
    return Outcome(spec.model.model, [], failure)


def _free_memory() -> None:
    """A model's parts refer to one another, so only the garbage collector frees it."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        from devicemark.engine.memory import return_freed_memory

        return_freed_memory(torch.device("cpu"))
        if torch.accelerator.is_available():
            torch.accelerator.empty_cache()
