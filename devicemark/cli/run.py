from typing import Any

import click

from devicemark.cli.compare import print_comparison, print_lineup
from devicemark.cli.options import takes
from devicemark.cli.output import print_run
from devicemark.cli.progress import Progress
from devicemark.options import RunOptions
from devicemark.report.summary import loop_caution, remarks
from devicemark.runner.run import run_battery
from devicemark.runner.several import Outcome, run_each
from devicemark.store.reader import Run
from devicemark.support.errors import DevicemarkError, RunStopped


@click.command("run")
@takes(*RunOptions.groups(), required=["model"], many=["model"])
def command(model: tuple[str, ...], **arguments: Any) -> None:
    """Run a battery on a model, or carry on an unfinished run.

    Several models each get a folder, and are compared with the first. One that fails does not stop the rest.
    """
    options = RunOptions.pick(arguments | {"model": model[0]})
    if len(model) == 1:
        with Progress() as progress:
            runs = run_battery(options, progress)
        _print_one_model(runs)
        return
    outcomes = _run_several(list(model), options)
    _print_several([outcome for outcome in outcomes if not outcome.failure])
    if failed := [outcome for outcome in outcomes if outcome.failure]:
        # While the same command can get further, the exit code says so.
        kind = RunStopped if any(isinstance(one.failure, RunStopped) for one in failed) else DevicemarkError
        causes = "".join(f"\n{one.model}: {one.failure}" for one in failed)
        raise kind(f"{len(failed)} of {len(model)} models failed.{causes}")


def _run_several(models: list[str], options: RunOptions) -> list[Outcome]:
    outcomes, was_interrupted = [], click.get_current_context().obj
    with Progress() as progress:
        for outcome in run_each(models, options, progress):
            progress.__exit__()
            # Ctrl-C inside a library can come out as any error.
            if was_interrupted and was_interrupted():
                raise KeyboardInterrupt
            if outcome.failure:
                progress.say(f"Going on without {outcome.model}: {outcome.failure}")
            outcomes.append(outcome)
    return outcomes


def _print_one_model(runs: list[Run]) -> None:
    from devicemark.cli.sweep import print_sweep
    from devicemark.stats.compare import compare
    from devicemark.stats.sweep import sweeps

    if found := sweeps(runs):
        _print_folders("Folder", runs)
        print_sweep(found[0])
        return
    for run in runs:
        print_run(run)
    if len(runs) == 2:
        print_comparison(compare(*runs))


def _print_several(finished: list[Outcome]) -> None:
    from devicemark.cli.sweep import print_sweep
    from devicemark.stats.lineup import line_up
    from devicemark.stats.sweep import sweeps

    click.echo()
    for outcome in finished:
        _print_folders(outcome.model, outcome.runs)
    # Two copies of one model share a folder.
    runs = list({run.path: run for outcome in finished for run in outcome.runs}.values())
    for sweep in sweeps(runs):
        print_sweep(sweep)
    if len(runs) > 1:
        print_lineup(line_up(runs))
    elif runs:
        print_run(runs[0])


def _print_folders(label: str, runs: list[Run]) -> None:
    for run in runs:
        click.echo(f"{label}: {run.path}")
        for remark in loop_caution(run.rows) + remarks(run):
            if remark.startswith("Warning"):
                click.echo(f"  {remark}")
