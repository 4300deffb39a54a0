"""Downloads from the Hugging Face Hub, with short timeouts and clear errors."""

import contextlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from devicemark.support.errors import DevicemarkError, first_line

T = TypeVar("T")
ANSWER_SECONDS = 12


class HubError(DevicemarkError):
    """The message is only the reason. The caller adds what was being fetched, and the remedy."""


def within(seconds: float, call: Callable[[], T]) -> T:
    """Give up on a call that hangs: download clients retry a dead network for minutes."""
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return result.result(seconds)


def http_status(error: BaseException | None) -> int:
    """0 if there was no response."""
    return getattr(getattr(error, "response", None), "status_code", 0)


def reason(error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated: accept its terms on huggingface.co, then run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the Hub has no such revision"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "the repository has no such file"
    if isinstance(error, errors.HFValidationError):
        return "it is neither a path that exists nor a Hub id of the form owner/name"
    if isinstance(error, errors.RepositoryNotFoundError) or http_status(error) in (401, 403, 404):
        return "the Hub does not have it, or it is private or gated and needs `hf auth login`"
    if isinstance(error, TimeoutError):
        return f"the Hub did not answer within {ANSWER_SECONDS} seconds"
    return f"the Hub could not be reached ({first_line(error)})"


def cached(repo: str, file: str, revision: str | None, repo_type: str = "model") -> Path | None:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, file, revision=revision, repo_type=repo_type, local_files_only=True))
    except (OSError, ValueError):
        return None


def serves(repo: str, file: str, revision: str | None) -> bool:
    try:
        _etag(repo, file, revision, "model")
    except Exception:
        return False
    return True


def fetch(repo: str, file: str, revision: str | None, repo_type: str = "model") -> Path:
    """One file, from the Hub or else from the local cache."""
    from huggingface_hub import hf_hub_download

    from devicemark.support.download_bar import DownloadBar

    if revision and len(revision) == 40 and (path := cached(repo, file, revision, repo_type)):
        return path
    try:
        etag = _etag(repo, file, revision, repo_type)
        path = Path(hf_hub_download(repo, file, revision=revision, repo_type=repo_type, tqdm_class=DownloadBar))
    except Exception as error:
        if path := cached(repo, file, revision, repo_type):
            return path
        raise HubError(reason(error)) from error
    # A killed download leaves a partial file, which the Hub's client neither resumes nor removes.
    for part in path.parents[len(Path(file).parts) + 1].glob("blobs/*.incomplete"):
        if part.name.startswith(f"{etag}."):
            with contextlib.suppress(OSError):
                part.unlink()
    return path


def _etag(repo: str, file: str, revision: str | None, repo_type: str) -> str | None:
    """Asks the Hub. The ETag is also the file's name in the cache."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    url = hf_hub_url(repo, file, revision=revision, repo_type=repo_type)
    return within(ANSWER_SECONDS, lambda: get_hf_file_metadata(url)).etag


def commit_of(cached_file: Path) -> str:
    """The cache keeps each file under `snapshots/<commit>/`."""
    parts = cached_file.parts
    return parts[len(parts) - parts[::-1].index("snapshots")]


def is_known_absent(repo: str, file: str, commit: str, error: HubError) -> bool:
    """Whether a failed fetch shows that the file does not exist. Offline, a cached model counts as complete."""
    from huggingface_hub import constants, try_to_load_from_cache

    is_absent = http_status(error.__cause__) == 404 or constants.HF_HUB_OFFLINE
    return is_absent or try_to_load_from_cache(repo, file, revision=commit) is not None
