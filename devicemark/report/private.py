"""Text that a user wrote is private: it leaves the machine, or enters a site, only when they ask for that."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from devicemark.report.no_text import copy_without_text, write_copy
from devicemark.store.folder import RunFolder
from devicemark.support.errors import some


@contextlib.contextmanager
def publishable(runs: list[RunFolder], with_text: bool) -> Iterator[list[RunFolder]]:
    """Each run, or in its place a copy without text if it holds any of its user's."""
    with tempfile.TemporaryDirectory(prefix="devicemark-") as scratch:
        shown = []
        for number, run in enumerate(runs):
            if run.holds_private_text and not with_text:
                # The folder that holds a run tells it from another of its name.
                copy = copy_without_text(run, Path(scratch, str(number), run.path.absolute().parent.name))
                write_copy(run, copy)
                run = copy
            shown.append(run)
        yield shown


def withheld(runs: list[RunFolder], with_text: bool) -> list[str]:
    return [run.name for run in runs if run.holds_private_text and run.has_text and not with_text]


def withheld_notice(names: list[str]) -> str:
    return (
        f"Your own questions, system prompts and budget messages, and the replies to them, are left out of "
        f"{some(names)}. Add --with-text to include them."
    )
