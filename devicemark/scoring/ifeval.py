"""IFEval: the official checkers, seeded. Some take quadratic time, so they run in the worker."""

import contextlib
import functools
import random
import socket
from pathlib import Path
from types import ModuleType
from unittest import mock

import langdetect
import nltk

from devicemark.records import Json


@functools.cache
def _checkers() -> ModuleType:
    # The import would go to the network for punkt, even where no item needs it.
    with mock.patch.object(nltk, "download"):
        from lm_eval.tasks.ifeval import utils
    checkers: ModuleType = utils
    return checkers


def followed(prompt: str, instruction: str, arguments: Json, answer: str, loose: bool, first: bool) -> bool:
    """One instruction's verdict. Called in order, these draw the same random numbers as one official pass."""
    checkers = _checkers()
    if first:
        random.seed(0)
        langdetect.DetectorFactory.seed = 0
    check = checkers.test_instruction_following_loose if loose else checkers.test_instruction_following_strict
    try:
        return bool(check(checkers.InputExample(0, [instruction], prompt, [arguments]), answer).follow_all_instructions)
    except RecursionError:
        # Thousands of open brackets are not JSON that anyone can read.
        return False


def find_punkt(folders: list[str], cache: str) -> bool:
    """Make the sentence tokenizer usable, fetching it into `cache` if no folder has it."""
    nltk.data.path[:0] = [*folders, cache]
    if _punkt_works():
        return True
    socket.setdefaulttimeout(8)
    with contextlib.suppress(Exception):
        Path(cache).mkdir(parents=True, exist_ok=True)
        nltk.download("punkt_tab", download_dir=cache, quiet=True)
    return _punkt_works()


def _punkt_works() -> bool:
    try:
        return len(nltk.sent_tokenize("It rained. We left.")) == 2
    except (LookupError, OSError, ValueError):
        return False
