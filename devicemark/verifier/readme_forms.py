"""Comparing a folder's README with the one that its files give, allowing for how format 1 worded it."""

import copy
import re
from itertools import pairwise

from devicemark.core.metrics import Metrics
from devicemark.core.notices import Notice
from devicemark.report.readme import LOSSES_HEADING, readme
from devicemark.store.folder import RunFolder
from devicemark.store.format_1 import parse_deviation
from devicemark.support.data import text_hash
from devicemark.version import VERSION

TITLE = re.compile(r"\A# (.+?)(?=( \(partial run\))?$)", re.MULTILINE)
# Lines that only format 1 had: one by its hash, and the rest by a pattern.
_DROPPED_LINE = "eabf5569e12af85a4cabed0e8eb654302f9c4c85e377935e8405eb3b7b148208"
_DROPPED_LINES = re.compile(
    r"- With (?:only \d items? in (?:a test|[\w-]+)|nearly every item scored alike), the composite's interval is too "
    r"narrow to trust\.(?: Each test's own interval still holds\.)?"
    r"|- 0 of \d+ items were lost to thinking that never closed, and count as wrong\."
)
_FIRST_WITH_LOSSES = [0, 3, 0]


def version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)]


def release_of(run: RunFolder) -> list[int]:
    return version_numbers(run.config.packages.get("devicemark", VERSION))


def readme_lines(text: str) -> list[str]:
    """Without the folder's name, which may have changed."""
    text = TITLE.sub("# NAME", text.encode("utf-8", "backslashreplace").decode())
    return [line.rstrip() for line in text.rstrip().split("\n")]


def format_1_differences(run: RunFolder, found: list[str]) -> tuple[str | None, str | None]:
    """A line that the README should not have, and one that it lacks. The first releases escaped less."""
    with_losses = LOSSES_HEADING in found or release_of(run) >= _FIRST_WITH_LOSSES
    forms = [readme_lines(readme(one, with_losses)) for one in (_as_format_1_showed_it(run), run)]
    known = {_unescaped(line) for form in forms for line in form}
    for before, line in pairwise(["", *found]):
        plain = _unescaped(line)
        is_known = plain in known or text_hash(plain) == _DROPPED_LINE or _DROPPED_LINES.fullmatch(plain)
        # A command is safe only as a block of code, and anything else only with its markup escaped.
        is_as_written = any(line in form for form in forms) and not (line.startswith("    ") and before)
        if not is_known or (re.search(r"<|\]\(", line) and not is_as_written):
            return line, None
    shown = set(map(_unescaped, found))
    needed = ([line for line in form if line.startswith(("#", "|", "- Partial", "- Warning"))] for form in forms)
    lacking = min(([line for line in lines if _unescaped(line) not in shown] for lines in needed), key=len)
    return None, next(iter(lacking), None)


def _as_format_1_showed_it(run: RunFolder) -> RunFolder:
    """With the protocol's interval even where it is too narrow, and with the sentences of setup.json as they stand."""
    old = copy.copy(run)
    old.metrics = Metrics.model_validate(run.scores)
    old.deviations = list(dict.fromkeys([*map(parse_deviation, run.setup.get("deviations", [])), *run.deviations]))
    notices = [Notice(code="other", text=text) for text in run.setup.get("notices", [])]
    old.config = run.config.model_copy(update={"notices": notices})
    return old


def _unescaped(line: str) -> str:
    return line.replace("\\", "").replace("&lt;", "<").strip()
