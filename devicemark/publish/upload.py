"""Publishing checked run folders in a Hub data set, as one commit with its card."""

import contextlib
import hashlib
import logging
import re
import time
from pathlib import Path
from typing import Any

from devicemark.folder import recompute
from devicemark.folder.reader import PUBLISHED_FILES, SPEED, Run, RunFolder, as_run
from devicemark.folder.readme import readme
from devicemark.folder.remote import check_distinct_names
from devicemark.publish.card import card
from devicemark.publish.leaks import leaks
from devicemark.support import hub
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped, first_line, some
from devicemark.support.files import read_object, read_text

_SEARCHED_FOR_LEAKS = ("log.txt", "setup.json", "README.md", SPEED)
_PAUSES = (1, 4)


def upload(runs: list[Run], repo: str, private: bool, dry_run: bool) -> Json:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
        raise DevicemarkError(f"--repo is {repo!r}. Write it as OWNER/NAME.")
    check_distinct_names(runs)
    files = {f"{run.name}/{name}": content for run in runs for name, content in _checked_files(run).items()}
    result = {"repo": repo, "folders": [run.name for run in runs], "files": [*files, "README.md"]}
    if dry_run:
        return result | {"url": None, "changed": False}
    from huggingface_hub import HfApi

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    api = HfApi()
    try:
        changed = _commit(api, repo, private, runs, files)
    except DevicemarkError:
        raise
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403):
            raise DevicemarkError(
                f"The Hub does not let you write to {repo}. Run `hf auth login` with a write token of its owner."
            ) from error
        raise RunStopped(
            f"The upload did not finish ({first_line(error)}). No row is half there: give the same command again."
        ) from error
    return result | {"url": f"{api.endpoint}/datasets/{repo}", "changed": changed}


def _checked_files(run: Run) -> dict[str, bytes]:
    if problems := recompute.check(run.files.items, run.files.scores, run.files.setup)[1]:
        raise DevicemarkError(
            f"{run.path} does not recompute: {some(problems, 3)}. Restore it, or run `devicemark score` on it."
        )
    paths = [run.path / name for name in PUBLISHED_FILES if (run.path / name).is_file()]
    for path in paths:
        # The Hub's own cache is made of links. Any other could publish a file from outside the folder.
        if path.is_symlink() and "blobs" not in path.resolve().parts:
            raise DevicemarkError(f"{path} is a link to another file. Replace it with a copy.")
        if path.name in _SEARCHED_FOR_LEAKS and (leak := next(leaks(read_text(path)), None)):
            raise DevicemarkError(f"{path}, line {leak[0]}, holds {leak[1]}. Remove it, then upload again.")
    files = {path.name: path.read_bytes() for path in paths}
    # A folder in the reference format may lack these.
    if "README.md" not in files:
        files["README.md"] = readme(run).encode("utf-8", "backslashreplace")
    return {"recompute.py": Path(recompute.__file__).read_bytes()} | files


def _commit(api: Any, repo: str, private: bool, runs: list[Run], files: dict[str, bytes]) -> bool:
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete
    from huggingface_hub.errors import HfHubHTTPError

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

    older = {name.removesuffix("/scores.json") for name in there if re.fullmatch(r"[^/]+/scores\.json", name)}
    rows = list(runs)
    for name in older - {run.name for run in runs}:
        setup = read_object(fetch(f"{name}/setup.json")) if f"{name}/setup.json" in there else {}
        scores = read_object(fetch(f"{name}/scores.json"))
        # Somebody else's scores.json is not a row of the card.
        with contextlib.suppress(DevicemarkError):
            rows.append(as_run(RunFolder(Path(name), setup, scores, [])))
    old_card = read_text(fetch("README.md")) if "README.md" in there else ""
    files = files | {"README.md": card(old_card, repo, rows).encode("utf-8", "backslashreplace")}
    stale = [
        path
        for run in runs
        for name in PUBLISHED_FILES
        if (path := f"{run.name}/{name}") in there and path not in files
    ]
    if not stale and all(name in there and _holds(there[name], content) for name, content in files.items()):
        return False
    operations: list[Any] = [CommitOperationDelete(name) for name in stale]
    message = f"Add {some([run.name for run in runs], 3)}"
    for pause in (*_PAUSES, None):
        try:
            # One commit however many files there are, where `upload_folder` would make several.
            commit = api.create_commit(
                repo,
                operations + [CommitOperationAdd(name, content) for name, content in files.items()],
                repo_type="dataset",
                commit_message=message,
                # Were another upload to land first, this card would leave its row out.
                parent_commit=info.sha,
            )
            break
        except HfHubHTTPError as error:
            if pause is None or error.response.status_code < 500:
                raise
            time.sleep(pause)
    return bool(commit.oid != info.sha)


def _holds(entry: Any, content: bytes) -> bool:
    if entry.lfs:
        return bool(entry.lfs.sha256 == hashlib.sha256(content).hexdigest())
    return bool(entry.blob_id == hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest())
