"""Checks a folder's README and recompute.py, which its readers are asked to trust and to run."""

import copy
import re
import shlex
from contextvars import copy_context
from itertools import pairwise, zip_longest
from pathlib import Path

from devicemark.core.metrics import Metrics
from devicemark.core.notices import Notice
from devicemark.report.formats import BINARY_ROUNDING
from devicemark.report.markdown import escaped
from devicemark.report.readme import LOSSES_HEADING, readme
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.store.format_1 import parse_deviation
from devicemark.store.naming import safe_name
from devicemark.support.data import text_hash
from devicemark.support.errors import some
from devicemark.support.files import read_text
from devicemark.verifier.config import check_sentences
from devicemark.verifier.report import Report
from devicemark.version import VERSION

# What earlier releases wrote: the hashes of their scripts and of one README line, and the pattern of a caution.
_EARLIER_SCRIPTS = {
    "cf9239b1ae0ade212abc159b03db736ce9009ed42260dbb44c2a5dcc8f079b0a",
    "2b485ae9efc5a561ae800e28761046937d651799dab69296a74a2fed5608d595",
    "a9f22fec0e10f3dc4f0ae69b122d342349b5f129ccb174d779f7002e878ebbf8",
}
_EARLIER_LINE = "eabf5569e12af85a4cabed0e8eb654302f9c4c85e377935e8405eb3b7b148208"
_EARLIER_CAUTION = re.compile(
    r"- With (?:only \d items? in (?:a test|[\w-]+)|nearly every item scored alike), the composite's interval is too "
    r"narrow to trust\.(?: Each test's own interval still holds\.)?"
)
_FIRST_WITH_LOSSES, _FIRST_WITH_VALID_INTERVALS = "0.3.0", "0.4.0"
_TITLE = re.compile(r"\A# (.+?)(?=( \(partial run\))?$)", re.MULTILINE)
_CODE = (".py", ".pyc", ".pyw", ".pyd", ".so", ".pth", ".exe", ".bat", ".cmd", ".com", ".sh")


def check_script(run: RunFolder, report: Report) -> None:
    script = run.path / "recompute.py"
    # An earlier release's script imports from its folder, and cmd.exe looks there for `python` itself.
    beside = {path for pattern in ("*", "*/__init__.*") for path in run.path.glob(pattern)} - {script}
    if stray := sorted(path.relative_to(run.path).as_posix() for path in beside if path.suffix.lower() in _CODE):
        problem = f"the folder holds code that devicemark did not write: {some(stray)}. Do not run anything in it."
        report.problems.append(problem)
    if not script.is_file():
        report.gap("recompute.py", "recompute.py, since the folder has none")
        return
    text = script.read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if text == Path(recompute.__file__).read_text("utf-8") or text_hash(text) in _EARLIER_SCRIPTS:
        report.checked.append("recompute.py is what devicemark writes for this run")
    elif run.is_foreign or _is_earlier(VERSION, _release(run)):
        report.unproven.append(
            "recompute.py is no script that this release knows. Do not run it before you have read it."
        )
    else:
        report.problems.append("recompute.py is not the one that devicemark writes. Do not run it.")


def check_readme(run: RunFolder, report: Report) -> None:
    path = run.path / "README.md"
    if not run.is_foreign:
        check_sentences(run, report)
    if not path.is_file():
        report.gap("README.md", "README.md, since the folder has none")
    elif run.is_foreign:
        report.gap("README.md", "README.md, which another tool wrote. Read it before you trust it.")
    elif not (problem := _readme_problem(read_text(path).replace("\r\n", "\n"), run)):
        report.checked.append("README.md is what devicemark writes for this run")
    elif _is_earlier(VERSION, _release(run)):
        report.unproven.append(f"{problem}. The folder says that a later release wrote it: upgrade to check that.")
    else:
        report.problems.append(problem)


def _release(run: RunFolder) -> str:
    return run.config.packages.get("devicemark", VERSION)


def _is_earlier(version: str, other: str) -> bool:
    first, second = ([int(number) for number in re.findall(r"\d{1,9}", one)] for one in (version, other))
    return first < second


def _readme_problem(text: str, run: RunFolder) -> str | None:
    title = _TITLE.match(text)
    if title and not _may_be_its_name(title[1], run):
        return f"README.md has the title {title[1][:80]!r}, which is no name of this run"
    problem = _line_problem(_lines(text), run)
    earlier = copy_context()
    earlier.run(BINARY_ROUNDING.set, True)
    return problem and earlier.run(_line_problem, _lines(text), run) and problem


def _line_problem(found: list[str], run: RunFolder) -> str | None:
    expected = _lines(readme(run))
    if found == expected:
        return None
    is_format_1 = run.setup["format_version"] == 1
    added, left_out = _format_1_difference(found, run) if is_format_1 else _first_difference(found, expected)
    if added:
        return f"README.md says what the other files do not: {added[:140]!r}"
    return left_out and f"README.md leaves out: {left_out[:140]!r}"


def _may_be_its_name(title: str, run: RunFolder) -> bool:
    """The folder may have been renamed. Its original name came from --name or from the model's name."""
    given, model = dict(pairwise(shlex.split(run.config.command))).get("--name", ""), run.config.model
    stems = map(safe_name, (given, model, model.removesuffix(Path(model).suffix)))
    name = re.sub(r"\\(?=\W|_)", "", title)
    is_made = any(stem and re.fullmatch(rf"{re.escape(stem)}(?:__[\w.+=@ -]+)?", name) for stem in stems)
    return is_made or title == escaped(run.name) or run.name.startswith(f"{name}__")


def _first_difference(found: list[str], expected: list[str]) -> tuple[str | None, str | None]:
    """A line that the README should not have, or else one that it lacks."""
    for line, due in zip_longest(found, expected):
        if line != due:
            return (line, None) if line and line not in expected else (None, due or "a blank line")
    return None, None


def _format_1_difference(found: list[str], run: RunFolder) -> tuple[str | None, str | None]:
    """Format 1 showed the sentences of setup.json as they stand, and said so when no thought was left unclosed."""
    old = copy.copy(run)
    old.deviations = list(dict.fromkeys([*map(parse_deviation, run.setup.get("deviations", [])), *run.deviations]))
    notices = [Notice(code="other", text=text) for text in run.setup.get("notices", [])]
    old.config = run.config.model_copy(update={"notices": notices})
    if run.config.thinks and not any(result.thought_unclosed for result in run.results):
        none_lost = f"\n- 0 of {len(run.results)} items were lost to thinking that never closed, and count as wrong.\n"
        found = "\n".join(found).replace(f"\n{none_lost}\n", "\n\n").replace(none_lost, "\n").split("\n")
    if not _is_earlier(_release(run), _FIRST_WITH_VALID_INTERVALS):
        return _first_difference(found, _lines(readme(old)))
    # These releases showed the protocol's interval even where it is too narrow, and the first escaped less.
    old.metrics = Metrics.model_validate(run.scores)
    with_losses = LOSSES_HEADING in found or not _is_earlier(_release(run), _FIRST_WITH_LOSSES)
    forms = [_lines(readme(one, with_losses)) for one in (old, run)]
    known = {_unescaped(line) for form in forms for line in form}
    for before, line in pairwise(["", *found]):
        plain = _unescaped(line)
        is_known = plain in known or text_hash(plain) == _EARLIER_LINE or _EARLIER_CAUTION.fullmatch(plain)
        # A command is safe only as a block of code, and anything else only with its markup escaped.
        is_as_written = any(line in form for form in forms) and not (line.startswith("    ") and before)
        if not is_known or (re.search(r"<|\]\(", line) and not is_as_written):
            return line, None
    shown = set(map(_unescaped, found))
    needed = ([line for line in form if line.startswith(("#", "|", "- Partial", "- Warning"))] for form in forms)
    lacking = min(([line for line in lines if _unescaped(line) not in shown] for lines in needed), key=len)
    return None, next(iter(lacking), None)


def _lines(text: str) -> list[str]:
    """The lines without the folder's name, which may have changed."""
    text = _TITLE.sub("# NAME", text.encode("utf-8", "backslashreplace").decode())
    return [line.rstrip() for line in text.rstrip().split("\n")]


def _unescaped(line: str) -> str:
    return line.replace("\\", "").replace("&lt;", "<").strip()
