"""Progress on standard error: a live bar on a terminal, and a plain line now and then elsewhere."""

import os
import sys
import threading
import time
from datetime import timedelta
from typing import Any, Self

import click

from devicemark.cli.output import say
from devicemark.core.result import Tally
from devicemark.store import recompute
from devicemark.support.errors import counted
from devicemark.support.reporter import Reporter

_SECONDS_BETWEEN_DRAWS, _SECONDS_BETWEEN_LINES = 0.25, 15


class Progress(Reporter):
    def __init__(self, may_stop_early: bool = False) -> None:
        self._may_stop_early = may_stop_early
        self._bar: Any = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def say(self, text: str) -> None:
        say(text)

    def warn(self, text: str) -> None:
        self.say(f"Warning: {text}")

    def failed(self, model: str, error: Exception) -> None:
        self.__exit__()
        # Ctrl-C inside a library can come out as any error.
        if (was_interrupted := click.get_current_context().obj) and was_interrupted():
            raise KeyboardInterrupt
        self.say(f"Going on without {model}: {error}")

    def begin(self, title: str, total: int, resumed: int, max_tokens: int | None, unit: str = "item") -> None:
        self._total, self._resumed, self._max_tokens, self._tokens = total, resumed, max_tokens, 0
        self._tallies: dict[str, list[Tally]] = {}
        self._start = self._shown = time.monotonic()
        resuming = f", resuming after {resumed}" if resumed else ""
        self.say(f"{title}: {counted(total, unit)}{resuming}.")
        if sys.stderr.isatty():
            from rich import console, progress

            columns = progress.BarColumn(bar_width=12), progress.TextColumn("{task.description}", markup=False)
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), refresh_per_second=4)
            self._task = self._bar.add_task(self._line(), total=total, completed=resumed)
            self._bar.start()

    def tokens(self, count: int) -> None:
        self._tokens += count
        self._show_if_due()

    def item(self, name: str, tally: Tally) -> None:
        with self._lock:
            self._tallies.setdefault(name, []).append(tally)
        self._show_if_due()

    def end(self) -> None:
        self._show()
        self.__exit__()

    @property
    def _done(self) -> int:
        return max(self._resumed, sum(map(len, self._tallies.values())))

    def _show_if_due(self) -> None:
        if time.monotonic() - self._shown >= (_SECONDS_BETWEEN_DRAWS if self._bar else _SECONDS_BETWEEN_LINES):
            self._show()

    def _show(self) -> None:
        with self._lock:
            self._shown = time.monotonic()
            if self._bar:
                self._bar.update(self._task, completed=self._done, description=self._line())
            else:
                self.say(self._line())

    def _line(self) -> str:
        from devicemark.tasks import title

        rate, done = self._tokens / max(time.monotonic() - self._start, 1e-3), self._done
        line = f"{done} of {self._total} done, {rate:.0f} tok/s"
        left = tokens_left(self._tokens, done - self._resumed, self._total - done, self._max_tokens)
        if left and rate:
            how = "about" if done > self._resumed and not self._may_stop_early else "at most"
            line += f", {how} {timedelta(seconds=round(left / rate))} left"
        # The rows of a race are named by their folders, which may begin alike.
        shared = os.path.commonprefix(list(self._tallies)).rpartition("__")[0]
        names = {name: title(name).removeprefix(f"{shared}__") for name in self._tallies}
        scores = [f"{names[name]} {100 * recompute.accuracy(tallies):.0f}" for name, tallies in self._tallies.items()]
        return f"{line}. Scores so far: {', '.join(scores)}" if scores else line


def tokens_left(generated: int, finished: int, unfinished: int, max_tokens: int | None) -> float | None:
    """Short replies end first, so their mean length is too low. All the tokens so far, per finished reply, is not."""
    estimates = [generated / finished * unfinished] if finished else []
    if max_tokens and unfinished:
        estimates.append(max(max_tokens * (finished + unfinished) - generated, 0))
    return min(estimates, default=None)
