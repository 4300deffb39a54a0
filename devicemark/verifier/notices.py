"""What setup.json hands to the README must be devicemark's own words, and true of the run."""

import re
import shlex

from devicemark.core.notices import Deviation, Notice, NoticeCode
from devicemark.core.wording import sentence, words
from devicemark.store.deviations import find_deviations
from devicemark.store.folder import RunFolder
from devicemark.store.migrations import migrate
from devicemark.store.setup_file import config_json
from devicemark.support.shell import pasteable
from devicemark.verifier.report import Report

# The thinking labels that a notice can be true of, where that is not all of them.
_LABELS: dict[NoticeCode, tuple[str, ...]] = {
    "always_thinks": ("always",),
    "replies_think": ("always",),
    "no_switch": ("always", "none"),
    "prompt_opens_thought": ("always", "on"),
    "other_markers": ("always", "on"),
    "no_thoughts": ("always", "on"),
    "markers_while_off": ("off", "none"),
    "thoughts_while_off": ("off", "none"),
    "other": (),
}
# The deviations that the rest of the folder does not show.
_UNCHECKABLE = ("no_bos", "other_prompts", "past_the_cap", "other_file_size")


def check_notices(run: RunFolder, report: Report) -> None:
    config = run.config
    strange = [sentence(notice) for notice in config.notices if not _could_be_true(notice, config.thinking)]
    # Another tool's deviations are copied along with its replies.
    if not config.counts_from_text:
        shown = find_deviations(config, run.metrics.version, run.results)
        strange += [words(one) for one in config.deviations if one not in shown and not _is_uncheckable(one)]
    stated, expected = migrate(run.setup), config_json(config)
    for name in ("deviations", "notices"):
        strange += [str(one) for one in stated.get(name, []) if one not in expected[name]]
        report.problems += [
            f"setup.json leaves out: {one!r}" for one in expected[name] if one not in stated.get(name, [])
        ]
    arguments = shlex.split(config.command)
    is_one_command = config.command in (shlex.join(arguments), pasteable(arguments))
    if arguments and not (is_one_command and arguments[:2] in (["devicemark", "run"], ["devicemark", "score"])):
        strange.append(config.command)
    report.problems += [f"setup.json says what devicemark does not say of this run: {one[:140]!r}" for one in strange]


def _could_be_true(notice: Notice, thinking: str) -> bool:
    has_plain_markers = all(re.fullmatch("[^`]{0,60}", marker) for marker in (notice.opener, notice.closer))
    return thinking in _LABELS.get(notice.code, (thinking,)) and has_plain_markers and _is_a_name(notice.text)


def _is_uncheckable(deviation: Deviation) -> bool:
    return deviation.code in _UNCHECKABLE and _is_a_name(deviation.text)


def _is_a_name(text: str) -> bool:
    return re.fullmatch(r"\w*", text) is not None
