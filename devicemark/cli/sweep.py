"""Printing a sweep of thinking budgets."""

import click

from devicemark.analysis.sweep import Sweep, sweep_table
from devicemark.cli.output import print_table
from devicemark.folder.markdown import one_line


def print_sweep(sweep: Sweep) -> None:
    setup = sweep.best.run.setup
    click.secho(f"\n{one_line(f'{setup.model}, {setup.battery_title}, by thinking budget')}\n", bold=True)
    print_table(sweep_table(sweep))
    click.echo(f"\n{sweep.verdict}")
