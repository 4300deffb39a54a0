"""The command line: one small file a command, which parses, calls and prints."""

import contextlib
import errno
import signal
import sys
from typing import Any

import click

from devicemark.cli import board, compare, export, inspect, prompts, run, score, speed, upload, verify
from devicemark.errors import DevicemarkError, RunStopped
from devicemark.version import VERSION

INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DevicemarkError as error:
            message, code = f"Error: {error}", error.exit_code
        except KeyboardInterrupt:
            message, code = "Interrupted. Finished work is kept: give the same command again to carry on.", INTERRUPTED
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            full = error.errno in (errno.ENOSPC, errno.EFBIG)
            cure = "Free some space" if full else "Check the path"
            message = f"Error: {error.strerror or error}{where}. {cure}, and try again."
            code = (RunStopped if full else DevicemarkError).exit_code
        click.echo(message, err=True)
        raise click.exceptions.Exit(code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="devicemark")
def cli() -> None:
    """Benchmark language models small enough for a phone, into folders that anyone can check."""


for _module in (run, inspect, prompts, score, speed, verify, compare, board, export, upload):
    cli.add_command(_module.command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A template's tokens or a folder's name may not fit the console's encoding.
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cli(prog_name="devicemark")
