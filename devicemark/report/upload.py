"""Publishing checked run folders in a Hub data set, as one commit with its card."""

import contextlib
import hashlib
import logging
import re
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from devicemark.core.config import RunConfig
from devicemark.report.card import card
from devicemark.report.leaks import leaks
from devicemark.report.no_text import copy_without_text, publishable, withheld
from devicemark.report.readme import readme
from devicemark.store import recompute
from devicemark.store.folder import PUBLISHED_FILES, RunFolder, read_folder
from devicemark.store.remote import check_distinct_names
from devicemark.store.setup_file import read_config
from devicemark.support import hub
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped, first_line, some
from devicemark.support.files import read_text
from devicemark.support.retry import retry
from devicemark.verifier.documents import check_readme
from devicemark.verifier.report import Report

_NEEDED_FOR_A_ROW = ("scores.json", "setup.json", "items.jsonl")
_RETRY_SECONDS = 5


def upload(
    runs: list[RunFolder], repo: str, private: bool, dry_run: bool, with_text: bool = False, replace: bool = False
) -> Json:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
        raise DevicemarkError(f"--repo is {repo!r}. Write it as OWNER/NAME.")
    with publishable(runs, with_text) as public:
        check_distinct_names(public)
        files = {
            f"{one.name}/{name}": content
            for run, one in zip(runs, public, strict=True)
            for name, content in _checked_files(one, run.path).items()
        }
    result = {"repo": repo, "folders": [run.name for run in public], "files": [*files, "README.md"]}
    result["without_text"] = withheld(runs, with_text)
    if dry_run:
        return result | {"url": None, "changed": False}
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    api = HfApi()
    try:
        changed = _commit(api, repo, private, public, files, None if replace else runs)
    except DevicemarkError:
        raise
    except Exception as error:
        if hub.http_status(error) in (401, 403):
            raise DevicemarkError(
                f"The Hub does not let you write to {repo}. Run `hf auth login` with a write token of its owner."
            ) from error
        raise RunStopped(
            f"The upload did not finish ({first_line(error)}). No row is half there: give the same command again."
        ) from error
    return result | {"url": f"{api.endpoint}/datasets/{repo}", "changed": changed}


def _checked_files(run: RunFolder, source: Path) -> dict[str, bytes]:
    """`run` may be a copy of `source` without its text."""
    paths = [run.path / name for name in PUBLISHED_FILES if (run.path / name).is_file() and name != "recompute.py"]
    # A built-in battery's items are public, and some of them speak of keys and addresses.
    has_own_items = run.has_own_battery or run.holds_private_text
    for path in paths:
        # The Hub's own cache is made of links. Any other could publish a file from outside the folder.
        if (original := source / path.name).is_symlink() and "blobs" not in original.resolve().parts:
            raise DevicemarkError(f"{original} is a link to another file. Replace it with a copy.")
        if (path.name != "items.jsonl" or has_own_items) and (leak := next(leaks(read_text(path)), None)):
            remedy = "or leave out --with-text" if path.name == "items.jsonl" else "then upload again"
            raise DevicemarkError(f"{original}, line {leak[0]}, holds {leak[1]}. Remove it, {remedy}.")
    check_readme(run, report := Report(run.name))
    if doubts := report.problems + report.unproven:
        raise DevicemarkError(f"{source}: {doubts[0]}. Restore the folder, or give its command again.")
    files = {path.name: path.read_bytes() for path in paths}
    # A folder in the reference format may lack it.
    if "README.md" not in files:
        files["README.md"] = readme(run).encode("utf-8", "backslashreplace")
    # Strangers will run this, so it is always our own, whatever the folder holds.
    return files | {"recompute.py": Path(recompute.__file__).read_bytes()}


def _is_the_same_run(published: RunConfig | None, run: RunFolder, has_its_items: bool) -> bool:
    """It may have been scored again since, or published with or without its text."""
    forms = (run, copy_without_text(run, run.path)) if run.holds_private_text else (run,)
    if (published.identity if published else None) not in (one.config.identity for one in forms):
        return False
    theirs, ours = published and published.timings, run.config.timings
    return has_its_items or bool(theirs and ours and theirs.started == ours.started)


def _commit(
    api: Any,
    repo: str,
    private: bool,
    runs: list[RunFolder],
    files: dict[str, bytes],
    originals: list[RunFolder] | None,
) -> bool:
    """Unless `originals` is None, a published folder is replaced only by the same run."""
    hub.within(
        4 * hub.ANSWER_SECONDS, lambda: api.create_repo(repo, repo_type="dataset", private=private, exist_ok=True)
    )
    info = api.dataset_info(repo, revision="main")
    if private and info.private is False:
        raise DevicemarkError(f"{repo} is already public. Make it private on the Hub, or choose another --repo.")
    tree = api.list_repo_tree(repo, repo_type="dataset", revision=info.sha, recursive=True)
    there = {entry.path: entry for entry in tree if hasattr(entry, "blob_id")}

    def fetch(name: str) -> Path:
        return Path(api.hf_hub_download(repo, name, repo_type="dataset", revision=info.sha))

    for run, original in zip(runs, originals or (), strict=False):
        if not any(f"{run.name}/{name}" in there for name in PUBLISHED_FILES):
            continue
        setup, items = f"{run.name}/setup.json", f"{run.name}/items.jsonl"
        has_its_items = items in there and _holds(there[items], files[items])
        if not (setup in there and _is_the_same_run(read_config(fetch(setup).parent), original, has_its_items)):
            raise DevicemarkError(
                f"{repo} already has another run named {run.name}. Rename your folder, or add --replace to replace it."
            )
    older = {name.removesuffix("/scores.json") for name in there if re.fullmatch(r"[^/]+/scores\.json", name)}
    rows = list(runs)
    for name in older - {run.name for run in runs}:
        fetched = [fetch(path) for file in _NEEDED_FOR_A_ROW if (path := f"{name}/{file}") in there]
        # A folder that is somebody else's, or that does not recompute, is not a row of the card.
        with contextlib.suppress(DevicemarkError):
            rows.append(read_folder(fetched[0].parent))
    old_card = read_text(fetch("README.md")) if "README.md" in there else ""
    files = files | {"README.md": card(old_card, repo, rows).encode("utf-8", "backslashreplace")}
    ours = [f"{run.name}/{name}" for run in runs for name in PUBLISHED_FILES]
    stale = [path for path in ours if path in there and path not in files]
    if not stale and all(name in there and _holds(there[name], content) for name, content in files.items()):
        return False
    operations: list[Any] = [CommitOperationDelete(name) for name in stale]
    message = f"Add {some([run.name for run in runs], 3)}"

    def create_commit() -> Any:
        # Unlike `upload_folder`, this makes one commit however many files there are. It does not retry by itself.
        added = [CommitOperationAdd(name, content) for name, content in files.items()]
        # With `parent_commit` it fails if another upload lands first, whose row this card would leave out.
        return api.create_commit(
            repo, operations + added, repo_type="dataset", commit_message=message, parent_commit=info.sha
        )

    commit = retry(create_commit, _RETRY_SECONDS, lambda error, _: hub.http_status(error) >= 500)
    return bool(commit.oid != info.sha)


def _holds(entry: Any, content: bytes) -> bool:
    if entry.lfs:
        return bool(entry.lfs.sha256 == hashlib.sha256(content).hexdigest())
    return bool(entry.blob_id == hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest())
