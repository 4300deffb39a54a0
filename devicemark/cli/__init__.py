"""The command line: one small file for each command, which parses, calls and prints.

A command imports what it calls only once it has started, so that `--help` and its first line come at once.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import click

from devicemark.cli import (
    agreement,
    board,
    compare,
    export,
    inspect,
    prompts,
    run,
    score,
    show,
    speed,
    status,
    upload,
    verify,
)
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.files import is_disk_full, remedy
from devicemark.version import VERSION


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use, not of the alphabet."""
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            # The command's own parsing reports any other fault.
            with contextlib.suppress(click.UsageError):
                _refuse_repeats(command.make_parser(click.Context(command, ctx)).parse_args(list(rest))[2])
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # click would call it an abort. `__main__` reports it.
            raise click.exceptions.Exit(130) from None
        except DevicemarkError as error:
            message, code = f"Error: {error}", error.exit_code
        except MemoryError:
            message = "Error: Out of memory. Finished work is kept. Free some memory, or use a smaller file or model."
            code = RunStopped.exit_code
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            message = f"Error: {error.strerror or error}{where}. {remedy(error)}, and try again."
            code = (RunStopped if is_disk_full(error) else DevicemarkError).exit_code
        # Ctrl-C inside a library can come out as any error, and is then not to be reported as one.
        if not (ctx.obj and ctx.obj()):
            click.echo(message, err=True)
        raise click.exceptions.Exit(code)


def _refuse_repeats(given: list[click.Parameter]) -> None:
    """click would keep only the last value."""
    for one in given:
        if isinstance(one, click.Option) and not (one.multiple or one.is_flag) and given.count(one) > 1:
            raise DevicemarkError(
                f"{one.opts[0]} is given {given.count(one)} times, but takes one value, which holds for the whole "
                "command. Give it once, or give one command for each value."
            )


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="\b\nStart with:\n  devicemark run --model HuggingFaceTB/SmolLM2-135M-Instruct --limit 12",
)
@click.version_option(VERSION, prog_name="devicemark")
def cli() -> None:
    """Benchmark language models small enough for a phone, into folders that anyone can check."""


for _module in (run, status, show, compare, verify, board, upload, export, prompts, score, speed, agreement, inspect):
    cli.add_command(_module.command)


def main(was_interrupted: Callable[[], bool] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        # A template's tokens or a folder's name may not fit the console's encoding.
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli(prog_name="devicemark", obj=was_interrupted)
