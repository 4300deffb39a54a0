from dataclasses import asdict

import click

from devicemark.cli import options
from devicemark.cli.output import print_json, print_table
from devicemark.report import comparison_tables as tables
from devicemark.report.markdown import one_line
from devicemark.stats.comparison import Comparison, Gate, Lineup, LineupGate
from devicemark.store.remote import open_folder
from devicemark.support.errors import DevicemarkError, some
from devicemark.tasks import title


@click.command("compare")
@click.argument("a")
@click.argument("b")
@click.argument("more", metavar="[C...]", nargs=-1)
@click.option(
    "--fail-if-worse", is_flag=True, help="Exit with 1 if a run is worse than A by more than chance explains."
)
@click.option("--margin", type=float, metavar="POINTS", help="With --fail-if-worse: a loss that is allowed.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request or a model card.")
@options.as_json
def command(
    a: str, b: str, more: tuple[str, ...], fail_if_worse: bool, margin: float | None, markdown: bool, as_json: bool
) -> None:
    """Compare runs with the first, paired on the same items. Differences are B minus A."""
    from devicemark.stats.lineup import compare_runs

    if markdown and as_json:
        raise DevicemarkError("--markdown and --json are two forms of the same output. Give one.")
    result = compare_runs([open_folder(address) for address in (a, b, *more)], fail_if_worse, margin)
    if as_json:
        print_json(asdict(result))
    elif markdown:
        click.echo(tables.as_markdown(result))
    elif isinstance(result, Lineup):
        print_lineup(result)
    else:
        print_comparison(result)
    if result.gate and result.gate.failed:
        raise click.exceptions.Exit(1)


def print_comparison(result: Comparison) -> None:
    click.secho(f"\nA: {one_line(result.a.name)}\nB: {one_line(result.b.name)}\n", bold=True)
    print_table(tables.comparison_table(result))
    click.echo()
    if causes := tables.cause_table(result):
        print_table(causes)
        click.echo()
    for name, test in result.tests.items():
        click.echo(one_line(f"{title(name)}: {test.verdict}"))
        for side, keys in zip("AB", test.flipped.values(), strict=True):
            if keys:
                click.echo(one_line(f"  right only in {side}: {some(keys, 5)}"))
    _print_remarks(result.notes)
    click.secho(result.verdict, bold=True)
    if result.gate:
        _print_remarks(tables.gate_remarks(result.gate))
        _print_verdict(result.gate)


def print_lineup(lineup: Lineup) -> None:
    click.echo()
    print_table(tables.lineup_table(lineup))
    _print_remarks(tables.lineup_remarks(lineup))
    if lineup.gate:
        _print_verdict(lineup.gate)


def _print_remarks(remarks: list[str]) -> None:
    click.echo("".join(f"\n{one_line(remark)}" for remark in remarks))


def _print_verdict(gate: Gate | LineupGate) -> None:
    click.secho(one_line(gate.verdict), bold=True)
