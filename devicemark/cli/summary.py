"""What `run` and `score` print at their end."""

import click

from devicemark.cli.output import print_blocks
from devicemark.core.wording import sentence
from devicemark.report.decision import decision_report
from devicemark.report.items import group_table
from devicemark.report.markdown import one_line
from devicemark.report.several_runs import compare_report, plan_report, sweep_report, table_report
from devicemark.report.summary import run_report
from devicemark.runner.race import Decision
from devicemark.stats.compare import compare_runs
from devicemark.stats.sweep import sweeps
from devicemark.store.folder import RunFolder
from devicemark.support.errors import counted
from devicemark.support.shell import pasteable

# A longer table of groups is left to `show`.
_MOST_GROUPS = 12


def print_run(run: RunFolder) -> None:
    groups = group_table(run) if run.has_own_battery else []
    heading, scores, *rest = run_report(run)
    print_blocks([heading, scores, groups if len(groups) <= _MOST_GROUPS + 1 else [], *rest])
    _print_reuse([run])
    click.echo(f"Folder: {run.path}")
    if not all(result.correct for result in run.results):
        click.echo(f"Failed items: {pasteable(['devicemark', 'show', run.path.as_posix()])}")
    click.echo(f"Check it: {pasteable(['python', (run.path / 'recompute.py').as_posix()])}")


def _print_reuse(runs: list[RunFolder]) -> None:
    if reused := sum(run.config.reused_items for run in runs):
        click.echo(f"Reused from other runs: {counted(reused, 'reply', 'replies')}.")


def print_race(decision: Decision, runs: list[RunFolder]) -> None:
    _print_folders({"Folder": runs})
    print_blocks(decision_report(decision, runs))


def print_plan(runs_by_model: dict[str, list[RunFolder]]) -> None:
    if runs_by_model:
        _print_folders(runs_by_model)
        print_blocks(plan_report(runs_by_model))


def print_one_model(runs: list[RunFolder]) -> None:
    if found := sweeps(runs):
        _print_folders({"Folder": runs})
        print_blocks(sweep_report(found[0]))
        return
    for run in runs:
        print_run(run)
    if len(runs) == 2:
        print_blocks(compare_report(compare_runs(runs)))


def print_several_models(runs_by_model: dict[str, list[RunFolder]]) -> None:
    _print_folders(runs_by_model)
    # Two copies of one model share a folder.
    runs = list({run.path: run for runs in runs_by_model.values() for run in runs}.values())
    for sweep in sweeps(runs):
        print_blocks(sweep_report(sweep))
    if len(runs) > 1:
        print_blocks(table_report(compare_runs(runs)))
    elif runs:
        print_run(runs[0])


def _print_folders(by_label: dict[str, list[RunFolder]]) -> None:
    click.echo()
    for label, run in ((label, run) for label, runs in by_label.items() for run in runs):
        click.echo(f"{label}: {run.path}")
        for notice in run.config.notices:
            if notice.is_warning:
                click.echo(f"  {one_line(sentence(notice))}")
    _print_reuse([run for runs in by_label.values() for run in runs])
    click.echo("To read a run's failed items: devicemark show FOLDER")
