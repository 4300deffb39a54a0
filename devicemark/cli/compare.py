import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_blocks, print_json
from devicemark.report.markdown import markdown as to_markdown
from devicemark.support.errors import DevicemarkError


@click.command("compare", cls=Command, example="runs/base runs/candidate --fail-if-worse")
@click.argument("a")
@click.argument("more", metavar="B [C...]", nargs=-1)
@click.option(
    "--fail-if-worse", is_flag=True, help="Exit with 1 if a run is worse than A by more than chance explains."
)
@click.option("--margin", type=float, metavar="POINTS", help="With --fail-if-worse: a loss that is allowed.")
@click.option("--within", metavar="SECONDS", help="Count an item only if its reply would have ended by then.")
@click.option("--on", metavar="DEVICE", help="With --within: the device's name, as the runs or their speeds have it.")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request or a model card.")
@options.as_json
def command(
    a: str,
    more: tuple[str, ...],
    fail_if_worse: bool,
    margin: float | None,
    within: str | None,
    on: str | None,
    markdown: bool,
    as_json: bool,
) -> None:
    """Compare runs with the first, paired on the same items.

    Differences are B minus A.
    """
    from devicemark.report.compared import Compared
    from devicemark.store.remote import open_folder

    if markdown and as_json:
        raise DevicemarkError("--markdown and --json are two forms of the same output. Give one.")
    compared = Compared([open_folder(address) for address in (a, *more)], fail_if_worse, margin, within, on)
    if as_json:
        print_json(compared.as_json())
    elif markdown:
        click.echo(to_markdown(*compared.blocks(for_markdown=True)))
    else:
        print_blocks(compared.blocks())
    if compared.failed:
        raise click.exceptions.Exit(1)
