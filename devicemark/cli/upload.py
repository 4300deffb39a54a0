import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_json, say
from devicemark.support.errors import some


@click.command("upload", cls=Command, example="runs/my-run --repo me/my-runs")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True)
@click.option("--repo", required=True, metavar="OWNER/NAME", help="A data set on the Hub. It is created if need be.")
@click.option("--private", is_flag=True, help="Create it as private, and refuse it if it is public.")
@click.option("--dry-run", is_flag=True, help="Check the folders and list their files, without the network.")
@click.option("--replace", is_flag=True, help="Replace a different run that is published under the same name.")
@options.with_text
@options.as_json
def command(
    folders: tuple[str, ...], repo: str, private: bool, dry_run: bool, replace: bool, with_text: bool, as_json: bool
) -> None:
    """Check runs, and publish them on the Hugging Face Hub."""
    say(f"Checking {some(list(folders))}.")
    from devicemark.report.no_text import withheld_notice
    from devicemark.report.upload import upload
    from devicemark.store.remote import open_folders, skipped_folders

    for sentence in skipped_folders(folders):
        say(sentence)
    result = upload(open_folders(folders), repo, private, dry_run, with_text, replace)
    if result["without_text"]:
        say(withheld_notice(result["without_text"]))
    if as_json:
        print_json(result)
    elif dry_run:
        click.echo(f"The folders pass. Without --dry-run, these go to {repo}:\n  " + "\n  ".join(result["files"]))
    else:
        click.echo(f"Uploaded to {result['url']}" if result["changed"] else f"Nothing changed: {repo} is up to date.")
        for name in result["folders"]:
            click.echo(
                f'Anyone can check it:\n  hf download {repo} --repo-type dataset --include "{name}/*" --local-dir .'
            )
            click.echo(f'  python "{name}/recompute.py"')
