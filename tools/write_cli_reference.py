"""Write docs/commands.md from the commands' own help."""

from pathlib import Path

import click

from devicemark.cli import cli

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
_INTRODUCTION = """# Commands

`python tools/write_cli_reference.py` writes this page from each command's `--help`.

| exit code | meaning |
|---|---|
| 0 | done |
| 1 | `verify` found a folder not sound, or `compare --fail-if-worse` a regression |
| 2 | bad input or set-up. The message names the cause and the remedy. |
| 3 | something outside failed, such as a server, the disk or memory. The same command resumes the work. |
| 130 | interrupted. The same command resumes the work. |
"""


def reference() -> str:
    sections = [_INTRODUCTION]
    for name, command in cli.commands.items():
        context = click.Context(command, info_name=f"devicemark {name}", terminal_width=110, **cli.context_settings)
        sections.append(f"## {name}\n\n```\n{command.get_help(context)}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
