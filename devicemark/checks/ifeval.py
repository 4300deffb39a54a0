"""IFEval: the official checkers, seeded. Some take quadratic time, so they run in the worker."""

import functools
import random
from types import ModuleType
from unittest import mock

import langdetect
import nltk

from devicemark.support.data import Json


@functools.cache
def _checkers() -> ModuleType:
    # The import would download punkt, even where no item needs it.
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
    return bool(check(checkers.InputExample(0, [instruction], prompt, [arguments]), answer).follow_all_instructions)


def find_punkt(folders: list[str]) -> bool:
    """Adds these folders to NLTK's search path, and returns whether the sentence tokenizer then works."""
    nltk.data.path[:0] = [folder for folder in folders if folder not in nltk.data.path]
    try:
        return len(nltk.sent_tokenize("It rained. We left.")) == 2
    except (LookupError, OSError, ValueError):
        return False
