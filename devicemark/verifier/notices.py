"""The sentences that setup.json hands to the README must be devicemark's own, and true of the run."""

import re
import shlex

from devicemark.store.reader import Run
from devicemark.support.shell import pasteable
from devicemark.verifier.report import Report

_COUNT = r"\d+ (?:reply|replies|items?)"
_MARKER = r"`[^`]{1,60}`"
# By the thinking labels that it can be true of. A new notice is a line here.
_NOTICES = {
    ("always",): (
        r"This model's thinking cannot be switched off, so the row is labelled `always`\.",
        rf"{_COUNT} holds? a thought, so the row is labelled `always`\.",
    ),
    ("always", "none"): (r"This model has no thinking switch, so there is one row and nothing to compare\.",),
    ("always", "on"): (
        r"A reply closes a thought that it did not open, so the prompt is taken to open every thought\.",
        rf"The replies think between {_MARKER} and {_MARKER}, so they are split there\.",
        r"Warning: the row is labelled as thinking, but no reply has a thought between tags, so each is scored whole\. "
        r"If the model sets its thoughts apart in words, give those with --markers OPEN CLOSE\.",
        rf"Warning: the row is labelled as thinking, but no reply opens a thought with (?:{_MARKER}|any known marker)"
        r"\. If the model marks its thoughts in another way, they were scored as answers and the score is wrong: read "
        r"a reply in items\.jsonl, and run again with --markers OPEN CLOSE\.",
    ),
    ("off", "none"): (
        rf"Warning: {_COUNT} holds? thinking markers with thinking off\. Such a reply is scored whole\.",
        rf"Warning: {_COUNT} came with a thought, but the row is not labelled as thinking\.",
    ),
    ("always", "none", "on", "off"): (
        r"This run was begun with prompts that lack the model's BOS token, and keeps to that\. "
        r"Give a new --name to follow the protocol\.",
        rf"{_COUNT} ha(?:s|ve) a system prompt that takes the place of the run's\.",
        r"This folder was made without `seconds`\. Give a new --name to record them\.",
        r"Warning: scored in \w+, whose rounding changes close picks\. Published figures are in float32\.",
    ),
}
# Those that the rest of the folder does not show.
_DEVIATIONS = re.compile(
    r"prompts that lack the model's BOS token|\d+ prompts? not the battery's"
    r"|\d+ replies longer than the cap|the file of \w+ has [\d,]+ items, not [\d,]+"
)


def check_notices(run: Run, report: Report) -> None:
    setup = run.setup
    known = [pattern for labels, patterns in _NOTICES.items() if setup.thinking in labels for pattern in patterns]
    strange = [notice for notice in setup.notices if not any(re.fullmatch(pattern, notice) for pattern in known)]
    # Another tool's deviations are carried over with its replies.
    if not setup.counts_from_text:
        shown = run.standing.shown_deviations
        strange += [one for one in setup.deviations if one not in shown and not _DEVIATIONS.fullmatch(one)]
    words = shlex.split(setup.command)
    is_one_command = setup.command in (shlex.join(words), pasteable(words))
    if words and not (is_one_command and words[:2] in (["devicemark", "run"], ["devicemark", "score"])):
        strange.append(setup.command)
    report.problems += [f"setup.json says what devicemark does not say of this run: {one[:140]!r}" for one in strange]
