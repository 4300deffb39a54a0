"""The two files that a stranger is asked to trust: the README, and the script that they are told to run."""

import re
from pathlib import Path

from devicemark.analysis.verify.report import Report
from devicemark.folder import recompute
from devicemark.folder.reader import Run
from devicemark.folder.readme import LOSSES_HEADING, readme
from devicemark.support.data import text_hash
from devicemark.support.files import read_text
from devicemark.version import VERSION

# What earlier releases wrote. A release that changes recompute.py or the README's wording adds its old form here.
_EARLIER_SCRIPTS = {
    "cf9239b1ae0ade212abc159b03db736ce9009ed42260dbb44c2a5dcc8f079b0a",
    "2b485ae9efc5a561ae800e28761046937d651799dab69296a74a2fed5608d595",
}
_EARLIER_LINES = {"eabf5569e12af85a4cabed0e8eb654302f9c4c85e377935e8405eb3b7b148208"}
_EARLIER_CAUTION = re.compile(r"- With only \d items? in [\w-]+, the composite's interval is too narrow to trust\.")
_FIRST_WITH_LOSSES = [0, 3, 0]
# A folder may be renamed, so its title may hold any folder's name.
_TITLE = re.compile(r"\A# [\w.+=@ -]+?(?=( \(partial run\))?$)", re.MULTILINE)


def check_documents(run: Run, report: Report) -> None:
    written_by = None if run.is_replica else run.setup.packages.get("devicemark", VERSION)
    for name, problem_in in (("recompute.py", _script_problem), ("README.md", _readme_problem)):
        if not (run.path / name).is_file():
            report.gap(name, f"{name}, since the folder has none")
        elif written_by is None or _numbers(written_by) > _numbers(VERSION):
            report.gap(name, f"{name}, which another tool or a later release wrote. Read it before you trust it.")
        elif problem := problem_in(read_text(run.path / name).replace("\r\n", "\n"), run, written_by):
            report.problems.append(problem)
        else:
            report.checked.append(f"{name} is what devicemark writes for this run")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)]


def _script_problem(text: str, run: Run, written_by: str) -> str | None:
    if text == Path(recompute.__file__).read_text("utf-8") or text_hash(text) in _EARLIER_SCRIPTS:
        return None
    return "recompute.py is not the one that devicemark writes. Do not run it."


def _readme_problem(text: str, run: Run, written_by: str) -> str | None:
    found = _lines(text)
    with_losses = LOSSES_HEADING in found or _numbers(written_by) >= _FIRST_WITH_LOSSES
    expected = _lines(readme(run, with_losses))
    added = [line for line in found if line not in expected]
    lacking = [line for line in expected if line not in found]
    if written_by != VERSION:
        added = [one for one in added if text_hash(one) not in _EARLIER_LINES and not _EARLIER_CAUTION.fullmatch(one)]
        lacking = [line for line in lacking if line.startswith(("#", "|", "- Partial", "- Warning"))]
    if added:
        return f"README.md says what the other files do not: {added[0][:140]!r}"
    return f"README.md leaves out: {lacking[0][:140]!r}" if lacking else None


def _lines(text: str) -> list[str]:
    """As a reader sees them, however they are escaped."""
    text = text.encode("utf-8", "backslashreplace").decode().replace("\\", "").replace("&lt;", "<")
    return [line.strip() for line in _TITLE.sub("# NAME", text).split("\n") if line.strip()]
