"""Printing a sweep of thinking budgets."""

import click

from devicemark.analysis.sweep import Sweep, sweep_table
from devicemark.cli.output import print_table
from devicemark.folder.markdown import one_line
from devicemark.folder.summary import composite_caution


def print_sweep(sweep: Sweep) -> None:
    setup = sweep.best.run.setup
    click.secho(f"\n{one_line(f'{setup.model}, {setup.battery_title}, by thinking budget')}\n", bold=True)
    print_table(sweep_table(sweep))
    click.echo("\n".join(["", *composite_caution(sweep.best.run), sweep.verdict]))
