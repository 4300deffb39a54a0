"""The error rates of `verify --model`, by which its tolerances are set, and its time beside generating again.

    python tools/measure_teacher_forcing.py --model M --honest RUN... --forge RUN --foreign RUN... --time RUN

A forged or foreign reply is checked with the widest tolerance that a folder can claim, and with no count of tokens to
give it away.
"""

import argparse
import random
import re
import time
from collections.abc import Callable
from contextlib import closing

from devicemark.core.item import label
from devicemark.core.options import TeacherForcingOptions
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.request import TokenRequest
from devicemark.core.result import Result
from devicemark.store.folder import RunFolder
from devicemark.store.journal import JOURNAL, read_journal
from devicemark.store.remote import open_folder
from devicemark.support.reporter import Reporter
from devicemark.verifier.teacher_forcing.model import ReferenceModel
from devicemark.verifier.teacher_forcing.run import ForcedRun
from devicemark.verifier.teacher_forcing.tolerance import Tolerance, quantization_of, quantized_tolerance, tolerance_for

# In tokens.
LONGEST_RUN = 600 * PROTOCOL_CAP


def change_a_word(run: RunFolder, result: Result, rng: random.Random) -> str | None:
    """Swaps in another word of the same reply, which is likelier to pass than an unrelated one."""
    answer = result.answer or ""
    words = list(re.finditer(r"\w+", answer))
    if len({word[0] for word in words}) < 2:
        return None
    old = rng.choice(words)
    new = rng.choice([word[0] for word in words if word[0] != old[0]])
    return answer[: old.start()] + new + answer[old.end() :]


def cut_short(run: RunFolder, result: Result, rng: random.Random) -> str | None:
    """At the end of a sentence or a line, where the model might well have ended."""
    answer = result.answer or ""
    ends = [end.start() for end in re.finditer(r"(?<=[.!?])\s|(?<=\S)\n", answer)]
    return answer[: rng.choice(ends)] if ends else None


def type_in_the_gold(run: RunFolder, result: Result, rng: random.Random) -> str | None:
    gold = run.line(result).get("gold")
    return None if gold is None or result.correct else f"The answer is \\boxed{{{gold}}}."


FORGERIES: dict[str, Callable[[RunFolder, Result, random.Random], str | None]] = {
    "one word changed": change_a_word,
    "cut short": cut_short,
    "the gold typed in": type_in_the_gold,
}


def widest_tolerance(run: RunFolder, model: ReferenceModel) -> Tolerance:
    if model.info.backend == "gguf" and quantization_of(model.info.quantization):
        return quantized_tolerance(LONGEST_RUN)
    return tolerance_for(run.config.model_copy(update={"dtype": None}), model.info, run.results)


def honest(run: RunFolder, model: ReferenceModel) -> None:
    forced, tolerance = ForcedRun(run, model), tolerance_for(run.config, model.info, run.results)
    journal = read_journal(run.path) if (run.path / JOURNAL).exists() else {}
    gaps, alarms, recovered = [], 0, 0
    for result in forced.sampled:
        step, fault = forced.check(result, tolerance)
        gaps += step.gaps()
        recovered += result.id in journal and step.tokens() == journal[result.id].token_ids
        if fault:
            alarms += 1
            print(f"  {label(result.id)}: {fault}")
    ties = sorted((gap for gap in gaps if gap > 0), reverse=True)
    print(
        f"{run.name} ({tolerance.name}): {alarms} false alarms in {len(forced.sampled)} replies. {len(gaps):,} tokens, "
        f"{len(ties)} near ties, the widest {[round(gap, 4) for gap in ties[:5]]}, {sum(ties) / len(gaps):.5f} a token."
        + (f" {recovered} replies have the journal's very tokens." if journal else "")
    )
    wider = {edge / 10: sum(gap > edge / 10 for gap in ties) for edge in range(0, 11, 2)}
    print(f"  Too many are wide: {tolerance.too_many_wide(gaps)}.")
    print(f"  Their mean gap is {sum(ties) / max(len(ties), 1):.3f}. Wider than so many logits: {wider}.")


def passes(forced: ForcedRun, result: Result, tolerance: Tolerance) -> bool:
    return forced.check(result.model_copy(update={"generated_tokens": None}), tolerance)[1] is None


def forge(run: RunFolder, model: ReferenceModel, rounds: int) -> None:
    forced, tolerance, rng = ForcedRun(run, model), widest_tolerance(run, model), random.Random(0)
    passed: dict[str, list[bool]] = {name: [] for name in FORGERIES}
    for result in forced.sampled:
        for name, forgery in FORGERIES.items():
            for answer in sorted({answer for _ in range(rounds) if (answer := forgery(run, result, rng))}):
                capped = result.capped and forgery is change_a_word
                passed[name].append(
                    passes(forced, result.model_copy(update={"answer": answer, "capped": capped}), tolerance)
                )
    for name, results in passed.items():
        print(f"{run.name}, {name}: {sum(results)} of {len(results)} replies passed.")


def foreign(run: RunFolder, model: ReferenceModel) -> None:
    forced, tolerance = ForcedRun(run, model), widest_tolerance(run, model)
    checked = (
        forced.check(result.model_copy(update={"generated_tokens": None}), tolerance) for result in forced.sampled
    )
    passed = [step.gaps() for step, fault in checked if fault is None]
    if tolerance.too_many_wide([gap for gaps in passed for gap in gaps]):
        passed = [gaps for gaps in passed if max(gaps) <= tolerance.usual]
    lengths = [len(gaps) for gaps in passed]
    print(f"{run.name}, as another's: {len(passed)} of {len(forced.sampled)} replies passed, with tokens {lengths}.")


def time_both(run: RunFolder, model: ReferenceModel) -> None:
    """Times teacher forcing and generation on one loaded model, so both have the same dtype."""
    forced, tolerance = ForcedRun(run, model), tolerance_for(run.config, model.info, run.results)
    searches = [forced.search(result, tolerance) for result in forced.sampled]
    prompts, stop_ids = [search.prompt for search in searches], frozenset(searches[0].bounds.stop_ids)
    # Neither is to pay for loading the weights or compiling the kernels.
    list(model.backend.generate([TokenRequest(prompt, 4, stop_ids) for prompt in prompts[:2]]))
    forced.search(forced.sampled[0], tolerance).agreed_prefix()
    start = time.perf_counter()
    tokens = sum(search.agreed_prefix().length for search in searches)
    middle = time.perf_counter()
    list(model.backend.generate([TokenRequest(prompt, forced.cap, stop_ids) for prompt in prompts]))
    end = time.perf_counter()
    print(f"{run.name}: {tokens:,} tokens checked in {middle - start:.1f} s, generated in {end - middle:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--dtype")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--rounds", type=int, default=1, help="Forgeries of each kind for each reply.")
    for name in ("honest", "forge", "foreign", "time"):
        parser.add_argument(f"--{name}", nargs="+", default=[], metavar="RUN")
    given = parser.parse_args()
    with closing(ReferenceModel(TeacherForcingOptions.pick(vars(given)), Reporter())) as model:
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
