"""Finding run folders from what a user typed: a path, or an address on the Hub."""

import logging
import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

from devicemark.store.folder import PUBLISHED_FILES, RunFolder, read_folder
from devicemark.store.setup_file import SETUP
from devicemark.support import hub
from devicemark.support.errors import DevicemarkError, some

_ADDRESS = re.compile(
    r"(?:(?:hf://|https://(?:huggingface|hf)\.co/)(?:datasets/)?|hf:)?"
    r"(?P<repo>\w[\w.-]*/[\w.-]+)(?:@(?P<at>[^/]+)|/tree/(?P<tree>[^/]+))?(?:/(?P<folder>[^*?\[]*?))?/*"
)


def find_folders(address: str) -> list[Path]:
    """A run folder, or all the runs in a folder of runs or a Hub data set."""
    path = Path(address).expanduser()
    if not path.exists():
        match = _ADDRESS.fullmatch(address)
        if match is None or Path(address.split("/")[0]).is_dir():
            raise DevicemarkError(f"{address} does not exist. Give a run folder, or hf://datasets/OWNER/NAME/FOLDER.")
        path = _download(address, match["repo"], match["at"] or match["tree"], unquote(match["folder"] or ""))
    if (path / "scores.json").exists():
        return [path]
    return sorted(found.parent for found in path.glob("*/scores.json")) or [path]


def find_folder(address: str) -> Path:
    paths = find_folders(address)
    if len(paths) > 1:
        raise DevicemarkError(f"{address} holds {len(paths)} runs. Name one: {some([path.name for path in paths])}.")
    return paths[0]


def open_folder(address: str) -> RunFolder:
    return read_folder(find_folder(address))


def open_folders(addresses: tuple[str, ...]) -> list[RunFolder]:
    paths = {path.resolve(): path for address in addresses for path in find_folders(address)}
    return [read_folder(path) for path in paths.values()]


def skipped_folders(addresses: tuple[str, ...]) -> list[str]:
    """A sentence for each folder, inside these folders of runs, that `open_folders` leaves out."""
    holders = [path for address in addresses if not ((path := Path(address).expanduser()) / "scores.json").exists()]
    inside = sorted(path for holder in holders for path in holder.glob("[!.]*/") if not (path / "scores.json").exists())
    return [
        f"Skipping {path}: {'the run is unfinished' if (path / SETUP).exists() else 'it is not a run folder'}."
        for path in inside
    ]


def check_distinct_names(runs: list[RunFolder]) -> None:
    if repeated := [name for name, count in Counter(run.name for run in runs).items() if count > 1]:
        raise DevicemarkError(f"Several folders are named {some(repeated)}, and would replace each other. Rename one.")


def _download(address: str, repo: str, revision: str | None, folder: str) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    patterns = [f"{folder}*/{name}" if not folder else f"{folder}/*{name}" for name in PUBLISHED_FILES]
    try:
        commit = hub.within(hub.ANSWER_SECONDS, lambda: HfApi().dataset_info(repo, revision=revision or "main")).sha
        path = Path(snapshot_download(repo, repo_type="dataset", revision=commit, allow_patterns=patterns)) / folder
    except Exception as error:
        raise DevicemarkError(
            f"{address} is not a local folder, and as a Hub data set {hub.reason(error)}. Check the address."
        ) from error
    if not path.is_dir():
        raise DevicemarkError(f"The data set {repo} has no run folder {folder!r}. Check the address.")
    return path
