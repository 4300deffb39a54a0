"""The error rates of `verify --model`, by which its tolerances are set, and its time beside generating again.

    python tools/measure_reading.py --model M --honest RUN... --forge RUN --foreign RUN... --time RUN

A forged or foreign reply is read with the widest tolerance that a folder can claim, and with no count of tokens to
give it away.
"""

import argparse
import random
import re
import time
from collections.abc import Callable
from contextlib import closing

from devicemark.core.item import label
from devicemark.core.options import ReplayOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.request import TokenRequest
from devicemark.core.result import Result
from devicemark.store.folder import RunFolder
from devicemark.store.journal import JOURNAL, read_journal
from devicemark.store.remote import open_folder
from devicemark.support.reporter import Reporter
from devicemark.verifier.replay.faults import read_reply
from devicemark.verifier.replay.model import ReadingModel
from devicemark.verifier.replay.replies import Replies
from devicemark.verifier.replay.tolerance import Tolerance, quantization_of, quantized_tolerance, tolerance_for

# In tokens.
LONGEST_RUN = 600 * PROTOCOL_CAP


def change_a_word(row: Result, rng: random.Random) -> str | None:
    """For another word of the same reply, which is likelier to pass than a stranger."""
    answer = row.answer or ""
    words = list(re.finditer(r"\w+", answer))
    if len({word[0] for word in words}) < 2:
        return None
    old = rng.choice(words)
    new = rng.choice([word[0] for word in words if word[0] != old[0]])
    return answer[: old.start()] + new + answer[old.end() :]


def cut_short(row: Result, rng: random.Random) -> str | None:
    """At the end of a sentence or a line, where the model might well have ended."""
    answer = row.answer or ""
    ends = [end.start() for end in re.finditer(r"(?<=[.!?])\s|(?<=\S)\n", answer)]
    return answer[: rng.choice(ends)] if ends else None


def type_in_the_gold(row: Result, rng: random.Random) -> str | None:
    gold = row.written.get("gold")
    return None if gold is None or row.correct else f"The answer is \\boxed{{{gold}}}."


FORGERIES: dict[str, Callable[[Result, random.Random], str | None]] = {
    "one word changed": change_a_word,
    "cut short": cut_short,
    "the gold typed in": type_in_the_gold,
}


def widest_tolerance(run: RunFolder, model: ReadingModel) -> Tolerance:
    if model.info.backend == "gguf" and quantization_of(model.info.quantization):
        return quantized_tolerance(LONGEST_RUN)
    return tolerance_for(run.config.model_copy(update={"dtype": None}), model.info, run.results)


def honest(run: RunFolder, model: ReadingModel) -> None:
    replies, tolerance = Replies(run, model), tolerance_for(run.config, model.info, run.results)
    journal = read_journal(run.path) if (run.path / JOURNAL).exists() else {}
    gaps, alarms, recovered = [], 0, 0
    for row in replies.drawn:
        step, fault = read_reply(replies, row, tolerance)
        gaps += step.gaps()
        recovered += step.tokens() == journal.get(row.id, {}).get("token_ids")
        if fault:
            alarms += 1
            print(f"  {label(row.id)}: {fault}")
    ties = sorted((gap for gap in gaps if gap > 0), reverse=True)
    print(
        f"{run.name} ({tolerance.name}): {alarms} false alarms in {len(replies.drawn)} replies. {len(gaps):,} tokens, "
        f"{len(ties)} near ties, the widest {[round(gap, 4) for gap in ties[:5]]}, {sum(ties) / len(gaps):.5f} a token."
        + (f" {recovered} replies have the journal's very tokens." if journal else "")
    )
    wider = {edge / 10: sum(gap > edge / 10 for gap in ties) for edge in range(0, 11, 2)}
    print(f"  Too many are wide: {tolerance.too_many_wide(gaps)}.")
    print(f"  Their mean gap is {sum(ties) / max(len(ties), 1):.3f}. Wider than so many logits: {wider}.")


def passes(replies: Replies, row: Result, tolerance: Tolerance) -> bool:
    return read_reply(replies, row.model_copy(update={"generated_tokens": None}), tolerance)[1] is None


def forge(run: RunFolder, model: ReadingModel, rounds: int) -> None:
    replies, tolerance, rng = Replies(run, model), widest_tolerance(run, model), random.Random(0)
    passed: dict[str, list[bool]] = {name: [] for name in FORGERIES}
    for row in replies.drawn:
        for name, forgery in FORGERIES.items():
            for answer in sorted({answer for _ in range(rounds) if (answer := forgery(row, rng))}):
                capped = row.capped and forgery is change_a_word
                passed[name].append(
                    passes(replies, row.model_copy(update={"answer": answer, "capped": capped}), tolerance)
                )
    for name, results in passed.items():
        print(f"{run.name}, {name}: {sum(results)} of {len(results)} replies passed.")


def foreign(run: RunFolder, model: ReadingModel) -> None:
    replies, tolerance = Replies(run, model), widest_tolerance(run, model)
    read = (read_reply(replies, row.model_copy(update={"generated_tokens": None}), tolerance) for row in replies.drawn)
    passed = [step.gaps() for step, fault in read if fault is None]
    if tolerance.too_many_wide([gap for gaps in passed for gap in gaps]):
        passed = [gaps for gaps in passed if max(gaps) <= tolerance.usual]
    lengths = [len(gaps) for gaps in passed]
    print(f"{run.name}, as another's: {len(passed)} of {len(replies.drawn)} replies passed, with tokens {lengths}.")


def time_both(run: RunFolder, model: ReadingModel) -> None:
    """On one load of the model, so in one dtype."""
    replies, tolerance = Replies(run, model), tolerance_for(run.config, model.info, run.results)
    followers = [replies.follower(row, tolerance) for row in replies.drawn]
    prompts, stop_ids = [follower.prompt for follower in followers], frozenset(followers[0].bounds.stop_ids)
    # Neither is to pay for loading the weights or compiling the kernels.
    list(model.backend.generate([TokenRequest(prompt, 4, stop_ids) for prompt in prompts[:2]]))
    replies.follower(replies.drawn[0], tolerance).as_far_as_chosen()
    start = time.perf_counter()
    tokens = sum(follower.as_far_as_chosen().length for follower in followers)
    read = time.perf_counter()
    list(model.backend.generate([TokenRequest(prompt, replies.cap, stop_ids) for prompt in prompts]))
    print(f"{run.name}: {tokens:,} tokens read in {read - start:.1f} s, written in {time.perf_counter() - read:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--dtype")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--rounds", type=int, default=1, help="Forgeries of each kind for each reply.")
    for name in ("honest", "forge", "foreign", "time"):
        parser.add_argument(f"--{name}", nargs="+", default=[], metavar="RUN")
    given = parser.parse_args()
    with closing(ReadingModel(ReplayOptions.pick(vars(given)), Reporter())) as model:
        for folder in given.honest:
            honest(open_folder(folder), model)
        for folder in given.forge:
            forge(open_folder(folder), model, given.rounds)
        for folder in given.foreign:
            foreign(open_folder(folder), model)
        for folder in given.time:
            time_both(open_folder(folder), model)


if __name__ == "__main__":
    main()
