"""One battery on several models, one after another. A model that fails does not stop the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from devicemark.options import RunOptions
from devicemark.runner.choice import chat_battery, is_likelihood
from devicemark.runner.run import free_memory, run_battery
from devicemark.store.reader import Run
from devicemark.support.errors import DevicemarkError, RunStopped, first_line
from devicemark.support.reporter import Reporter


@dataclass(frozen=True)
class Outcome:
    # As the user gave it.
    model: str
    runs: list[Run] = field(default_factory=list)
    failure: DevicemarkError | None = None


def run_each(models: list[str], shared: RunOptions, reporter: Reporter) -> Iterator[Outcome]:
    """A fault in what the models share is raised. Those that cannot be opened come first, before any long work."""
    _refuse_bad_list(models, shared)
    try_out = _trial(shared)
    each = {model: replace(shared, model=replace(shared.model, model=model)) for model in models}
    trials = [_outcome(try_out, options) for options in each.values()]
    if trials[0].failure and len({str(trial.failure) for trial in trials}) == 1:
        raise trials[0].failure
    yield from (trial for trial in trials if trial.failure)
    ready = [trial.model for trial in trials if not trial.failure]
    folder = shared.folder
    for number, model in enumerate(ready, 1):
        reporter.say(f"\nModel {number} of {len(ready)}: {model}")
        outcome = _outcome(lambda options: run_battery(options, reporter), replace(each[model], folder=folder))
        folder = replace(folder, taken=folder.taken | {run.path for run in outcome.runs})
        free_memory()
        yield outcome


def _refuse_bad_list(models: list[str], shared: RunOptions) -> None:
    if shared.folder.name:
        raise DevicemarkError("--name names one folder, and each model needs its own. Use --out to keep them together.")
    seen = set()
    for model in models:
        if not model.strip():
            raise DevicemarkError("One --model is empty. Give each a Hub id, a folder or a file.")
        path = Path(model).expanduser()
        if (same := str(path.resolve()) if path.exists() else model) in seen:
            raise DevicemarkError(f"--model {model} is given twice. Give each model once.")
        seen.add(same)


def _trial(shared: RunOptions) -> Callable[[RunOptions], object]:
    """Reads what the models share. What it returns opens a model as its run will, short of loading the weights."""
    if is_likelihood(shared.battery.battery):
        from devicemark.runner.likelihood import open_for_suite, suite_asked_for

        suite_asked_for(shared)
        return open_for_suite
    from devicemark.runner.chat import run_chat

    chat_battery(shared.battery)
    return lambda options: run_chat(options, Reporter(), only_check=True)


def _outcome(work: Callable[[RunOptions], object], options: RunOptions) -> Outcome:
    """A failure is made anew, since its traceback would keep the model in memory."""
    model = options.model.model
    try:
        runs = work(options)
    except DevicemarkError as error:
        failure = (RunStopped if isinstance(error, RunStopped) else DevicemarkError)(str(error))
    except MemoryError:
        failure = RunStopped("Out of memory. Finished work is kept. Free some memory, or use a smaller file or model.")
    except BrokenPipeError:
        raise
    except Exception as error:
        failure = DevicemarkError(f"{type(error).__name__}: {first_line(error)} Run this model alone to see more.")
    else:
        return Outcome(model, runs if isinstance(runs, list) else [])
    return Outcome(model, failure=failure)
