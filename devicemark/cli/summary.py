"""What `run` and `score` print at their end."""

import click

from devicemark.cli.output import print_blocks
from devicemark.core.wording import sentence
from devicemark.report.markdown import one_line
from devicemark.report.several_runs import compare_report, sweep_report, table_report
from devicemark.report.summary import run_report
from devicemark.stats.compare import compare_runs
from devicemark.stats.sweep import sweeps
from devicemark.store.folder import RunFolder
from devicemark.support.shell import pasteable


def print_run(run: RunFolder) -> None:
    print_blocks(run_report(run))
    click.echo(f"Folder: {run.path}\nCheck it: {pasteable(['python', (run.path / 'recompute.py').as_posix()])}")


def print_one_model(runs: list[RunFolder]) -> None:
    if found := sweeps(runs):
        _print_folders("Folder", runs)
        print_blocks(sweep_report(found[0]))
        return
    for run in runs:
        print_run(run)
    if len(runs) == 2:
        print_blocks(compare_report(compare_runs(runs)))


def print_several_models(runs_by_model: dict[str, list[RunFolder]]) -> None:
    click.echo()
    for model, runs in runs_by_model.items():
        _print_folders(model, runs)
    # Two copies of one model share a folder.
    runs = list({run.path: run for runs in runs_by_model.values() for run in runs}.values())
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
