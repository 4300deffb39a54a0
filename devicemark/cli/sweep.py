"""Printing a sweep of thinking budgets."""

import click

from devicemark.cli.output import print_table
from devicemark.report.markdown import one_line
from devicemark.stats.sweep import Sweep, sweep_table


def print_sweep(sweep: Sweep) -> None:
    setup = sweep.best.run.config
    click.secho(f"\n{one_line(f'{setup.model}, {setup.battery_title}, by thinking budget')}\n", bold=True)
    print_table(sweep_table(sweep))
    click.echo(f"\n{sweep.verdict}")
