from typing import Any

import click

from devicemark.cli.compare import print_comparison
from devicemark.cli.options import takes
from devicemark.cli.output import print_run
from devicemark.cli.progress import Progress
from devicemark.folder.reader import Run
from devicemark.options import RunOptions
from devicemark.pipeline.run import run_battery
from devicemark.pipeline.several import Outcome, run_each
from devicemark.support.errors import DevicemarkError, RunStopped


@click.command("run")
@takes(*RunOptions.groups(), required=["model"], many=["model"])
def command(model: tuple[str, ...], **arguments: Any) -> None:
    """Run a battery on a model, or carry on an unfinished run.

    Several models each get a folder, and are compared with the first. One that fails does not stop the rest.
    """
    options = RunOptions.pick(arguments | {"model": model[0]})
    if len(model) > 1:
        _run_several(list(model), options)
        return
    with Progress() as progress:
        runs = run_battery(options, progress)
    for run in runs:
        print_run(run)
    _print_together(runs)


def _run_several(models: list[str], options: RunOptions) -> None:
    outcomes: list[Outcome] = []
    was_interrupted = click.get_current_context().obj
    with Progress() as progress:
        for outcome in run_each(models, options, progress):
            progress.__exit__()
            # Ctrl-C inside a library can come out as any error.
            if was_interrupted and was_interrupted():
                raise KeyboardInterrupt
            if outcome.failure:
                progress.say(f"Going on without {outcome.model}: {outcome.failure}")
            for run in outcome.runs:
                print_run(run)
            outcomes.append(outcome)
    click.echo("".join(f"\n{outcome.model}: {run.path}" for outcome in outcomes for run in outcome.runs))
    # Two copies of one model share a folder.
    _print_together(list({run.path: run for outcome in outcomes for run in outcome.runs}.values()))
    if failed := [outcome for outcome in outcomes if outcome.failure]:
        # While the same command can get further, the exit code says so.
        kind = RunStopped if any(isinstance(one.failure, RunStopped) for one in failed) else DevicemarkError
        causes = "".join(f"\n{one.model}: {one.failure}" for one in failed)
        raise kind(f"{len(failed)} of {len(models)} models failed.{causes}")


def _print_together(runs: list[Run]) -> None:
    if len(runs) == 2:
        from devicemark.analysis.compare import compare

        print_comparison(compare(*runs))
