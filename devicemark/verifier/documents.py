"""What a stranger is asked to trust: the README, and the script that they are told to run."""

import re
import shlex
from itertools import pairwise, zip_longest
from pathlib import Path

from devicemark.report.markdown import escaped
from devicemark.report.readme import readme
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.naming import safe_name
from devicemark.support.data import text_hash
from devicemark.support.errors import some
from devicemark.support.files import read_text
from devicemark.verifier.notices import check_notices
from devicemark.verifier.readme_forms import TITLE, format_1_differences, readme_lines, release_of, version_numbers
from devicemark.verifier.report import Report
from devicemark.version import VERSION

# The hashes of the recompute.py that earlier releases wrote.
_EARLIER_SCRIPTS = {
    "cf9239b1ae0ade212abc159b03db736ce9009ed42260dbb44c2a5dcc8f079b0a",
    "2b485ae9efc5a561ae800e28761046937d651799dab69296a74a2fed5608d595",
    "a9f22fec0e10f3dc4f0ae69b122d342349b5f129ccb174d779f7002e878ebbf8",
}
_CODE = (".py", ".pyc", ".pyw", ".pyd", ".so", ".pth", ".exe", ".bat", ".cmd", ".com", ".sh")


def check_documents(run: RunFolder, report: Report) -> None:
    _check_script(run, report)
    check_readme(run, report)


def _is_later(run: RunFolder) -> bool:
    return release_of(run) > version_numbers(VERSION)


def _check_script(run: RunFolder, report: Report) -> None:
    script = run.path / "recompute.py"
    # An earlier release's script imports from its folder, and cmd.exe looks there for `python` itself.
    beside = (path for pattern in ("*", "*/__init__.*") for path in run.path.glob(pattern))
    if stray := sorted(
        str(path.relative_to(run.path)) for path in beside if path != script and path.suffix.lower() in _CODE
    ):
        report.problems.append(
            f"the folder holds code that devicemark did not write: {some(stray)}. Do not run anything in it."
        )
    if not script.is_file():
        report.gap("recompute.py", "recompute.py, since the folder has none")
        return
    text = script.read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if text == Path(recompute.__file__).read_text("utf-8") or text_hash(text) in _EARLIER_SCRIPTS:
        report.checked.append("recompute.py is what devicemark writes for this run")
    elif run.is_foreign or _is_later(run):
        report.unproven.append(
            "recompute.py is no script that this release knows. Do not run it before you have read it."
        )
    else:
        report.problems.append("recompute.py is not the one that devicemark writes. Do not run it.")


def check_readme(run: RunFolder, report: Report) -> None:
    path = run.path / "README.md"
    if not run.is_foreign:
        check_notices(run, report)
    if not path.is_file():
        report.gap("README.md", "README.md, since the folder has none")
    elif run.is_foreign:
        report.gap("README.md", "README.md, which another tool wrote. Read it before you trust it.")
    elif not (problem := _readme_problem(read_text(path).replace("\r\n", "\n"), run)):
        report.checked.append("README.md is what devicemark writes for this run")
    elif _is_later(run):
        report.unproven.append(f"{problem}. The folder says that a later release wrote it: upgrade to check that.")
    else:
        report.problems.append(problem)


def _readme_problem(text: str, run: RunFolder) -> str | None:
    title = TITLE.match(text)
    if title and not _may_be_its_name(title[1], run):
        return f"README.md has the title {title[1][:80]!r}, which is no name of this run"
    found, expected = readme_lines(text), readme_lines(readme(run))
    if found == expected:
        return None
    if run.setup["format_version"] == 1:
        added, left_out = format_1_differences(run, found)
    else:
        line, due = next(pair for pair in zip_longest(found, expected) if pair[0] != pair[1])
        added, left_out = (line, None) if line and line not in expected else (None, due or "a blank line")
    if added:
        return f"README.md says what the other files do not: {added[:140]!r}"
    return left_out and f"README.md leaves out: {left_out[:140]!r}"


def _may_be_its_name(title: str, run: RunFolder) -> bool:
    """A folder may have been renamed since. Its first name was given in its command, or made from its model's."""
    given = dict(pairwise(shlex.split(run.config.command))).get("--name", "")
    stems = {
        safe_name(name)
        for name in (given, run.config.model, run.config.model.removesuffix(Path(run.config.model).suffix))
    }
    name = re.sub(r"\\(?=\W|_)", "", title)
    is_made = any(stem and re.fullmatch(rf"{re.escape(stem)}(?:__[\w.+=@ -]+)?", name) for stem in stems)
    return is_made or title == escaped(run.name) or run.name.startswith(f"{name}__")
