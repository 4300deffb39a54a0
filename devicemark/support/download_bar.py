"""A download's progress on standard error: a live bar on a terminal, and a plain line now and then elsewhere."""

import sys
from typing import Any

from huggingface_hub import constants
from tqdm import tqdm

# A download that takes less than this shows no progress.
SECONDS_BEFORE_SHOWN = 2
SECONDS_BETWEEN_LINES = 15
_LINE = "{desc}: {n_fmt}B of {total_fmt}B, {rate_fmt}, {remaining} left"


class DownloadBar(tqdm):  # type: ignore[misc]
    """The Hub's own bars show nothing in a log, and transformers switches them off along with its own."""

    def __init__(self, **options: Any) -> None:
        self._is_live = sys.stderr.isatty()
        options |= {"delay": SECONDS_BEFORE_SHOWN, "miniters": 1, "desc": options["desc"].rpartition("/")[2]}
        if not self._is_live:
            options |= {"mininterval": SECONDS_BETWEEN_LINES, "bar_format": _LINE, "leave": False}
        super().__init__(disable=bool(constants.HF_HUB_DISABLE_PROGRESS_BARS), **options)

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if self.format_dict["elapsed"] < self.delay:
            return False
        if self._is_live:
            return bool(super().display(msg, pos))
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False
