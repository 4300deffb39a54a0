from typing import Any

import click

from devicemark.cli.options import takes
from devicemark.cli.output import print_blocks, print_run
from devicemark.cli.progress import Progress
from devicemark.core.spec import RunSpec
from devicemark.core.wording import sentence
from devicemark.report.markdown import one_line
from devicemark.runner.run import Outcome, run_one, run_several
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, RunStopped


@click.command("run")
@takes(*RunSpec.groups(), required=["model"], many=["model"])
def command(model: tuple[str, ...], **arguments: Any) -> None:
    """Run a battery on a model, or carry on an unfinished run.

    Several models each get a folder, and are compared with the first. One that fails does not stop the rest.
    """
    specs = [RunSpec.from_json(arguments | {"model": one}) for one in model]
    if len(model) == 1:
        with Progress() as progress:
            runs = run_one(specs[0], progress)
        _print_one_model(runs)
        return
    outcomes = _run_several(specs)
    _print_several([outcome for outcome in outcomes if not outcome.failure])
    if failed := [outcome for outcome in outcomes if outcome.failure]:
        # While the same command can get further, the exit code says so.
        kind = RunStopped if any(isinstance(one.failure, RunStopped) for one in failed) else DevicemarkError
        causes = "".join(f"\n{one.model}: {one.failure}" for one in failed)
        raise kind(f"{len(failed)} of {len(model)} models failed.{causes}")


def _run_several(specs: list[RunSpec]) -> list[Outcome]:
    outcomes, was_interrupted = [], click.get_current_context().obj
    with Progress() as progress:
        for outcome in run_several(specs, progress):
            progress.__exit__()
            # Ctrl-C inside a library can come out as any error.
            if was_interrupted and was_interrupted():
                raise KeyboardInterrupt
            if outcome.failure:
                progress.say(f"Going on without {outcome.model}: {outcome.failure}")
            outcomes.append(outcome)
    return outcomes


def _print_one_model(runs: list[RunFolder]) -> None:
    from devicemark.report.several_runs import compare_report, sweep_report
    from devicemark.stats.compare import compare_runs
    from devicemark.stats.sweep import sweeps

    if found := sweeps(runs):
        _print_folders("Folder", runs)
        print_blocks(sweep_report(found[0]))
        return
    for run in runs:
        print_run(run)
    if len(runs) == 2:
        print_blocks(compare_report(compare_runs(runs)))


def _print_several(finished: list[Outcome]) -> None:
    from devicemark.report.several_runs import sweep_report, table_report
    from devicemark.stats.compare import compare_runs
    from devicemark.stats.sweep import sweeps

    click.echo()
    for outcome in finished:
        _print_folders(outcome.model, outcome.runs)
    # Two copies of one model share a folder.
    runs = list({run.path: run for outcome in finished for run in outcome.runs}.values())
    for sweep in sweeps(runs):
        print_blocks(sweep_report(sweep))
    if len(runs) > 1:
        print_blocks(table_report(compare_runs(runs)))
    elif runs:
        print_run(runs[0])


def _print_folders(label: str, runs: list[RunFolder]) -> None:
    for run in runs:
        click.echo(f"{label}: {run.path}")
        for notice in run.config.notices:
            if notice.is_warning:
                click.echo(f"  {one_line(sentence(notice))}")
