import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_blocks, print_json
from devicemark.report.markdown import markdown as to_markdown
from devicemark.support.errors import DevicemarkError


@click.command("compare", cls=Command, example="runs/base runs/candidate --fail-if-worse")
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
    """Compare runs with the first, paired on the same items.

    Differences are B minus A.
    """
    from devicemark.report.several_runs import compare_json, compare_report
    from devicemark.stats.compare import compare_runs
    from devicemark.store.remote import open_folder

    if markdown and as_json:
        raise DevicemarkError("--markdown and --json are two forms of the same output. Give one.")
    comparisons = compare_runs([open_folder(address) for address in (a, b, *more)], fail_if_worse, margin)
    if as_json:
        print_json(compare_json(comparisons))
    elif markdown:
        click.echo(to_markdown(*compare_report(comparisons, for_markdown=True)))
    else:
        print_blocks(compare_report(comparisons))
    if any(one.gate and one.gate.failed for one in comparisons):
        raise click.exceptions.Exit(1)
