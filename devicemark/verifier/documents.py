"""What a stranger is asked to trust: the README, and the script that they are told to run."""

import re
import shlex
from dataclasses import replace
from itertools import pairwise, zip_longest
from pathlib import Path

from devicemark.report.markdown import escaped
from devicemark.report.readme import LOSSES_HEADING, readme
from devicemark.store import recompute
from devicemark.store.naming import safe_name
from devicemark.store.reader import Run
from devicemark.store.scores import Scores
from devicemark.support.data import text_hash
from devicemark.support.errors import some
from devicemark.support.files import read_text
from devicemark.verifier.notices import check_notices
from devicemark.verifier.report import Report
from devicemark.version import VERSION

# What earlier releases wrote. A release that changes recompute.py or the README's wording adds its old form here.
_EARLIER_SCRIPTS = {
    "cf9239b1ae0ade212abc159b03db736ce9009ed42260dbb44c2a5dcc8f079b0a",
    "2b485ae9efc5a561ae800e28761046937d651799dab69296a74a2fed5608d595",
    "a9f22fec0e10f3dc4f0ae69b122d342349b5f129ccb174d779f7002e878ebbf8",
}
_EARLIER_LINES = {"eabf5569e12af85a4cabed0e8eb654302f9c4c85e377935e8405eb3b7b148208"}
_EARLIER_CAUTION = re.compile(
    r"- With (?:only \d items? in (?:a test|[\w-]+)|nearly every item scored alike), the composite's interval is too "
    r"narrow to trust\.(?: Each test's own interval still holds\.)?"
)
_FIRST_WITH_LOSSES, _FIRST_WITH_VALID_INTERVALS = [0, 3, 0], [0, 4, 0]
_TITLE = re.compile(r"\A# (.+?)(?=( \(partial run\))?$)", re.MULTILINE)
_CODE = (".py", ".pyc", ".pyw", ".pyd", ".so", ".pth", ".exe", ".bat", ".cmd", ".com", ".sh")


def check_documents(run: Run, report: Report) -> None:
    _check_script(run, report)
    check_readme(run, report)


def _written_by(run: Run) -> list[int]:
    return _numbers(run.setup.packages.get("devicemark", VERSION))


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)]


def _is_later(run: Run) -> bool:
    return _written_by(run) > _numbers(VERSION)


def _check_script(run: Run, report: Report) -> None:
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
    elif run.is_replica or _is_later(run):
        report.unproven.append(
            "recompute.py is no script that this release knows. Do not run it before you have read it."
        )
    else:
        report.problems.append("recompute.py is not the one that devicemark writes. Do not run it.")


def check_readme(run: Run, report: Report) -> None:
    path = run.path / "README.md"
    if not run.is_replica:
        check_notices(run, report)
    if not path.is_file():
        report.gap("README.md", "README.md, since the folder has none")
    elif run.is_replica:
        report.gap("README.md", "README.md, which another tool wrote. Read it before you trust it.")
    elif not (problem := _readme_problem(read_text(path).replace("\r\n", "\n"), run)):
        report.checked.append("README.md is what devicemark writes for this run")
    elif _is_later(run):
        report.unproven.append(f"{problem}. The folder says that a later release wrote it: upgrade to check that.")
    else:
        report.problems.append(problem)


def _readme_problem(text: str, run: Run) -> str | None:
    title = _TITLE.match(text)
    if title and not _may_be_its_name(title[1], run):
        return f"README.md has the title {title[1][:80]!r}, which is no name of this run"
    ours = readme(run)
    if _written_by(run) < _FIRST_WITH_VALID_INTERVALS and text != ours:
        return _earlier_readme_problem(text, run)
    our_lines = _lines(ours)
    for found, expected in zip_longest(_lines(text), our_lines):
        if found != expected:
            return _added(found) if found and found not in our_lines else _left_out(expected or "a blank line")
    return None


def _may_be_its_name(title: str, run: Run) -> bool:
    """A folder may have been renamed since. Its first name was given in its command, or made from its model's."""
    given = dict(pairwise(shlex.split(run.setup.command))).get("--name", "")
    stems = {
        safe_name(name) for name in (given, run.setup.model, run.setup.model.removesuffix(Path(run.setup.model).suffix))
    }
    name = re.sub(r"\\(?=\W|_)", "", title)
    is_made = any(stem and re.fullmatch(rf"{re.escape(stem)}(?:__[\w.+=@ -]+)?", name) for stem in stems)
    return is_made or title == escaped(run.name) or run.name.startswith(f"{name}__")


def _earlier_readme_problem(text: str, run: Run) -> str | None:
    """Those releases showed the protocol's interval, and the first escaped less."""
    with_losses = LOSSES_HEADING in text or _written_by(run) >= _FIRST_WITH_LOSSES
    protocols = replace(run, scores=Scores.model_validate(run.files.scores))
    forms = [_lines(readme(one, with_losses)) for one in (protocols, run)]
    known = {_unescaped(line) for form in forms for line in form}
    found = _lines(text)
    for before, line in pairwise(["", *found]):
        plain = _unescaped(line)
        is_known = plain in known or text_hash(plain) in _EARLIER_LINES or _EARLIER_CAUTION.fullmatch(plain)
        # A command is safe only as a block of code, and anything else only with its markup escaped.
        is_as_written = any(line in form for form in forms) and not (line.startswith("    ") and before)
        if not is_known or (re.search(r"<|\]\(", line) and not is_as_written):
            return _added(line)
    shown = set(map(_unescaped, found))
    needed = ([line for line in form if line.startswith(("#", "|", "- Partial", "- Warning"))] for form in forms)
    lacking = min(([line for line in lines if _unescaped(line) not in shown] for lines in needed), key=len)
    return _left_out(lacking[0]) if lacking else None


def _added(line: str) -> str:
    return f"README.md says what the other files do not: {line[:140]!r}"


def _left_out(line: str) -> str:
    return f"README.md leaves out: {line[:140]!r}"


def _lines(text: str) -> list[str]:
    text = _TITLE.sub("# NAME", text.encode("utf-8", "backslashreplace").decode())
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _unescaped(line: str) -> str:
    return line.replace("\\", "").replace("&lt;", "<").strip()
