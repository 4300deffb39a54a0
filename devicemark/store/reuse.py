"""Finding, in the other folders of --out, the replies that a run would generate again.

A reply is decided by the run's identity apart from its battery, by the runtime's arithmetic, and by what was asked.
"""

import contextlib
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from devicemark.core.config import RunConfig
from devicemark.core.item import ReplyId
from devicemark.runtimes.table import RUNTIMES
from devicemark.store.folder import read_unchecked
from devicemark.store.journal import JOURNAL, Replies, read_entries
from devicemark.store.setup_file import read_config
from devicemark.store.writer import Target
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError

# The request's own hash covers the first five. The rest are a budget's, which the caller compares.
_NOT_COMPARED = {"battery_version", "limit", "items_sha256", "system_sha256", "samples"}
_NOT_COMPARED |= {"thinking_budget", "budget_message", "markers"}
# A folder that was resumed on another device or release holds the replies of both.
MIXED: Json = {"mixed": True}


def arithmetic_of(config: RunConfig) -> Json:
    """What changes the rounding, beside the dtype. A server's is unknown, so its replies are asked for again."""
    if config.arithmetic is not None:
        return config.arithmetic
    entry, runtime = RUNTIMES.get(config.backend or ""), config.runtime
    if entry is None:
        return {}
    fields = {
        name: runtime[name]
        for name in ("device", "path", "llama_cpp", "executorch", "vllm", "batch_invariant")
        if runtime.get(name)
    }
    # A user who asks for one sequence at a time wants replies that no batch has rounded.
    alone = ("--batch-size", "1") in pairwise(shlex.split(config.command)) and config.dtype != "float32"
    fields |= {"kernels": bool(runtime.get("kernels")), "one_at_a_time": alone}
    return fields | {name: config.packages.get(name) for name in entry.packages}


def matching_folders(target: Target, config: RunConfig) -> Iterator[tuple[Path, RunConfig]]:
    """The folders beside `target` whose replies to a request are this run's too, under whatever thinking budget."""
    # A local model is known by its hash, under any name.
    free = _NOT_COMPARED | ({"model"} if config.model_sha256 and config.backend in RUNTIMES else set())
    ours = target.identity.model_dump(include=free)
    for folder in sorted(journal.parent for journal in target.path.parent.glob(f"*/{JOURNAL}")):
        try:
            other = read_config(folder)
            if not (other and other.identity) or target.differences(other.identity.model_copy(update=ours)):
                continue
            is_same = MIXED != arithmetic_of(other) == arithmetic_of(config) and _prompting(other) == _prompting(config)
        except (DevicemarkError, ValueError):
            continue
        if is_same:
            yield folder, other


def replies_in(folder: Path, other: RunConfig, config: RunConfig, requests: dict[str, list[ReplyId]]) -> Replies:
    """That folder's replies, in the order of writing, under the ids of the items that ask the same here."""
    entries, replies, hashes = read_entries(folder), Replies(), dict[ReplyId, str]()
    if not all(entry.request_sha256 for entry in entries):
        hashes = _derived_hashes(folder, other, config, requests)
    for item, reply, request in entries:
        for ours in requests.get(request or hashes.get(item, ""), ()):
            replies.setdefault(ours, reply)
    return replies


def _derived_hashes(
    folder: Path, other: RunConfig, config: RunConfig, requests: dict[str, list[ReplyId]]
) -> dict[ReplyId, str]:
    """For a journal without hashes: in one battery an id is one request, and a finished folder has its prompts."""
    if (other.battery_version, other.system_sha256) == (config.battery_version, config.system_sha256):
        return {item: request for request, items in requests.items() for item in items}
    with contextlib.suppress(DevicemarkError, LookupError, ValueError):
        run = read_unchecked(folder)
        return {result.id: run.request(result).sha256 for result in run.results}
    return {}


def _prompting(config: RunConfig) -> tuple[bool, str | None] | None:
    return (config.chat.bos_added, config.chat.pinned_date) if config.chat else None
