import click

from devicemark.cli import options
from devicemark.cli.output import print_json
from devicemark.store.remote import open_folders


@click.command("upload")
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
    """Check run folders, and publish them in a data set on the Hugging Face Hub."""
    from devicemark.report.no_text import withheld_notice
    from devicemark.report.upload import upload

    result = upload(open_folders(folders), repo, private, dry_run, with_text, replace)
    if result["without_text"]:
        click.echo(withheld_notice(result["without_text"]), err=True)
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
